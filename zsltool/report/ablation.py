"""An ablation as bars, or as lines where it sweeps a setting (PSVMA+'s Figures 5 and 8)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zsltool.errors import ZslError
from zsltool.report.content import METRICS, Ablation, AblationRow
from zsltool.report.drawing import (
    GREY,
    INK,
    METRIC_COLOURS,
    SMALL,
    Panel,
    figure_of,
    label,
    legend_above,
    name_rows,
    tidy,
)
from zsltool.report.tables import Spread

_PAPER: dict[str, Any] = {"linestyle": "", "marker": "D", "markersize": 3.5, "markerfacecolor": "white"}


def _series(rows: Sequence[AblationRow]) -> dict[str, np.ndarray]:
    """Each measured metric's means, deviations and published figures, `3×rows`, with NaN for gaps."""
    series = {}
    for key in METRIC_COLOURS:
        if any(key in row.scores for row in rows):
            spreads = [row.scores.get(key, Spread(np.nan)) for row in rows]
            means, deviations = [s.mean for s in spreads], [s.deviation for s in spreads]
            series[key] = np.array([means, deviations, [row.paper.get(key) for row in rows]], dtype=float)
    return series


def _add_legend(axes: Axes, rows: Sequence[AblationRow], entries: list[tuple[Any, str]]) -> None:
    if any(row.paper for row in rows):
        entries.append((axes.plot([], [], color=INK, **_PAPER)[0], "paper"))
    legend_above(axes, entries)


def _draw_bars(rows: Sequence[AblationRow], axes: Axes) -> None:
    tidy(axes, "Accuracy (%)", grid="x")
    series = _series(rows)
    thickness = 0.8 / len(series)
    entries = []
    for at, (key, (means, deviations, paper)) in enumerate(series.items()):
        places = np.arange(len(rows)) - 0.4 + (at + 0.5) * thickness
        entries.append((axes.barh(places, means, thickness * 0.9, color=METRIC_COLOURS[key]), METRICS[key]))
        axes.errorbar(means, places, xerr=deviations, linestyle="", color=INK, linewidth=0.8)
        axes.plot(paper, places, color=INK, markeredgewidth=0.7, **_PAPER)
        for place, mean in zip(places[np.isfinite(means)], means[np.isfinite(means)], strict=True):
            style: dict[str, Any] = {"fontsize": SMALL - 1, "weight": "bold" if key == "harmonic" else "normal"}
            axes.text(1.02, place, f"{mean:.1f}", va="center", transform=axes.get_yaxis_transform(), **style)
    for place, row in enumerate(rows):
        if not row.scores:
            axes.annotate(" no result", (0, place), va="center", fontsize=SMALL, color=GREY)
    name_rows(axes, [label(row.name, 18, 3) for row in rows])
    axes.set_xlim(left=0)
    _add_legend(axes, rows, entries)


def _draw_lines(setting: str, rows: Sequence[AblationRow], axes: Axes) -> None:
    # Values stand at even steps, as in the papers: a sweep often spans decades and includes zero.
    rows = sorted(rows, key=lambda row: row.value or 0)
    places, ticks, name = np.arange(len(rows)), [f"{row.value:g}" for row in rows], label(setting, 30)
    costs = [row.multiply_adds or 0 for row in rows]
    if 0 < 1.01 * min(costs) < max(costs):
        ticks = [f"{tick}\n{cost / 1e9:.3g} G" for tick, cost in zip(ticks, costs, strict=True)]
        name += ", and multiply-adds"
    tidy(axes, name, "Accuracy (%)")
    entries = []
    for (key, (means, deviations, paper)), marker in zip(_series(rows).items(), "v^os", strict=False):
        colour, weight = METRIC_COLOURS[key], 1.8 if key == "harmonic" else 1
        [line] = axes.plot(places, means, color=colour, marker=marker, markersize=3.5, linewidth=weight)
        axes.errorbar(places, means, deviations, linestyle="", color=colour, linewidth=0.7, capsize=1.5)
        axes.plot(places, paper, color=colour, **_PAPER)
        entries.append((line, METRICS[key]))
    every = len(rows) // 9 + 1
    axes.set_xticks(places[::every], ticks[::every])
    axes.set_xlim(-0.3, len(rows) - 0.7)
    _add_legend(axes, rows, entries)


def ablation_panels(ablation: Ablation) -> list[Panel]:
    """A panel of bars for the named rows and one of lines for each setting, where any has a result."""
    groups: dict[str | None, list[AblationRow]] = {}
    for row in ablation.rows:
        groups.setdefault(None if row.value is None else row.setting, []).append(row)
    return [
        Panel(f"Accuracy against {setting}", partial(_draw_lines, setting, rows))
        if setting
        else Panel("Accuracy of each variant", partial(_draw_bars, rows), height=0.8 + 0.5 * len(rows))
        for setting, rows in groups.items()
        if _series(rows)
    ]


def ablation_figure(ablation: Ablation) -> Figure:
    if not (panels := ablation_panels(ablation)):
        raise ZslError(f"No cell of {ablation.title} has a result to plot. Mend the failures and run it again.")
    return figure_of(panels)
