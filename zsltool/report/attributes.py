"""Observed against expected traits: bars for a class, and the radial error chart (PSVMA+'s Figure 6)."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from zsltool.report.content import AttributeProfile, Attributes
from zsltool.report.drawing import (
    BLUE,
    COLOURS,
    FAINT,
    GREY,
    SMALL,
    TEXT,
    Panel,
    attribute_label,
    label,
    legend,
    legend_above,
    name_rows,
    seen_word,
    tidy,
)

STRONGEST, MOST_WRONG = 7, 3
RIM_LABELS = 110
"""As many as fit around the radial chart."""
START, SPAN = 0.25, 2 * np.pi - 0.5
"""The radial chart's angles, clockwise from the top, where a gap holds the scale."""


def _draw_profile(profile: AttributeProfile, names: Sequence[str], shown: np.ndarray, axes: Axes) -> None:
    tidy(axes, grid="x")
    places = np.arange(len(shown))
    true = axes.barh(places - 0.19, profile.true[shown], 0.36, color="#aab2ba")
    observed = axes.barh(places + 0.19, profile.observed[shown], 0.36, color=BLUE)
    name_rows(axes, [attribute_label(names[at], 24) for at in shown])
    legend_above(axes, [(true, "table"), (observed, "observed")])
    axes.figure.suptitle(f"{label(profile.name, 36)} ({seen_word(profile.seen)})", fontsize=TEXT, weight="bold")


def profile_panel(profile: AttributeProfile, names: Sequence[str]) -> Panel:
    """The class's strongest attributes, then the most wrongly observed of the others."""
    strongest, others = np.split(np.argsort(-np.abs(profile.true), kind="stable"), [STRONGEST])
    wrong = others[np.argsort(-np.abs(profile.observed - profile.true)[others])[:MOST_WRONG]]
    shown = np.r_[strongest, wrong]
    draw = partial(_draw_profile, profile, names, shown)
    return Panel(f"Expected and observed traits of {profile.name}", draw, height=0.8 + 0.25 * len(shown))


def _sectors(names: Sequence[str]) -> list[tuple[str, list[int]]]:
    """Each sector's name and attributes: an attribute each, or a group each if there are too many."""
    groups: dict[str, list[int]] = {}
    for at, name in enumerate(names):
        groups.setdefault(name.partition("::")[0], []).append(at)
    if len(names) > RIM_LABELS / 2 and len(groups) > 1:
        return list(groups.items())
    return [(names[at], [at]) for members in groups.values() for at in members]


def _label_rim(axes: Axes, labels: Sequence[str], angles: np.ndarray, errors: Sequence[float]) -> None:
    """Write each label along its spoke. Where two would collide, the larger error keeps its label."""
    taken = np.empty(0)
    for at in np.argsort(np.negative(errors)):
        if (np.cos(taken - angles[at]) < np.cos(SPAN / RIM_LABELS)).all():
            taken = np.append(taken, angles[at])
            right = angles[at] <= np.pi
            axes.text(
                angles[at],
                1.03,
                labels[at],
                transform=axes.get_xaxis_transform(),
                rotation=(90 if right else 270) - np.degrees(angles[at]),
                rotation_mode="anchor",
                ha="left" if right else "right",
                va="center",
                fontsize=SMALL - 0.5,
            )


def _draw_ring(axes: Axes, errors: np.ndarray, floor: float, top: float, colour: str) -> Artist:
    # Several points to an attribute, so that a wide one is an arc and not a chord.
    points = max(2, 360 // len(errors))
    steps = (np.arange(len(errors))[:, None] + np.linspace(0, 1, points)).ravel()
    angles = START + steps * SPAN / len(errors)
    for level in MaxNLocator(3).tick_values(0, top):
        if 0 <= level < 0.8 * top:
            axes.plot(angles, np.full_like(angles, floor + level), color=GREY, linewidth=0.3)
            axes.text(0, floor + level, f"{level:g}", ha="center", va="center", fontsize=SMALL - 1)
    return axes.fill_between(angles, floor, floor + errors.repeat(points), color=colour, linewidth=0, zorder=3)


def radial_figure(attributes: Attributes) -> Figure:
    """A ring of bars for each set of errors, all on one scale."""
    figure = Figure((5.8, 5.8))
    axes = figure.add_axes((0.21, 0.21, 0.58, 0.58), polar=True, theta_offset=np.pi / 2, theta_direction=-1)
    names, members = zip(*_sectors(attributes.names), strict=True)
    order = np.concatenate(members)
    errors = np.nan_to_num(list(attributes.errors.values()))
    top = 1.05 * errors.max() or 1
    rim = len(errors) * top

    edges = START + np.cumsum([0, *map(len, members)]) * SPAN / len(order)
    middles = (edges[:-1] + edges[1:]) / 2
    axes.bar(middles[::2], rim, np.diff(edges)[::2], color=FAINT, alpha=0.7, linewidth=0)
    worst = [errors[:, sector].max() for sector in members]
    _label_rim(axes, [attribute_label(name, 22, 1) for name in names], middles, worst)
    entries = [
        (_draw_ring(axes, errors[ring, order], ring * top, top, colour), label(name, 24))
        for ring, (name, colour) in enumerate(zip(attributes.errors, cycle(COLOURS)))
    ]
    legend(figure, entries, loc="upper left", title="Mean absolute error", title_fontsize=TEXT, alignment="left")
    axes.set(ylim=(0, rim), rorigin=-0.55 * rim)
    axes.set_axis_off()
    return figure
