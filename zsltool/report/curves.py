"""The seen–unseen curves of an ablation's rows: a panel for each data set, and one key for all."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zsltool.errors import ZslError
from zsltool.report.content import RowCurve
from zsltool.report.drawing import COLOURS, GREY, INK, Panel, figure_of, label, legend, tidy

Styles = Mapping[str, Mapping[str, Any]]

_DASHES_AND_MARKERS = (("-", "o"), ("--", "s"), (":", "^"))
_STYLES = [
    {"color": colour, "linestyle": dashes, "marker": marker, "markersize": 4, "linewidth": 1.1}
    for (dashes, marker), colour in product(_DASHES_AND_MARKERS, (INK, *COLOURS))
]


def _draw_curves(dataset: str, curves: Sequence[RowCurve], styles: Styles, axes: Axes) -> None:
    tidy(axes, "Unseen accuracy U (%)", "Seen accuracy S (%)", label(dataset, 40), grid="both")
    for curve in reversed(curves):
        style = styles[curve.name]
        axes.plot(curve.unseen, curve.seen, **{**style, "marker": ""})
        point = np.array([curve.scores.unseen, curve.scores.seen], float)
        axes.plot(*point, **style, markeredgecolor="white", markeredgewidth=0.4, zorder=3, clip_on=False)
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)


def _draw_key(areas: Mapping[str, float], styles: Styles, title: str, axes: Axes) -> None:
    axes.set_axis_off()
    entries = [(axes.plot([], [], **styles[name])[0], f"{label(name, 44)} ({areas[name]:.1f})") for name in styles]
    legend(axes, entries, loc="center left", handlelength=3, labelspacing=0.3, title=title, alignment="left")
    if box := axes.get_legend():
        box.get_title().set(fontsize=7, color=GREY)


def curve_panels(curves: Sequence[RowCurve]) -> list[Panel]:
    """The key lists the rows by their area, the greatest first. Rows beyond the styles are left out."""
    by_row: dict[str, list[float]] = {}
    for curve in curves:
        by_row.setdefault(curve.name, []).append(curve.scores.ausuc or 0)
    areas = {name: sum(values) / len(values) for name, values in by_row.items()}
    styles = dict(zip(sorted(areas, key=lambda name: -areas[name]), _STYLES, strict=False))
    datasets: dict[str, list[RowCurve]] = {curve.dataset: [] for curve in curves}
    for name in styles:
        for curve in curves:
            if curve.name == name:
                datasets[curve.dataset].append(curve)
    panels = [
        Panel(f"Seen against unseen accuracy on {dataset}", partial(_draw_curves, dataset, own, styles))
        for dataset, own in datasets.items()
    ]
    title = f"{'Mean AUSUC' if len(datasets) > 1 else 'AUSUC'} in brackets. A mark is the γ in use."
    if len(styles) < len(areas):
        title += f"\nThe best {len(styles)} of {len(areas)} rows are shown."
    return [*panels, Panel("The curves' key", partial(_draw_key, areas, styles, title))] if panels else []


def curves_figure(curves: Sequence[RowCurve]) -> Figure:
    if not curves:
        raise ZslError(
            "No row has a seen–unseen curve to draw. That needs test images of unseen classes, so hold some out "
            "with `zsltool extract --unseen A,B`. The runs are kept: leave out the figure to get the table."
        )
    return figure_of(curve_panels(curves))
