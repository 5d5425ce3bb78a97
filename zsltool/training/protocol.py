"""The honest protocol: calibration fits choose γ and the open settings, then the final fit meets the test."""

import math
import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.console import say
from zsltool.heads.cost import multiply_adds
from zsltool.metrics import Curve, Outcomes, choose_gamma, summarize
from zsltool.store import files
from zsltool.store.run import EMBEDDINGS, FINAL, OUTCOMES, POOLED, History, Plan, Record, RunFolder, calibration_fit
from zsltool.store.weights import read_tensors
from zsltool.training.fits import Fitter
from zsltool.training.splits import Split, calibration_split, final_split
from zsltool.training.step import Model


class Gamma(NamedTuple):
    value: float
    source: str


class Calibration(NamedTuple):
    scoring: dict[str, Any]
    gamma: Gamma
    validation: dict[str, float] | None


def carry_out(fitter: Fitter, plan: Plan, keys: np.ndarray, fallback: Gamma) -> None:
    """Make every fit and finish the run. `fallback` is γ where nothing chooses it."""
    started, run, parent, hardware = time.monotonic(), fitter.run, fitter.parent, fitter.hardware
    fitter.source.keep_on_device(fitter.data.train, fitter.head_type.reads_tokens)
    notes, history = list(fitter.data.notes), dict[str, History]()
    splits = _calibration_splits(fitter, keys)
    if splits and not parent:
        fitter.adopt(hardware.agree(fitter.search(list(splits.values())) if hardware.is_first else {}))
    folds = list(splits)[: None if parent else fitter.settings.folds]

    outcomes_by_fold, scorings = [], [dict[str, Any]()]
    for fold in folds:
        model, history[calibration_fit(fold)] = fitter.fit(calibration_fit(fold), splits[fold])
        scorings = model.head.scorings()
        if hardware.is_first:
            outcomes_by_fold.append([(o, splits[fold].seen) for o in fitter.held_out_outcomes(model, splits[fold])])
    candidates = [
        _calibrate(scoring, [found[at] for found in outcomes_by_fold], fitter.settings.gamma, fallback)
        for at, scoring in enumerate(scorings)
    ]
    scoring, gamma, validation = hardware.agree(
        max(candidates, key=lambda c: c.validation["harmonic"] if c.validation else 0)
    )
    fitter.adopt(scoring)
    if fitter.settings.calibration and not folds:
        notes.append(
            f"There are too few seen classes or images to hold any out, so γ is {gamma.value:g} ({gamma.source})."
        )
        say(notes[-1])

    kept = None
    if parent and validation and (before := parent.record.validation):
        change = f"validation H from {before['harmonic']:.1f} to {validation['harmonic']:.1f}"
        if fitter.settings.keep_better and validation["harmonic"] <= before["harmonic"]:
            kept, validation, gamma = parent, before, Gamma(parent.record.gamma, parent.record.gamma_source)
            fitter.settings = fitter.head_type.Settings.parse(parent.record.settings, plan.method)
            notes.append(f"Fine-tuning took {change}, so this run keeps the weights and settings of {parent.name}.")
        say(notes[-1] if kept else f"Fine-tuning took {change}.")

    if kept:
        model = fitter.model(final_split(fitter.data, keys))
        model.load_trained_state(read_tensors(kept.weights_file(FINAL), kept.remedy)[0])
    else:
        model, history[FINAL] = fitter.fit(FINAL, final_split(fitter.data, keys))
    if not hardware.is_first:
        return
    for fit in (*map(calibration_fit, folds), FINAL):
        run.keep_weights(fit, kept.weights_file(fit) if kept else run.draft_file(fit))
    outcomes = _test(fitter, model, keys, kept if kept and kept.plan.data_digest == plan.data_digest else None)
    run.finish(
        Record(
            plan=plan,
            settings=fitter.settings.model_dump(mode="json"),
            gamma=gamma.value,
            gamma_source=gamma.source,
            validation=validation,
            folds=tuple(folds),
            test=summarize(outcomes, fitter.data.classes.seen, gamma.value),
            history={fit: epochs for fit, epochs in history.items() if epochs},
            notes=tuple(notes),
            parameters=sum(parameter.numel() for parameter in model.head.parameters()),
            multiply_adds=multiply_adds(model.head),
            seconds=time.monotonic() - started,
        )
    )


def _calibration_splits(fitter: Fitter, keys: np.ndarray) -> dict[int, Split]:
    """The folds that hold out images of both kinds."""
    folds = fitter.parent.record.folds if fitter.parent else range(1, len(fitter.data.validation_folds) + 1)
    splits = {fold: calibration_split(fitter.data, keys, fold) for fold in folds if fitter.settings.calibration}
    return {fold: split for fold, split in splits.items() if len(np.unique(split.seen[split.held_out_labels])) == 2}


def _calibrate(
    scoring: dict[str, Any], held_out: Sequence[tuple[Outcomes, np.ndarray]], given: float | None, fallback: Gamma
) -> Calibration:
    if given is not None:
        gamma = Gamma(given, "setting")
    elif held_out:
        gamma = Gamma(choose_gamma([Curve.of(*fold) for fold in held_out]), "validation")
    else:
        gamma = fallback
    results: list[dict[str, Any]] = [summarize(*fold, gamma.value) for fold in held_out]
    means = (
        {key: math.fsum(result[key] for result in results) / len(results) for key in results[0]} if results else None
    )
    return Calibration(scoring, gamma, means)


def _test(fitter: Fitter, model: Model, keys: np.ndarray, same: RunFolder | None) -> Outcomes:
    """Store what each test image gives, or take it from a run with the `same` weights and images."""
    run, images = fitter.run, fitter.data.test
    if same:
        for name in (OUTCOMES, EMBEDDINGS, POOLED):
            files.share(same.verified(name), run.folder / name)
        return same.outcomes()[0]
    with run.writing_rows(EMBEDDINGS, len(images)) as embeddings, run.writing_rows(POOLED, len(images)) as pooled:

        def store(features: Features, embedding: Tensor) -> None:
            embeddings(embedding.cpu().numpy())
            pooled(features.pooled[-1][:, 0].half().cpu().numpy())

        outcomes = fitter.test_outcomes(model, store)
    run.write_outcomes(outcomes, keys[images])
    return outcomes
