"""The γ sweep: the seen–unseen curve, and U, S and H against γ."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from zsltool.report.content import METRICS, Curve
from zsltool.report.drawing import INK, METRIC_COLOURS, RED, Panel, figure_of, legend, legend_above, tidy

STEPS = 500
_MARKS: dict[str, dict[str, Any]] = {
    "honest": {"marker": "o", "markersize": 4.5, "color": INK, "zorder": 4},
    "test_tuned": {"marker": "D", "markersize": 6.5, "color": RED, "markerfacecolor": "white", "zorder": 3},
}


def thinned(curve: Curve) -> Curve:
    """The points at even steps along the curve, each with the one before it, and the ends and best H."""
    # As γ grows U only rises and S only falls, so their difference measures the way travelled.
    way = curve.unseen - curve.seen
    steps = np.searchsorted(way, np.linspace(way[0], way[-1], STEPS))
    keep = np.unique(np.r_[steps, steps - 1, curve.harmonic.argmax(), len(way) - 1].clip(0, len(way) - 1))
    return replace(curve, **{key: getattr(curve, key)[keep] for key in ("gamma", "unseen", "seen", "harmonic")})


def _mark(axes: Axes, curve: Curve, x: str, y: str) -> list[tuple[Any, str]]:
    entries = []
    for name, style in _MARKS.items():
        scores = getattr(curve, name)
        if scores and None not in (getattr(scores, x), getattr(scores, y), scores.harmonic):
            [point] = axes.plot(getattr(scores, x), getattr(scores, y), linestyle="", clip_on=False, **style)
            gamma = "" if scores.gamma is None else f" at γ = {scores.gamma:.3g}"
            entries.append((point, f"{name.replace('_', '-')}: H {scores.harmonic:.1f}{gamma}"))
    return entries


def _draw_trade_off(curve: Curve, axes: Axes) -> None:
    tidy(axes, "Unseen accuracy U (%)", "Seen accuracy S (%)", "Seen–unseen curve", grid="both")
    axes.fill_between(curve.unseen, curve.seen, color=METRIC_COLOURS["seen"], alpha=0.08, linewidth=0)
    axes.plot(curve.unseen, curve.seen, color=METRIC_COLOURS["seen"], linewidth=1.5)
    legend(axes, _mark(axes, curve, "unseen", "seen"), loc="best")
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)


def _draw_against_gamma(curve: Curve, axes: Axes) -> None:
    tidy(axes, "γ, subtracted from seen classes' scores", "Accuracy (%)", "Accuracy against γ", grid="both")
    entries = []
    for key, dashes in (("unseen", "--"), ("seen", "-."), ("harmonic", "-")):
        [line] = axes.plot(curve.gamma, getattr(curve, key), dashes, color=METRIC_COLOURS[key], linewidth=1.4)
        entries.append((line, METRICS[key]))
    _mark(axes, curve, "gamma", "harmonic")
    legend_above(axes, entries)
    axes.set_ylim(bottom=0)


def sweep_panels(curve: Curve) -> list[Panel]:
    curve = thinned(curve)
    return [
        Panel("Seen against unseen accuracy as γ varies", partial(_draw_trade_off, curve)),
        Panel("U, S and H against γ", partial(_draw_against_gamma, curve)),
    ]


def sweep_figure(curve: Curve) -> Figure:
    return figure_of(sweep_panels(curve))
