"""What every figure shares: colours, labels, panels and saving."""

import math
import textwrap
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from rich.cells import cell_len

from zsltool.errors import UsageError
from zsltool.report.fonts import add_fallback_fonts
from zsltool.report.tables import one_line

FIGURE_SUFFIXES = (".png", ".pdf", ".svg")

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, PINK, RED, SKY = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
INK, GREY, FAINT = "#1f2428", "#6a737d", "#e6e9ec"
COLOURS = (BLUE, ORANGE, GREEN, PINK, RED, SKY)
METRIC_COLOURS = {"unseen": ORANGE, "seen": BLUE, "harmonic": GREEN, "zsl": PINK}

TITLE, TEXT, SMALL = 9, 8, 7
"""Type sizes in points, for a figure printed at its own size."""

COLUMN = 3.5
"""A journal column's width in inches. It is about a phone's, too."""


def label(text: str, width: int = 60, lines: int = 1) -> str:
    """Users' text for matplotlib: never mathtext, and at most `lines` lines of `width` characters.

    What is too long loses its middle, because related names often differ only at their ends.
    """
    text = one_line(text)
    # Chinese, Japanese and Korean letters are twice as wide.
    width = max(min(width * len(text) // max(cell_len(text), 1), width), 1)
    room = min(len(text), width * lines)
    shown = text
    while len(wrapped := textwrap.wrap(shown, width)) > lines:
        room -= 1
        shown = text[: room // 2] + "…" + text[len(text) - room // 2 :]
    return "\n".join(wrapped).replace("$", r"\$")


def attribute_label(name: str, width: int, lines: int = 2) -> str:
    """As `label`, with `has_wing_color::blue` spaced out so that it breaks between words."""
    return label(name.replace("::", ": ").replace("_", " "), width, lines)


def seen_word(seen: bool) -> str:
    return "seen" if seen else "unseen"


def tidy(axes: Axes, x: str = "", y: str = "", title: str = "", grid: Any = "y") -> None:
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set(color=GREY, linewidth=0.6)
    axes.tick_params(labelsize=SMALL, color=GREY, length=2.5, width=0.6)
    axes.grid(axis=grid, color=FAINT, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.set_xlabel(x, fontsize=TEXT)
    axes.set_ylabel(y, fontsize=TEXT)
    axes.set_title(title, fontsize=TITLE, loc="left")


def name_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows of horizontal bars, which stand at 0, 1, … from the top."""
    axes.set_yticks(np.arange(len(labels)), labels, linespacing=1)
    axes.set_ylim(max(len(labels), 1) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)


def legend(owner: Axes | Figure, entries: Sequence[tuple[Any, str]], **options: Any) -> None:
    """A legend of (artist, text) pairs."""
    style: dict[str, Any] = {"fontsize": SMALL, "frameon": False, "handlelength": 1.4, "handletextpad": 0.5}
    artists = [artist for artist, _ in entries]
    box = owner.legend(artists, [" "] * len(artists), columnspacing=1.1, **(style | options))
    # Set afterwards, since matplotlib hides an entry whose text starts with an underscore.
    for shown, (_, text) in zip(box.get_texts(), entries, strict=True):
        shown.set_text(text)


def legend_above(axes: Axes, entries: Sequence[tuple[Any, str]]) -> None:
    """A legend of one line over the plot, where it hides no data."""
    legend(axes, entries, loc="lower right", bbox_to_anchor=(1, 1), ncols=len(entries), borderaxespad=0)


@dataclass(frozen=True)
class Panel:
    """A plot one column wide. A figure sets panels side by side; a page lets them flow with its width."""

    description: str
    draw: Callable[[Axes], None]
    height: float = 2.8


def figure_of(panels: Sequence[Panel], width: float = COLUMN) -> Figure:
    rows = math.ceil(len(panels) / 3)
    columns = math.ceil(len(panels) / rows)
    figure = Figure((columns * width, rows * max(panel.height for panel in panels)), layout="constrained")
    grid = figure.add_gridspec(rows, columns, wspace=0.07, hspace=0.07)
    for at, panel in enumerate(panels):
        panel.draw(figure.add_subplot(grid[at]))
    return figure


def write_figure(figure: Figure, target: Path | BinaryIO, kind: str, **options: Any) -> None:
    add_fallback_fonts(figure)
    # Publishers refuse matplotlib's default Type 3 fonts, and only this setting chooses TrueType.
    with warnings.catch_warnings(), matplotlib.rc_context({"pdf.fonttype": 42}):
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        figure.savefig(target, format=kind, facecolor="white", **options)


def save_figure(figure: Figure, path: Path) -> None:
    """Save as PNG, PDF or SVG, as the suffix says, making the folder if need be."""
    if path.suffix.lower() not in FIGURE_SUFFIXES:
        raise UsageError(f"A figure cannot be saved as {path}. End the name in {', '.join(FIGURE_SUFFIXES)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    write_figure(figure, path, path.suffix.lower()[1:], dpi=250)
