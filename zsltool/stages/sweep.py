"""The γ sweep as a table, a CSV file and a plot."""

from pathlib import Path

import numpy as np

from zsltool.errors import UsageError
from zsltool.metrics import Curve
from zsltool.report import content
from zsltool.report.tables import Table, csv_writer
from zsltool.stages.evaluate import Evaluation
from zsltool.store.outputs import Outputs
from zsltool.store.run import SWEEP

TABLE_ROWS = 9


def sweep_table(curve: Curve, gamma: float, gamma_source: str) -> Table:
    """Points at even steps along the curve, with the one in use and the best."""
    way = curve.unseen - curve.seen
    steps = np.searchsorted(way, np.linspace(way[0], way[-1], TABLE_ROWS)).clip(max=len(way) - 1)
    marks = dict.fromkeys(curve.gammas[steps].tolist(), "") | {curve.best().gamma: "test-tuned"}
    marks[gamma] = f"{gamma_source} {marks.get(gamma, '')}".strip()
    rows = [(*curve.at(at), mark) for at, mark in sorted(marks.items())]
    return Table(("γ", "U", "S", "H", ""), rows, formats={"γ": ".4g"})


def curve_content(curve: Curve, gamma: float) -> content.Curve:
    honest, tuned = (content.Scores(**point._asdict()) for point in (curve.at(gamma), curve.best()))
    return content.Curve(curve.gammas, *curve.sample(curve.gammas), honest, tuned)


def save_sweep(evaluation: Evaluation, out: Path | None, overwrite: bool = False) -> list[Path]:
    """Write the curve's CSV file and plot, under the name `out` or in the run's folder."""
    from zsltool.report.drawing import FIGURE_SUFFIXES, save_figure
    from zsltool.report.sweep import sweep_figure

    if (curve := evaluation.curve) is None:
        return []
    # What is in the run's own folder is always ours to replace.
    outputs = Outputs("eval", overwrite or (out is None and evaluation.run is not None))
    if out is None:
        out = evaluation.run.folder if evaluation.run else Path(f"{Path(evaluation.title).stem}-{SWEEP}.png")
    if out.is_dir() or not out.suffix:
        out /= f"{SWEEP}.png"
    if out.suffix.lower() not in (".csv", *FIGURE_SUFFIXES):
        raise UsageError(f"--out {out} is a folder, or a file that ends in .csv, {', '.join(FIGURE_SUFFIXES)}.")
    table, plot = (out, out.with_suffix(".png")) if out.suffix.lower() == ".csv" else (out.with_suffix(".csv"), out)
    outputs.check(table, plot)
    with outputs.writing(table) as partial, partial.open("w", newline="") as file:
        write = csv_writer(file)
        write(("gamma", "unseen", "seen", "harmonic"))
        for row in zip(*(values.tolist() for values in (curve.gammas, *curve.sample(curve.gammas))), strict=True):
            write(row)
    with outputs.writing(plot) as partial:
        save_figure(sweep_figure(curve_content(curve, evaluation.gamma)), partial)
    return [table, plot]
