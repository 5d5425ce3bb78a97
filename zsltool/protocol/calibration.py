"""The calibration fits, which choose the open settings and the decision on validation classes."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from zsltool.config.settings import RunSettings
from zsltool.console import say
from zsltool.data.record import Dataset
from zsltool.metrics import Curve, Outcomes, choose_gamma, summarize
from zsltool.model.decision import Decision
from zsltool.model.model import Model
from zsltool.protocol.comparison import Comparison
from zsltool.protocol.confidence import best_gaps, fit_temperature, fit_threshold
from zsltool.protocol.fitting import Fitter
from zsltool.protocol.splits import Split, calibration_split, final_split
from zsltool.store.records import History, calibration_fit
from zsltool.uncertainty import Intervals, class_intervals

HELD_OUT_IMAGES, HELD_OUT_SCORES = 20_000, 2**26
"""The most images of a fold that are scored, and the most scores."""
FEW_IMAGES = 100
CLEAR_GAIN = 0.5
"""The gain in H for which a head's first scoring is given up. A smaller gain on a few classes is mostly noise."""
LEAD_IMAGES = 400
WELL_PHOTOGRAPHED = 20
"""A class with this many training images bears all of γ, however many the others have."""


class Fold(NamedTuple):
    """A calibration fit's model, and the embeddings and labels of the images held out from it."""

    model: Model
    embeddings: Tensor
    labels: np.ndarray
    trained_on: Tensor | None
    """The embeddings of some of its training images."""

    def outcomes(self) -> tuple[Outcomes, np.ndarray]:
        """With the flags of its seen classes."""
        return self.model.outcomes([self.embeddings], self.labels), self.model.classes.seen


class Calibration(NamedTuple):
    settings: RunSettings
    """With what validation chose."""
    decision: Decision
    validation: dict[str, float] | None = None
    """Means over the folds."""
    intervals: Intervals | None = None
    folds: tuple[int, ...] = ()
    history: Mapping[str, History] = {}
    notes: tuple[str, ...] = ()
    lead: float | None = None
    """The calibration fits' mean `_lead`, if γ was chosen on them."""
    comparison: Comparison | None = None
    """With the parent run, if there is one and classes were held out."""

    def decision_for(self, model: Model, fitter: Fitter) -> Decision:
        """The final fit has more seen classes and other unseen ones, so its best γ is not the folds'. What carries
        over is γ as a share of the seen classes' lead."""
        if self.lead is None:
            return self.decision
        gamma, data = self.decision.gamma, fitter.data
        if self.lead > 0 and not model.classes.seen.all():
            gamma *= max(_lead(model, _sample(model, fitter, final_split(data))) / self.lead, 0)
        return self.decision.model_copy(update={"gamma": gamma, "reliefs": _reliefs(data.labels[data.train], gamma)})


def _reliefs(labels: np.ndarray, gamma: float) -> dict[int, float]:
    """A head hardly favours a class of which it saw few photographs, so such a class bears only a part of γ."""
    rows, counts = np.unique(labels, return_counts=True)
    shares = counts / min(np.median(counts) / 2, WELL_PHOTOGRAPHED)
    return {int(row): gamma * float(1 - share) for row, share in zip(rows, shares, strict=True) if share < 1}


def _sample(model: Model, fitter: Fitter, split: Split) -> Tensor | None:
    """None for a head with the closed form, which sets its own handicaps. Its γ is near 0, and is kept as it is."""
    if model.closed_form:
        return None
    return torch.cat([found.cpu() for _, found in fitter.embedded("Calibrating", model, split.train[:LEAD_IMAGES])])


def _lead(model: Model, embeddings: Tensor | None) -> float:
    """How far the best seen class is ahead of the best unseen one, on average. 0 without embeddings."""
    if embeddings is None:
        return 0
    scores, seen = model.scores(embeddings), model.classes.seen
    return float(np.mean(scores[:, seen].max(1) - scores[:, ~seen].max(1)))


def calibrate(fitter: Fitter, settings: RunSettings, fallback: Decision) -> Calibration:
    """`fallback` is the decision where nothing chooses it."""
    hardware, given = fitter.hardware, settings.protocol.gamma
    if given is not None:
        fallback = fallback.model_copy(update={"gamma": given, "gamma_source": "setting"})
    if not settings.protocol.calibration:
        return Calibration(settings, fallback)
    splits = _splits(fitter.data, fitter.fits.parent_folds)
    if fitter.fits.parent is None and 0 not in splits:
        chosen = fitter.search(list(splits.values()), settings) if hardware.is_first else {}
        settings = _adopt(settings, hardware.broadcast(chosen))
        splits = dict(list(splits.items())[: settings.protocol.folds])

    history, folds, parent = {}, [], fitter.fits.parent
    comparison = Comparison(parent.record.gamma) if parent and splits and 0 not in splits else None
    stops_early = settings.finetune and settings.finetune.keep_better
    for number, split in splits.items():
        model, history[calibration_fit(number)] = fitter.fit(calibration_fit(number), split, settings)
        if hardware.is_first:
            folds.append(_validated(model, fitter, split))
            if comparison:
                comparison.folds.append((_parents_outcomes(fitter, number, split, settings), *folds[-1].outcomes()))
                say(f"{comparison}.")
        if comparison and stops_early and hardware.broadcast(hardware.is_first and comparison.is_settled):
            break
    if not splits or 0 in splits:
        note = (
            f"There are too few seen classes or images to hold any class out, so γ is {fallback.gamma:g} "
            f"({fallback.gamma_source})."
        )
        say(note)
        decision = hardware.broadcast(_with_confidence(fallback, folds) if folds else fallback)
        return Calibration(settings, decision, folds=tuple(splits), history=history, notes=(note,))

    comparison = hardware.broadcast(comparison)
    if comparison and given is None and fallback.gamma_source == "parent":
        fallback = Decision(gamma=comparison.gamma, gamma_source="validation")
    scoring, found = hardware.broadcast(_choose(folds, fitter.data, fallback) if hardware.is_first else ({}, {}))
    numbers = tuple(splits)[: len(history)]
    return Calibration(_adopt(settings, scoring), folds=numbers, history=history, comparison=comparison, **found)


