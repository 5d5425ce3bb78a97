"""An ablation's results: as rows of JSON, as a table, and as a file."""

import json
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zsltool.config.ablations import Row
from zsltool.errors import UsageError
from zsltool.report import content
from zsltool.report.content import METRICS
from zsltool.report.tables import RENDERERS, Spread, Table, render
from zsltool.stages.evaluate import evaluate
from zsltool.store.outputs import Outputs
from zsltool.store.run import RunFolder

SUFFIXES = (*RENDERERS, ".json")


def summarize_row(row: Row, runs: Sequence[RunFolder], errors: Sequence[str]) -> dict[str, Any]:
    """Means and sample deviations over the seeds that finished."""
    results = [evaluate(run, sweep_gamma=True) for run in runs]
    samples = {key: [result[key] for result in results] for key in METRICS}
    samples["test_tuned_harmonic"] = [result["test_tuned"] and result["test_tuned"]["harmonic"] for result in results]
    samples["validation_harmonic"] = [result["validation"] and result["validation"]["harmonic"] for result in results]
    summary: dict[str, Any] = {"name": row.name, "settings": dict(row.settings), "seeds": len(runs)}
    for key, values in samples.items():
        values = [value for value in values if value is not None]
        summary[key] = statistics.fmean(values) if values else None
        summary[f"{key}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
    record = runs[0].record if runs else None
    return summary | {
        "parameters": record and record.parameters,
        "multiply_adds": record and record.multiply_adds,
        "seconds": statistics.fmean(run.record.seconds for run in runs) if runs else None,
        "paper": dict(row.paper),
        "setting": row.setting,
        "value": row.value,
        "runs": [run.name for run in runs],
        "notes": results[0]["notes"] if results else [],
        "errors": list(dict.fromkeys(errors)),
    }


def _spread(row: Mapping[str, Any], key: str) -> Spread | None:
    return None if row[key] is None else Spread(row[key], row[f"{key}_deviation"])


def ablation_table(results: Mapping[str, Any]) -> Table:
    rows = results["rows"]
    ours = {key: METRICS[key] for key in ("unseen", "seen", "harmonic", "zsl")}
    published = {key: title for key, title in ours.items() if any(key in row["paper"] for row in rows)}
    costs = {"parameters": ("Parameters (M)", 1e6), "multiply_adds": ("Multiply-adds (G)", 1e9)}
    ours["test_tuned_harmonic"] = "Test-tuned H"
    return Table(
        (
            "Variant",
            *ours.values(),
            *(title for title, _ in costs.values()),
            *(f"Paper {t}" for t in published.values()),
        ),
        [
            (
                f"{row['name']} (failed)" if row["errors"] else row["name"],
                *(_spread(row, key) for key in ours),
                *(None if row[key] is None else row[key] / unit for key, (_, unit) in costs.items()),
                *(row["paper"].get(key) for key in published),
            )
            for row in rows
        ],
        results["title"],
        formats={title: ".3g" for title, _ in costs.values()},
    )


def ablation_content(results: Mapping[str, Any]) -> content.Ablation:
    rows = [
        content.AblationRow(
            row["name"],
            {key: spread for key in METRICS if (spread := _spread(row, key))},
            *(row[key] for key in ("paper", "setting", "value", "multiply_adds")),
        )
        for row in results["rows"]
    ]
    return content.Ablation(results["title"], rows, ablation_table(results), results["notes"])


def check_export(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"--out {path}: end the name in one of {', '.join(SUFFIXES)}.")


def export(results: Mapping[str, Any], path: Path, outputs: Outputs) -> None:
    as_json = path.suffix.lower() == ".json"
    text = json.dumps(results["rows"], indent=1) if as_json else render(ablation_table(results), path.suffix)
    with outputs.writing(path) as partial:
        partial.write_bytes(text.encode())
