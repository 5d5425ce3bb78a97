"""Setting the traits observed in a photograph beside those that the table expects of each class."""

from collections.abc import Iterable
from itertools import islice

import numpy as np

from zsltool.data.record import ClassTable
from zsltool.model.reader import Reader

NOTABLE = 0.2
"""Two values of an attribute differ if they are this share of its range apart."""
SURE_SKILL = 0.65
"""Only a trait that is read this well is ever said to be lacking."""


class Traits:
    """`observed` is always one photograph's values, (A,), and classes are rows of the table."""

    def __init__(self, table: ClassTable, reader: Reader) -> None:
        self.expected, self.described = table.attributes, np.asarray(table.attributes.any(1))
        known = self.expected[self.described]
        self.low, self.typical, self.high = known.min(0), known.mean(0), known.max(0)
        self.notable = NOTABLE * (self.high - self.low)
        self.marked = np.minimum(self.typical + self.notable, (self.typical + self.high) / 2)
        """A class has a trait if its value is above this."""
        self.skill, self.is_reliable = reader.skill.cpu().numpy(), reader.is_reliable.cpu().numpy()
        self.is_read = ~np.isnan(self.skill)
        self.weights = np.where(self.is_reliable, self.skill**2, 0)
        colours = reader.colour_weights.cpu().numpy() != 0
        self.is_colour = colours.any(1)
        self._topics = [
            {name.partition("::")[0], *np.flatnonzero(flags).tolist()}
            for name, flags in zip(table.attribute_names, colours, strict=True)
        ]

    def within_range(self, observed: np.ndarray) -> np.ndarray:
        return observed.clip(np.where(self.is_colour, 0, self.low), self.high)

    def matches(self, observed: np.ndarray, rows: slice | list[int] = slice(None)) -> np.ndarray:
        """How well each reliable trait fits each class, (classes, A). 0 is the best."""
        return -self.weights * (self.within_range(observed) - self.expected[rows]) ** 2

    def reasons(self, observed: np.ndarray, row: int, count: int) -> list[int]:
        """The traits that this class has more of than most, and the photograph too."""
        own, observed = self.expected[row], self.within_range(observed)
        is_shown = (own > self.marked) & (observed > (own + self.typical) / 2) & self.described[row]
        return self._varied(is_shown * self.weights * (own - self.typical) * (observed - self.typical), count)

    def telling(self, observed: np.ndarray, first: int, second: int, count: int) -> tuple[list[int], list[int]]:
        """Of the traits that only one of two classes has: those that the photograph shows, and those that it lacks."""
        pair, observed = self.expected[[first, second]], self.within_range(observed)
        differs = (
            (np.ptp(pair, axis=0) > self.notable) & (pair.max(0) > self.marked) & self.described[[first, second]].all()
        )
        weight = differs * np.ptp(self.matches(observed, [first, second]), axis=0)
        is_shown = (observed > pair.mean(0)) & (observed > self.typical)
        little = np.where(self.is_colour, self.low + self.notable / 2, pair.min(0) + np.ptp(pair, axis=0) / 4)
        is_lacking = (observed < np.minimum(little, self.typical + self.notable / 2)) & (self.skill > SURE_SKILL)
        return self._varied(weight * is_shown, count), self._varied(weight * is_lacking, count)

    def _varied(self, strengths: np.ndarray, count: int) -> list[int]:
        """The strongest attributes, but only one of each group and one of each colour."""

        def fresh() -> Iterable[int]:
            mentioned: set[str | int] = set()
            for attribute in np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths > 0)].tolist():
                if mentioned.isdisjoint(self._topics[attribute]):
                    mentioned |= self._topics[attribute]
                    yield attribute

        return list(islice(fresh(), count))
