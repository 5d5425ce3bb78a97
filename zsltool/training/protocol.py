"""The honest protocol: calibration fits choose γ and the open settings, then the final fit meets the test."""

import time

import numpy as np
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.console import say
from zsltool.heads.cost import multiply_adds
from zsltool.metrics import Outcomes, summarize
from zsltool.store import files
from zsltool.store.run import EMBEDDINGS, FINAL, OUTCOMES, POOLED, Plan, Record, RunFolder, calibration_fit
from zsltool.store.weights import read_tensors
from zsltool.training.calibration import Gamma, calibrate
from zsltool.training.fits import Fitter
from zsltool.training.splits import final_split
from zsltool.training.step import Model

FEW_IMAGES = 100


def carry_out(fitter: Fitter, plan: Plan, keys: np.ndarray, fallback: Gamma) -> None:
    """Make every fit and finish the run. `fallback` is γ where nothing chooses it."""
    started, run, parent, hardware = time.monotonic(), fitter.run, fitter.parent, fitter.hardware
    fitter.source.keep_on_device(fitter.data.train, fitter.head_type.reads_tokens)
    notes = list(fitter.data.notes)
    gamma, validation, folds, history, images = calibrate(fitter, keys, fallback)
    if fitter.settings.calibration and not folds:
        notes.append(
            f"There are too few seen classes or images to hold any out, so γ is {gamma.value:g} ({gamma.source})."
        )
        say(notes[-1])
    elif gamma.source == "validation" and images < FEW_IMAGES:
        notes.append(
            f"γ rests on only {images} validation images, so U, S and H are uncertain; ZSL and AUSUC do not use it."
        )

    kept = None
    if parent and validation and (before := parent.record.validation):
        change = f"Validation H was {before['harmonic']:.1f} before fine-tuning and {validation['harmonic']:.1f} after"
        if fitter.settings.keep_better and validation["harmonic"] <= before["harmonic"]:
            kept, validation, gamma = parent, before, Gamma(parent.record.gamma, parent.record.gamma_source)
            fitter.settings = fitter.head_type.Settings.parse(parent.record.settings, plan.method)
            notes.append(f"{change}, so this run keeps the weights and settings of {parent.name}.")
        else:
            notes.append(f"{change}.")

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
            folds=folds,
            test=summarize(outcomes, fitter.data.classes.seen, gamma.value),
            history={fit: epochs for fit, epochs in history.items() if epochs},
            notes=tuple(notes),
            parameters=sum(parameter.numel() for parameter in model.head.parameters()),
            multiply_adds=multiply_adds(model.head),
            seconds=time.monotonic() - started,
        )
    )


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
