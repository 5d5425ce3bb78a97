"""Training curves: a panel for each named value, with a line for each fit."""

from functools import partial
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from zsltool.report.content import History
from zsltool.report.drawing import COLOURS, Panel, label, legend, tidy


def _draw(history: History, name: str, axes: Axes) -> None:
    tidy(axes, "Epoch", title=label(name, 28))
    entries = []
    for (fit, epochs), colour, style in zip(history.items(), cycle(COLOURS), cycle(("o-", "s--"))):
        if points := [(at, values[name]) for at, values in enumerate(epochs, 1) if name in values]:
            size = 2.5 if len(points) <= 30 else 0
            [line] = axes.plot(*np.transpose(points), style, color=colour, linewidth=1.2, markersize=size)
            entries.append((line, label(fit, 24)))
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    legend(axes, entries, loc="best")


def history_panels(history: History) -> list[Panel]:
    names = dict.fromkeys(name for epochs in history.values() for values in epochs for name in values)
    return [Panel(f"{name} at each epoch", partial(_draw, history, name), height=1.8) for name in names]
