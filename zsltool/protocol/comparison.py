"""Whether fine-tuning helped: a run's calibration fits against its parent's, on the same held-out images."""

from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from zsltool.metrics import Curve, Outcomes
from zsltool.uncertainty import class_draws

CLEAR, HOPELESS = 0.95, 0.5
"""The shares of redrawn sets of classes, won by the tuned fits, above and below which the matter is settled."""


@dataclass
class Comparison:
    """Folds are added one at a time, so that a clear case costs only one of them."""

    parent_gamma: float
    folds: list[tuple[Outcomes, Outcomes, np.ndarray]] = field(default_factory=list)
    """The parent's outcomes, the tuned fit's, and the flags of the seen classes."""

    @property
    def gamma(self) -> float:
        """The γ at which the tuned fits give as many images to unseen classes as the parent's do.

        The parent's γ rests on all its folds, so this is steadier than the best γ of the few that are here.
        """
        before = np.concatenate([parents.margins for parents, _, _ in self.folds])
        after = np.concatenate([tuned.margins for _, tuned, _ in self.folds])
        share = np.mean(before <= self.parent_gamma)
        return self.parent_gamma + float(np.quantile(after, share) - np.quantile(before, share))

    def _sides(self) -> list[tuple[list[tuple[Outcomes, np.ndarray]], float]]:
        """The parent's folds with its γ, then the tuned ones with theirs."""
        return [
            ([(before, seen) for before, _, seen in self.folds], self.parent_gamma),
            ([(after, seen) for _, after, seen in self.folds], self.gamma),
        ]

    @property
    def harmonic(self) -> list[float]:
        """The mean H before and after."""
        return [fmean(Curve.of(*fold).at(gamma).harmonic for fold in folds) for folds, gamma in self._sides()]

    @property
    def wins(self) -> float:
        """The share of redrawn sets of classes on which H rises. One seed gives both sides the same classes."""
        before, after = (class_draws(folds, gamma, seed=0)["harmonic"] for folds, gamma in self._sides())
        return float(np.mean(after > before))

    @property
    def is_clear_gain(self) -> bool:
        return self.wins >= CLEAR

    @property
    def is_settled(self) -> bool:
        return not HOPELESS < self.wins < CLEAR

    def __str__(self) -> str:
        before, after = self.harmonic
        classes = sum(int((~seen).sum()) for *_, seen in self.folds)
        return (
            f"On {classes} validation classes, H was {before:.1f} before fine-tuning and {after:.1f} after "
            f"(it rose in {self.wins:.0%} of redraws of the classes)"
        )
