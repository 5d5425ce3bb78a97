"""An ablation's results as files, and as the content of a page."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.workspace import Workspace
from zsltool.errors import UsageError
from zsltool.report import content
from zsltool.report.ablation_tables import dataset_tables, full_table, main_table, row_title, spread
from zsltool.report.drawing import FIGURE_SUFFIXES, save_figure
from zsltool.report.tables import RENDERERS, render
from zsltool.store.ablations import Ablations
from zsltool.store.outputs import Outputs

SUFFIXES = (*RENDERERS, ".json", *FIGURE_SUFFIXES)


def ablation_content(results: Mapping[str, Any]) -> content.Ablation:
    rows = [
        content.AblationRow(
            row_title(row),
            {key: found for key in content.METRICS if (found := spread(row, key))},
            *(row[key] for key in ("paper", "setting", "value", "multiply_adds")),
        )
        for row in results["means"] or results["rows"]
    ]
    by_place = {(row["name"], row["dataset"]): row for row in results["rows"]}
    curves = [
        content.RowCurve(
            row_title(row := by_place[curve["name"], curve["dataset"]]),
            row["dataset"],
            np.array(curve["unseen"]),
            np.array(curve["seen"]),
            content.Scores(**{key: row[key] for key in content.METRICS}),
        )
        for curve in results["curves"]
    ]
    return content.Ablation(results["title"], rows, main_table(results), dataset_tables(results), curves)


def check_export(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise UsageError(f"--out {path}: end the name in one of {', '.join(SUFFIXES)}.")


def export(results: Mapping[str, Any], path: Path, outputs: Outputs) -> None:
    suffix = path.suffix.lower()
    with outputs.writing(path) as partial:
        if suffix in FIGURE_SUFFIXES:
            from zsltool.report.curves import curves_figure

            save_figure(curves_figure(ablation_content(results).curves), partial)
        elif suffix == ".json":
            partial.write_bytes(json.dumps(results["rows"], indent=1).encode())
        else:
            partial.write_bytes(render((full_table if suffix == ".csv" else main_table)(results), suffix).encode())


def save(results: dict[str, Any], workspace: Workspace) -> None:
    """Keep the results, and their table in every format, beside the runs."""
    store = Ablations(workspace.runs_dir)
    store.write(results)
    for suffix in RENDERERS:
        export(results, store.file(results["name"]).with_suffix(suffix), Outputs("ablate", overwrite=True))
