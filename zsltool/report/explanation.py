"""One image's prediction, its evidence and its attention maps (PSVMA+'s Figure 7, DPPN's Figure 3).

Laid out in inches from the top left, since the height follows from the photograph's shape and the maps.
"""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from zsltool.report.content import Candidate, Explanation
from zsltool.report.drawing import (
    BLUE,
    GREY,
    INK,
    RED,
    SMALL,
    TEXT,
    TITLE,
    attribute_label,
    label,
    name_rows,
    seen_word,
    tidy,
)
from zsltool.report.overlay import fitted, overlay

WIDTH, MARGIN, GAP, LINE = 7.2, 0.1, 0.06, 0.19
PHOTO_WIDTH, PHOTO_HEIGHT, BAR = 2.7, 2.3, 0.27
NAMES_HEIGHT, MAP_HEIGHT, CAPTION_HEIGHT, MOST_COLUMNS = 0.36, 1.7, 0.26, 6


def _axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    tall = figure.get_figheight()
    return figure.add_axes((left / WIDTH, 1 - (top + height) / tall, width / WIDTH, height / tall))


def _write(figure: Figure, left: float, bottom: float, text: str, size: float = TEXT, **style: Any) -> None:
    figure.text(left / WIDTH, 1 - bottom / figure.get_figheight(), text, fontsize=size, va="bottom", **style)


def _show(axes: Axes, pixels: np.ndarray) -> None:
    axes.imshow(pixels, extent=(0, pixels.shape[1], pixels.shape[0], 0), interpolation="none")
    axes.set(anchor="NW", autoscale_on=False)
    axes.set_axis_off()


def _heading(explanation: Explanation) -> list[tuple[str, str, str]]:
    """The lines over the evidence: each one's role, text and colour."""

    def describe(candidate: Candidate) -> str:
        score = f"{candidate.score:.3g}" + " after γ" * candidate.seen
        return f"{label(candidate.name, 32)} ({seen_word(candidate.seen)}, {score})"

    lines = [("Predicted", describe(explanation.predicted), BLUE)]
    if explanation.runner_up:
        lines.append(("Runner-up", describe(explanation.runner_up), RED))
    if explanation.truth is not None:
        lines.append(("True class", label(explanation.truth, 50), INK))
    return lines


def _draw_photo(axes: Axes, explanation: Explanation) -> None:
    photo, box = fitted(explanation.photo, explanation.box, 700)
    _show(axes, overlay(photo, box))
    left, top, right, bottom = box
    axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="white", linewidth=0.8))


def _draw_evidence(axes: Axes, explanation: Explanation) -> None:
    evidence = np.nan_to_num(explanation.evidence)
    meaning = "Evidence for the prediction (+)" + (" or runner-up (−)" if explanation.runner_up else "")
    tidy(axes, grid="x")
    axes.set_xlabel(meaning, fontsize=SMALL)
    bars = axes.barh(np.arange(len(evidence)), evidence, 0.62, color=np.where(evidence >= 0, BLUE, RED))
    name_rows(axes, [attribute_label(name, 26) for name in explanation.labels])
    low, high = evidence.min(initial=0), evidence.max(initial=0)
    room = 0.35 * (high - low) or 1
    places = max(0, 1 - math.floor(math.log10(room)))
    values = [f"{value:+z.{places}f}".replace("-", "−") for value in evidence]
    axes.bar_label(bars, values, padding=2, fontsize=SMALL)
    axes.set_xlim(low - room * (low < 0), high + room)
    axes.locator_params(axis="x", nbins=5)
    axes.axvline(0, color=GREY, linewidth=0.6)
    axes.spines["left"].set_visible(False)


def explanation_figure(explanation: Explanation) -> Figure:
    """The photograph beside the evidence, over a row of maps for each view. Many attributes wrap."""
    count, views, heading = len(explanation.attributes), explanation.views, _heading(explanation)
    shape = explanation.photo.height / explanation.photo.width
    blocks = math.ceil(count / MOST_COLUMNS) if views else 0
    columns = math.ceil(count / blocks) if blocks else 1
    pitch = (WIDTH - 2 * MARGIN + GAP) / max(columns, 4)
    map_height = min((pitch - GAP) * shape, MAP_HEIGHT)
    block_height = NAMES_HEIGHT + len(views) * (map_height + CAPTION_HEIGHT)

    top = MARGIN + (LINE + MARGIN if explanation.title else 0)
    bars_top, bars_height = top + len(heading) * LINE + 2 * GAP, BAR * max(count, 1)
    maps_top = max(bars_top + bars_height + 2.2 * LINE, top + min(PHOTO_WIDTH * shape, PHOTO_HEIGHT))
    figure = Figure((WIDTH, maps_top + blocks * block_height + MARGIN))

    if explanation.title:
        _write(figure, MARGIN, top - MARGIN, label(explanation.title, 90), TITLE)
    _draw_photo(_axes(figure, MARGIN, top, PHOTO_WIDTH, maps_top - top), explanation)
    left = PHOTO_WIDTH + 3 * MARGIN
    for at, (role, text, colour) in enumerate(heading, 1):
        _write(figure, left, top + at * LINE - GAP, role, color=colour, weight="bold")
        _write(figure, left + 0.8, top + at * LINE - GAP, text)
    _draw_evidence(_axes(figure, left + 1.6, bars_top, WIDTH - left - 1.6 - 2 * MARGIN, bars_height), explanation)

    photo, box = fitted(explanation.photo, explanation.box, 400)
    for at, name in enumerate(explanation.labels if views else ()):
        block, column = divmod(at, columns)
        left, top = MARGIN + column * pitch, maps_top + block * block_height + NAMES_HEIGHT
        colour = RED if explanation.evidence[at] < 0 else BLUE
        _write(figure, left, top - GAP / 2, attribute_label(name, int(pitch * 17)), SMALL, color=colour)
        for view in views:
            _show(_axes(figure, left, top, pitch - GAP, map_height), overlay(photo, box, view.maps[at]))
            top += map_height + CAPTION_HEIGHT
            if column == 0:
                _write(figure, left, top - CAPTION_HEIGHT + 0.14, label(view.caption, 120), SMALL)
    return figure
