"""The calibration fits, which choose γ and the open settings on validation classes."""

import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from zsltool.metrics import Curve, Outcomes, choose_gamma, summarize
from zsltool.store.run import History, calibration_fit
from zsltool.training.fits import Fitter
from zsltool.training.splits import Split, calibration_split


class Gamma(NamedTuple):
    value: float
    source: str


class Calibration(NamedTuple):
    gamma: Gamma
    validation: dict[str, float] | None
    """Means over the folds."""
    folds: tuple[int, ...]
    history: dict[str, History]
    images: int
    """How many were held out, over all folds."""


def calibrate(fitter: Fitter, keys: np.ndarray, fallback: Gamma) -> Calibration:
    """Leaves what it chose in the fitter's settings. `fallback` is γ where nothing chooses it."""
    hardware, splits = fitter.hardware, _usable_splits(fitter, keys)
    given = None if fitter.settings.gamma is None else Gamma(fitter.settings.gamma, "setting")
    if not splits:
        return Calibration(given or fallback, None, (), {}, 0)
    if not fitter.parent:
        fitter.adopt(hardware.broadcast(fitter.search(list(splits.values())) if hardware.is_first else {}))
        splits = dict(list(splits.items())[: fitter.settings.folds])

    history, outcomes = {}, []
    for fold, split in splits.items():
        model, history[calibration_fit(fold)] = fitter.fit(calibration_fit(fold), split)
        if hardware.is_first:
            outcomes.append(fitter.held_out_outcomes(model, split))
    candidates = [_judge(by_fold, list(splits.values()), given) for by_fold in zip(*outcomes, strict=True)]
    candidates = hardware.broadcast(candidates)
    best = int(np.argmax([validation["harmonic"] for _, validation in candidates]))
    fitter.adopt(model.head.scorings()[best])

    gamma, validation = candidates[best]
    share = statistics.fmean(split.seen_count for split in splits.values()) / int(fitter.data.classes.seen.sum())
    chosen = Gamma(gamma * share**fitter.head_type.gamma_decay, "validation")
    return Calibration(
        given or chosen, validation, tuple(splits), history, sum(len(split.held_out) for split in splits.values())
    )


def _usable_splits(fitter: Fitter, keys: np.ndarray) -> dict[int, Split]:
    """The folds that hold out images of both kinds."""
    folds = fitter.parent.record.folds if fitter.parent else range(1, len(fitter.data.validation_folds) + 1)
    splits = {fold: calibration_split(fitter.data, keys, fold) for fold in folds if fitter.settings.calibration}
    return {fold: split for fold, split in splits.items() if len(np.unique(split.seen[split.held_out_labels])) == 2}


def _judge(
    outcomes: Sequence[Outcomes], splits: Sequence[Split], given: Gamma | None
) -> tuple[float, dict[str, float]]:
    """γ, and the folds' mean figures at it."""
    folds = [(found, split.seen) for found, split in zip(outcomes, splits, strict=True)]
    gamma = given.value if given else choose_gamma([Curve.of(*fold) for fold in folds])
    results: list[dict[str, Any]] = [summarize(*fold, gamma) for fold in folds]
    return gamma, {key: statistics.fmean(result[key] for result in results) for key in results[0]}
