"""Results as people read them."""

import shlex
from collections.abc import Mapping
from typing import Any

from zsltool.config.workspace import Workspace
from zsltool.console import printable


def show(text: str) -> None:
    print(printable(text))


def next_command(words: str, workspace: Workspace) -> str:
    """A command that finds what this one made."""
    usual = Workspace()
    folders = {
        "--cache-dir": (workspace.cache_dir, usual.cache_dir),
        "--runs-dir": (workspace.runs_dir, usual.runs_dir),
    }
    return " ".join([f"zsltool {words}", *(f"{o} {shlex.quote(str(f))}" for o, (f, u) in folders.items() if f != u)])


def show_evaluation(title: str, result: Mapping[str, Any]) -> None:
    from zsltool.report.content import METRICS, reliability_notes
    from zsltool.report.tables import Table, print_table
    from zsltool.stages.evaluate import weak_classes_note

    source = {"uncalibrated": "uncalibrated", "given": "as given"}.get(result["gamma_source"])
    measured = [key for key in METRICS if result[key] is not None and key not in result["estimated"]]
    rows: list[tuple[Any, ...]] = []
    for kind, keys in (("test", measured), ("validation estimate", result["estimated"])):
        if keys:
            name = f"{kind}, γ {source or 'from ' + result['gamma_source']}"
            rows.append((name, *(result[key] if key in keys else None for key in METRICS), result["gamma"]))
            if ends := {
                key: "{:.0f}–{:.0f}".format(*result["intervals"][key]) for key in keys if key in result["intervals"]
            }:
                rows.append(("  95% interval", *(ends.get(key) for key in METRICS), None))
    others = {"test-tuned γ": result.get("test_tuned"), "paper (test-tuned)": result.get("paper")}
    if best := result.get("test_tuned_epoch"):
        others[f"test-tuned γ and epoch ({best['epoch']})"] = best
    rows += [(name, *(row.get(key) for key in (*METRICS, "gamma"))) for name, row in others.items() if row]
    print_table(Table(("", *METRICS.values(), "γ"), rows, title, formats={"γ": ".4g"}))
    show("U, S: accuracy on unseen and seen classes. H: their harmonic mean. γ: the handicap on seen classes.")
    if "backbone" in result:
        show(f"Method: {result['method']}. Backbone: {result['backbone']}. Pretraining: {result['pretraining']}.")
    for note in (*reliability_notes(result), *weak_classes_note(result["weak_classes"]), *result["notes"]):
        show(note)
