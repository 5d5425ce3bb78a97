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
    from zsltool.report.content import METRICS
    from zsltool.report.tables import Table, print_table

    kind = "validation estimate" if result["measured_on"] == "validation" else "test"
    source = {"uncalibrated": "uncalibrated", "given": "as given"}.get(result["gamma_source"])
    rows: dict[str, Any] = {f"{kind}, γ {source or 'from ' + result['gamma_source']}": result}
    rows |= {"test-tuned γ": result.get("test_tuned"), "paper (test-tuned)": result.get("paper")}
    if best := result.get("test_tuned_epoch"):
        rows[f"test-tuned γ and epoch ({best['epoch']})"] = best
    cells = [(name, *(row.get(key) for key in (*METRICS, "gamma"))) for name, row in rows.items() if row]
    print_table(Table(("", *METRICS.values(), "γ"), cells, title, formats={"γ": ".4g"}))
    show("U, S: accuracy on unseen and seen classes. H: their harmonic mean. γ: the handicap on seen classes.")
    if "backbone" in result:
        show(f"Backbone: {result['backbone']}. Pretraining: {result['pretraining']}.")
    for note in result["notes"]:
        show(note)
