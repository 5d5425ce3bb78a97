"""What train-head and finetune share: following the protocol, and storing what it gives as a run."""

import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext

from torch import Tensor

from zsltool.config import presets
from zsltool.config.settings import RunSettings
from zsltool.config.workspace import Workspace
from zsltool.features.sets import FeatureSet
from zsltool.heads.cost import multiply_adds
from zsltool.heads.registry import Method
from zsltool.metrics import Outcomes, summarize
from zsltool.model.decision import Decision
from zsltool.model.model import Model
from zsltool.protocol.calibration import Calibration, calibrate
from zsltool.protocol.fitting import Fitter, require_descriptions
from zsltool.protocol.reading import fit_reader
from zsltool.protocol.splits import final_split
from zsltool.runtime.hardware import Hardware, memory_advice
from zsltool.store import files
from zsltool.store.fits import Fits, inherit_fit, read_fit, write_fit
from zsltool.store.records import FINAL, Plan, Record, calibration_fit
from zsltool.store.run import BACKBONE, EMBEDDINGS, POOLED, READER, RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.planning import Imported, Origin, claimed, make_plan
from zsltool.workflow.requests import Request

_MEMORY_ADVICE = (
    "Raise accumulate (--set accumulate=4 keeps the batch and splits it) or lower batch_size or width; for "
    "finetune, also --set checkpointing=true or a smaller --unfreeze."
)


def make_run(
    origin: Origin,
    request: Request,
    method: Method,
    settings: RunSettings,
    features: Callable[[], FeatureSet],
    workspace: Workspace,
    hardware: Hardware,
) -> RunFolder:
    """Start the run, resume it, or find it finished. `features` is called only if there is work to do."""
    require_descriptions(origin.data.classes, method.head_type, method.short_name)
    runs = Runs(workspace.runs_dir)
    name, plan = make_plan(origin, request, method, settings)
    run = runs.named(name)
    with claimed(run, plan) if hardware.is_first else nullcontext(False) as unfinished:
        if unfinished:
            _begin(run, plan, origin, method)
        if hardware.broadcast(unfinished):
            with memory_advice(_MEMORY_ADVICE):
                fitter = Fitter(
                    origin.data, features(), method.head_type, origin.word_vectors, Fits(run, origin.parent)
                )
                _complete(run, plan, fitter, settings, origin.imported)
        if hardware.is_first and request.becomes_current:
            runs.make_current(run)
    return hardware.broadcast(run)


def _begin(run: RunFolder, plan: Plan, origin: Origin, method: Method) -> None:
    backbone = origin.source.backbone_file() if plan.recipe.has_backbone else None
    run.begin(plan)
    if backbone:
        files.share(backbone, run.folder / BACKBONE)
    run.write_classes(origin.data.classes, origin.word_vectors)
    run.write_training_keys(origin.data.keys[origin.data.train], origin.data.labels[origin.data.train])
    run.write_sources(method.sources or {})


def _fallback(plan: Plan, parent: RunFolder | None) -> Decision:
    """The decision where validation chooses none."""
    if parent:
        return parent.record.decision.model_copy(update={"gamma_source": "parent"})
    published = presets.paper_settings(plan.method, plan.dataset) if plan.preset else {}
    return Decision(gamma=published["gamma"], gamma_source="preset") if "gamma" in published else Decision()


def _against_parent(found: Calibration, parent: RunFolder | None) -> tuple[Calibration, RunFolder | None]:
    """The calibration to go on with, and the parent if fine-tuning did not clearly better it."""
    if not (parent and found.folds and (tuning := found.settings.finetune)):
        return found, None
    comparison = found.comparison
    finding = f"{comparison or 'No class could be held out to judge fine-tuning'}."
    if not tuning.keep_better or (comparison and comparison.is_clear_gain):
        return found._replace(notes=(*found.notes, finding)), None
    note = f"{finding} Without a clear gain, this run keeps the weights and settings of {parent.name}."
    head = found.settings.head.parse(parent.record.settings, parent.plan.method)
    return found._replace(
        settings=found.settings.with_chosen(dict(head)),
        decision=parent.record.decision,
        lead=None,
        validation=parent.record.validation,
        folds=parent.record.folds,
        intervals=parent.record.validation_intervals,
        notes=(*found.notes, note),
    ), parent


def _complete(run: RunFolder, plan: Plan, fitter: Fitter, settings: RunSettings, imported: Imported | None) -> None:
    started, data, parent = time.monotonic(), fitter.data, fitter.fits.parent
    fitter.features.keep_on_device(data.train, fitter.head_type.reads_tokens)
    calibration, kept = _against_parent(calibrate(fitter, settings, _fallback(plan, parent)), parent)
    history = dict(calibration.history)
    if trained := imported.weights if imported else kept and read_fit(kept):
        model = fitter.fresh_model(final_split(data), calibration.settings)
        model.load_trained_state(trained)
    else:
        model, history[FINAL] = fitter.fit(FINAL, final_split(data), calibration.settings)
    if not fitter.hardware.is_first:
        return

    # Calibration fits are kept for `finetune` to continue, unless each would hold a copy of the backbone's blocks.
    for fit in map(calibration_fit, calibration.folds):
        if kept:
            inherit_fit(run, kept, fit)
        elif not plan.tuned_from:
            fitter.fits.keep_draft(fit)
    inherit_fit(run, kept, FINAL) if kept else write_fit(run, FINAL, model.trained_state())
    decision = calibration.decision_for(model, fitter)
    outcomes = _test(run, fitter, model.with_decision(**decision.model_dump()))
    if kept and kept.has(READER):
        files.share(kept.verified(READER), run.folder / READER)
    elif reader := fit_reader(data, fitter.features, plan.recipe):
        run.write_arrays(READER, **{name: tensor.numpy() for name, tensor in reader._asdict().items()})
    run.finish(
        Record(
            plan=plan,
            settings=calibration.settings.values(),
            **decision.model_dump(),
            validation=calibration.validation,
            validation_intervals=calibration.intervals,
            folds=calibration.folds,
            test=summarize(outcomes, data.classes.seen, decision.gamma),
            history={fit: epochs for fit, epochs in history.items() if epochs},
            notes=(*data.notes, *calibration.notes),
            parameters=sum(parameter.numel() for parameter in model.head.parameters()),
            multiply_adds=multiply_adds(model.head),
            seconds=time.monotonic() - started,
            precision=fitter.hardware.precision,
        )
    )


def _test(run: RunFolder, fitter: Fitter, model: Model) -> Outcomes:
    """Store what each test image gives."""
    data, count = fitter.data, len(fitter.data.test)
    if model.encoder:
        model.encoder.freeze()
        fitter.features.memo.clear()
    with run.writing_rows(EMBEDDINGS, count) as store_embeddings, run.writing_rows(POOLED, count) as store_pooled:

        def embeddings() -> Iterator[Tensor]:
            for features, embedding in fitter.embedded("Testing", model, data.test):
                store_embeddings(embedding.cpu().numpy())
                store_pooled(features.pooled[-1][:, 0].cpu().numpy())
                yield embedding

        outcomes = model.outcomes(embeddings(), data.labels[data.test])
    run.write_outcomes(outcomes, data.keys[data.test])
    return outcomes