def _validated(model: Model, fitter: Fitter, split: Split) -> Fold:
    count = min(HELD_OUT_IMAGES, max(HELD_OUT_SCORES // len(split.classes.names), 2000))
    embeddings = [found.cpu() for _, found in fitter.embedded("Validating", model, split.held_out[:count])]
    return Fold(model, torch.cat(embeddings), split.held_out_labels[:count], _sample(model, fitter, split))


def _parents_outcomes(fitter: Fitter, number: int, split: Split, settings: RunSettings) -> Outcomes:
    parent, untuned = fitter.fits.parent, fitter.untuned
    assert parent
    theirs = replace(settings, head=settings.head.parse(parent.record.settings, parent.plan.method))
    return _validated(untuned.parents_model(calibration_fit(number), split, theirs), untuned, split).outcomes()[0]


def _adopt(settings: RunSettings, chosen: dict[str, Any]) -> RunSettings:
    if chosen:
        say(f"Chosen on validation classes: {', '.join(f'{key}={value}' for key, value in chosen.items())}")
    return settings.with_chosen(chosen)


def _splits(data: Dataset, numbers: Sequence[int] | None) -> dict[int, Split]:
    """The folds that hold out images of both kinds. Without any, fold 0 holds out images but no class."""
    validation = dict(enumerate((np.zeros(0, np.int64), *data.validation_folds)))
    splits = {number: calibration_split(data, validation[number]) for number in numbers or validation}
    usable = {n: s for n, s in splits.items() if len(np.unique(s.classes.seen[s.held_out_labels])) == 2}
    return usable or {number: split for number, split in splits.items() if number == 0 and len(split.held_out)}


def preferred(harmonics: Sequence[float]) -> int:
    """The place of the first, unless the best is clearly better."""
    return int(np.argmax(harmonics)) if max(harmonics) - harmonics[0] >= CLEAR_GAIN else 0


def _choose(folds: Sequence[Fold], data: Dataset, fallback: Decision) -> tuple[dict[str, Any], dict[str, Any]]:
    """The best of the head's `scorings`, and the decision, figures and notes that go with it."""
    is_given, candidates = fallback.gamma_source in ("setting", "validation"), []
    for scoring in folds[0].model.head.scorings():
        scored = [fold._replace(model=fold.model.with_scoring(scoring)) for fold in folds]
        outcomes = [fold.outcomes() for fold in scored]
        gamma = fallback.gamma if is_given else choose_gamma([Curve.of(*each) for each in outcomes])
        results: list[dict[str, Any]] = [summarize(*each, gamma) for each in outcomes]
        validation = {key: statistics.fmean(result[key] for result in results) for key in results[0]}
        candidates.append((validation, gamma, scoring, scored, outcomes))
    validation, gamma, scoring, scored, outcomes = candidates[preferred([each[0]["harmonic"] for each in candidates])]

    decision = _with_confidence(
        Decision(gamma=gamma, gamma_source=fallback.gamma_source if is_given else "validation"), scored
    )
    notes, lead = [], None
    if not is_given:
        lead = statistics.fmean(_lead(fold.model, fold.trained_on) for fold in scored)
        if (images := sum(len(fold.labels) for fold in folds)) < FEW_IMAGES:
            notes.append(
                f"γ rests on only {images} validation images, so U, S and H are uncertain; ZSL and AUSUC do not use it."
            )
    intervals = class_intervals(outcomes, gamma, int((~data.classes.seen).sum()))
    found = {"decision": decision, "validation": validation, "intervals": intervals}
    return scoring, found | {"notes": tuple(notes), "lead": lead}


def _with_confidence(decision: Decision, folds: Sequence[Fold]) -> Decision:
    """With the temperature and the threshold for none that suit these folds at the decision's γ."""
    gaps, right, familiarity = [], [], []
    for model, embeddings, labels, _ in folds:
        model, start = model.with_decision(gamma=decision.gamma), 0
        for chunk in model.in_chunks([embeddings]):
            answers = model.answers(chunk)
            gaps.append(best_gaps(answers.scores))
            right.append(answers.scores.argmax(1) == labels[start : start + len(chunk)])
            familiarity.append(answers.familiarity)
            start += len(chunk)
    temperature = fit_temperature(np.concatenate(gaps), np.concatenate(right))
    threshold = fit_threshold(np.concatenate(familiarity), folds[0].model.closed_form is not None)
    return decision.model_copy(update={"temperature": temperature, "threshold": threshold})
