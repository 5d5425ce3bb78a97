"""One photograph's answer, what decided it, and the traits observed in it.

One column, as wide as a phone. It is laid out in inches from the top, since its height follows from what it holds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle
from matplotlib.transforms import Affine2D
from PIL import ImageOps

from zsltool.report.content import Candidate, Explanation, Trait, View
from zsltool.report.drawing import BLUE, FAINT, GREY, INK, RED, SMALL, TEXT, TITLE, label
from zsltool.report.overlay import fitted, overlay, peak, spotlight
from zsltool.report.verdict import expected_by, spoken, verdict

WIDTH, MARGIN, GAP = 3.6, 0.1, 0.06
INNER = WIDTH - 2 * MARGIN
MAP_SIDE, BAR_WIDTH, BAR_PITCH = 1.05, 0.7, 0.16
_READINGS = {
    "measured": "Measured in the pixels at the ring",
    "estimated": "A guess from the look, not measured",
    "unreliable": "Not reliably readable, so no reason",
    None: "Not read from the photograph",
}


class _Column:
    """A figure that grows downwards. `top` is where the next thing goes."""

    def __init__(self) -> None:
        self.figure, self.top = Figure((WIDTH, 1)), MARGIN
        self._flip = Affine2D()
        self.inches = self._flip + self.figure.dpi_scale_trans
        self._pictures: list[tuple[np.ndarray, float, float, float, float]] = []

    def write(
        self, text: str, left: float = MARGIN, width: float = INNER, size: float = TEXT, lines: int = 1, **style: Any
    ) -> None:
        letter = size / 72 * (0.65 if style.get("weight") else 0.57)
        for line in label(text, int(width / letter), lines).split("\n"):
            self.top += 1.3 * size / 72
            self.figure.text(left, self.top - 0.3 * size / 72, line, transform=self.inches, fontsize=size, **style)

    def picture(self, pixels: np.ndarray, left: float, side: float) -> tuple[float, float]:
        """Within a square of this side. Returns its width and height, and leaves `top` as it is."""
        height, width = side * np.array(pixels.shape[:2]) / max(pixels.shape[:2])
        self._pictures.append((pixels, left, self.top, width, height))
        return width, height

    def box(self, left: float, top: float, width: float, height: float, colour: str) -> None:
        self.figure.add_artist(Rectangle((left, top), width, height, transform=self.inches, color=colour, linewidth=0))

    def ring(self, x: float, y: float) -> None:
        style: dict[str, Any] = {"marker": "o", "markersize": 14, "fillstyle": "none", "color": "#00e5ff"}
        self.figure.add_artist(Line2D([x], [y], transform=self.inches, **style))

    def heading(self, text: str) -> None:
        self.box(MARGIN, self.top + GAP, INNER, 0.01, FAINT)
        self.top += 2 * GAP
        self.write(text, lines=2, weight="bold")

    def finished(self) -> Figure:
        tall = self.top + MARGIN
        self.figure.set_figheight(tall)
        self._flip.scale(1, -1).translate(0, tall)
        for pixels, left, top, width, height in self._pictures:
            axes = self.figure.add_axes((left / WIDTH, 1 - (top + height) / tall, width / WIDTH, height / tall))
            axes.imshow(pixels, aspect="auto", interpolation="none")
            axes.set_axis_off()
        return self.figure


def _name(name: str) -> str:
    return name.replace("_", " ")


def _percent(probability: float) -> str:
    return "over 99%" if probability > 0.99 else "under 1%" if probability < 0.01 else f"{probability:.0%}"


def _candidate(column: _Column, role: str, candidate: Candidate, colour: str, with_probability: bool) -> None:
    column.write(f"{role}: {_name(candidate.name)}", size=TITLE, lines=2, color=colour, weight="bold")
    facts = ["seen in training" if candidate.seen else "unseen in training"]
    if with_probability and candidate.probability is not None:
        facts.insert(0, f"probability {_percent(candidate.probability)}")
    column.write(", ".join(facts), size=SMALL, color=GREY)


def _answer(column: _Column, explanation: Explanation) -> None:
    if explanation.title:
        column.write(explanation.title, size=SMALL, color=GREY)
    if is_none := explanation.is_none:
        column.write("Answer: none of these", size=TITLE, weight="bold")
    _candidate(column, "Closest" if is_none else "Answer", explanation.predicted, BLUE, not is_none)
    _candidate(column, "Runner-up", explanation.runner_up, RED, not is_none)
    if explanation.truth is not None:
        column.write(f"True class: {_name(explanation.truth)}", size=TITLE, lines=2, weight="bold")


def _pictures(column: _Column, pictures: Sequence[tuple[np.ndarray, str]], across: int) -> None:
    """Rows of pictures, each over its caption."""
    side = (INNER + GAP) / across - GAP
    for start in range(0, len(pictures), across):
        top, bottom = column.top + GAP, column.top
        for place, (pixels, caption) in enumerate(pictures[start : start + across]):
            column.top, left = top, MARGIN + place * (side + GAP)
            column.top = top + column.picture(pixels, left, side)[1] + GAP / 3
            column.write(caption, left, side - GAP, SMALL, lines=2, color=GREY)
            bottom = max(bottom, column.top)
        column.top = bottom


def _photographs(column: _Column, explanation: Explanation) -> None:
    photo, box = fitted(explanation.photo, explanation.box, 500)
    is_whole = np.allclose(box, (0, 0, *photo.size), atol=1)
    pictures = [(overlay(photo, box), "The photograph" if is_whole else "The faded part was not used")]
    if explanation.resemblance is not None:
        pictures.append((overlay(photo, box, explanation.resemblance), "Bright: what most raised the answer's score"))
    _pictures(column, pictures, across=2)


def _bar(column: _Column, text: str, value: float | None, span: tuple[float, float], colour: str) -> None:
    left, top = MARGIN + MAP_SIDE + GAP, column.top
    if value is not None:
        column.box(left, top + 0.025, BAR_WIDTH, 0.1, FAINT)
        column.box(left, top + 0.025, BAR_WIDTH * (value - span[0]) / (span[1] - span[0] or 1), 0.1, colour)
        left += BAR_WIDTH + GAP
        column.write(text, left, WIDTH - left - GAP, SMALL, color=colour)
        column.top = top + BAR_PITCH


def _trait(column: _Column, explanation: Explanation, trait: Trait) -> None:
    column.top = top = column.top + GAP
    photo, box = fitted(explanation.photo, explanation.box, 320)
    if trait.map is None or trait.reading != "measured":
        height = column.picture(overlay(photo, box, trait.map), MARGIN, MAP_SIDE)[1]
    else:
        width, height = column.picture(spotlight(photo, box, trait.map), MARGIN, MAP_SIDE)
        x, y = peak(trait.map, box)
        column.ring(MARGIN + width * x / photo.width, top + height * y / photo.height)
    left, room = MARGIN + MAP_SIDE + GAP, INNER - MAP_SIDE - GAP
    column.write(spoken(trait.name), left, room, lines=2, weight="bold")
    column.write(_READINGS[trait.reading], left, room, SMALL, color=GREY)
    column.top += GAP / 2
    _bar(column, "this photograph", trait.observed, trait.span, INK)
    _bar(column, _name(explanation.predicted.name), trait.expected[0], trait.span, BLUE)
    _bar(column, _name(explanation.runner_up.name), trait.expected[1], trait.span, RED)
    column.top = max(column.top, top + height)


def _views(column: _Column, explanation: Explanation, views: Sequence[View], trait: int) -> None:
    """PSVMA+'s Figure 7 and DPPN's Figure 3."""
    photo, box = fitted(explanation.photo, explanation.box, 320)
    # A ReLU can leave an affinity at zero everywhere, and a blank map would look like a fault.
    captions = [view.caption if np.ptp(view.maps[trait]) else f"Flat. {view.caption}" for view in views]
    pictures = [overlay(photo, box, view.maps[trait]) for view in views]
    _pictures(column, list(zip(pictures, captions, strict=True)), across=3)


def explanation_figure(explanation: Explanation) -> Figure:
    column = _Column()
    _answer(column, explanation)
    _photographs(column, explanation)
    column.top += GAP
    column.write(verdict(explanation), lines=6)
    if explanation.traits:
        column.heading("Observed, and what the table expects")
    for at, trait in enumerate(explanation.traits):
        _trait(column, explanation, trait)
        _views(column, explanation, explanation.views, at)
    if explanation.lacking:
        column.heading("Little or none was found of")
    for trait in explanation.lacking:
        name = expected_by(explanation, trait)
        colour = BLUE if name == explanation.predicted.name else RED
        guess = "a guess; " if trait.reading == "estimated" else ""
        column.write(f"{spoken(trait.name)} ({guess}expected of {_name(name)})", size=SMALL, lines=2, color=colour)
    if explanation.neighbours:
        column.heading("The nearest training photographs")
        squares = [(ImageOps.pad(each.photo, (300, 300), color="white"), each) for each in explanation.neighbours]
        _pictures(column, [(np.asarray(square), _name(each.name)) for square, each in squares], across=3)
    return column.finished()
