"""report: a run or an ablation → one HTML file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.images import open_image
from zsltool.data.record import ClassTable, ImageRef
from zsltool.data.sources import open_dataset
from zsltool.errors import UsageError, ZslError
from zsltool.metrics import Outcomes, class_accuracies
from zsltool.report import content
from zsltool.report.ablation import ablation_figure
from zsltool.report.drawing import FIGURE_SUFFIXES, save_figure
from zsltool.report.pages import ablation_page, report_page
from zsltool.stages.ablation_exports import ablation_content
from zsltool.stages.evaluate import Evaluation, evaluation, weak_classes_note
from zsltool.stages.explainer import Explainer
from zsltool.stages.predict import Classifier, load
from zsltool.stages.sweep import curve_content
from zsltool.stages.trait_reports import observed_traits, trait_uses
from zsltool.store.ablations import Ablations
from zsltool.store.cache import Cache
from zsltool.store.fits import read_test_embeddings
from zsltool.store.outputs import Outputs
from zsltool.store.run import POOLED, REPORT, RunFolder
from zsltool.uncertainty import class_intervals
from zsltool.workflow.inputs import run_source
from zsltool.workflow.neighbours import TrainingPhotographs

SAMPLE_IMAGES, CONFUSIONS, EXAMPLES, MAPPED_CLASSES, MAPPED_IMAGES = 3000, 12, 3, 10, 30


def write_report(
    run: Location = None,
    *,
    ablation: str | None = None,
    out: Location = None,
    dataset: Location = None,
    overwrite: bool = False,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> Path:
    """Write the report of a run, of an ablation, or of a run with an ablation. Returns its path."""
    workspace = workspace or Workspace()
    ablations = Ablations(workspace.runs_dir)
    if ablation is None and run is not None and str(run) in ablations.names():
        run, ablation = None, str(run)
    plotted = [ablation_content(ablations.read(ablation))] if ablation else []
    target = Path(out) if out else None
    if target and (target.is_dir() or not target.suffix):
        target /= REPORT
    outputs = Outputs("report", overwrite or target is None)
    outputs.check(*([target] if target else []))
    if ablation and run is None and target and target.suffix.lower() in FIGURE_SUFFIXES:
        with outputs.writing(target) as partial:
            save_figure(ablation_figure(plotted[0]), partial)
        return target
    if target and target.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out {target}: a report is an HTML file. End its name in .html.")
    if ablation and run is None:
        target, page = target or ablations.file(ablation).with_suffix(".html"), ablation_page(plotted[0])
    else:
        classifier = load(run, device=device, trust_code=trust_code, workspace=workspace)
        say(f"Reporting on {classifier.run.name}")
        target, page = (
            target or classifier.run.folder / REPORT,
            report_page(_content(classifier, plotted, dataset, workspace)),
        )
    with outputs.writing(target) as partial:
        partial.write_bytes(page.encode())
    return target


def _content(
    classifier: Classifier, ablations: list[content.Ablation], dataset: Location, workspace: Workspace
) -> content.Report:
    run, table = classifier.run, classifier.classes
    result = evaluation(run, workspace=workspace)
    outcomes, plan = result.outcomes, run.plan
    predictions = outcomes.predictions(result.gamma)
    accuracies, counts = class_accuracies(predictions, outcomes.labels, len(table.names))
    photos, missing = _test_images(run, dataset, workspace)
    training = TrainingPhotographs.of(run, dataset, workspace) if photos or classifier.traits else None
    random, explainer = np.random.default_rng(0), Explainer(classifier, training) if photos else None

    def explained(among: np.ndarray) -> list[content.Explanation]:
        """Images of different classes, unseen ones first."""
        images = random.permutation(np.flatnonzero(among))
        images = images[np.isin(images, list(photos))]
        images = random.permutation(images[np.unique(outcomes.labels[images], return_index=True)[1]])
        images = images[np.argsort(table.seen[outcomes.labels[images]], kind="stable")][:EXAMPLES]
        return [explainer(photos[i], truth=table.names[outcomes.labels[i]]) for i in images.tolist() if explainer]

    return content.Report(
        title=run.title,
        subtitle=f"{plan.method.rpartition(':')[2]} on {plan.dataset}, with {plan.recipe.backbone}",
        headline=_headline(result, missing),
        curve=curve_content(result.curve, result.gamma) if result.curve else None,
        history=run.record.history,
        classes=[
            content.ClassResult(name, bool(seen), int(count), float(accuracy) if count else None)
            for name, seen, count, accuracy in zip(table.names, table.seen, counts, accuracies, strict=True)
        ],
        confusions=_confusions(outcomes.labels, predictions, table, photos),
        traits=trait_uses(classifier, training),
        traits_note=classifier.why_no_traits,
        attributes=observed_traits(classifier, outcomes.labels, photos),
        embeddings=_embeddings(classifier, outcomes, random) if len(predictions) else None,
        successes=explained(predictions == outcomes.labels),
        failures=explained(predictions != outcomes.labels),
        ablations=ablations,
        facts=_facts(run, counts),
        command="\n".join(plan.commands),
    )


def _headline(result: Evaluation, more_notes: list[str]) -> content.Headline:
    figures = result.result(sweep_gamma=True)
    notes = [*content.reliability_notes(figures), *weak_classes_note(result.weak_classes), *result.notes]
    notes += [*more_notes, f"The backbone's pretraining: {figures['pretraining']}."]
    if result.gamma_source != "validation":
        notes.append(f"γ was not chosen on this run's validation classes (source: {result.gamma_source}).")
    if best := figures.get("test_tuned_epoch"):
        notes.append(f"Test-tuned best epoch: {best['epoch']}, with H {best['harmonic']:.1f}. It selected no weights.")

    def scores(values: Mapping[str, Any] | None, **more: Any) -> content.Scores | None:
        return content.Scores(**values, **more) if values else None

    tuned = figures["test_tuned"]
    at_best = class_intervals([(result.outcomes, result.seen)], tuned["gamma"]) if tuned else {}
    return content.Headline(
        honest=scores(result.test, gamma=result.gamma, intervals=result.intervals)
        if len(result.outcomes.labels)
        else None,
        validation=scores(figures["validation"], gamma=result.gamma, intervals=figures["validation_intervals"] or {}),
        test_tuned=scores(tuned, intervals={key: ends for key, ends in at_best.items() if key in tuned}),
        paper=scores(figures["paper"]),
        notes=notes,
    )


def _test_images(run: RunFolder, dataset: Location, workspace: Workspace) -> tuple[dict[int, ImageRef], list[str]]:
    """Some test images that are still as the run saw them, by their row; and a note if there are none."""
    if not run.plan.recipe.has_backbone:
        return {}, ["The run was trained on given vectors, so there are no photographs to show or explain."]
    wanted = run.outcomes()[1]
    try:
        data = open_dataset(run_source(run, dataset, workspace))
    except ZslError:
        return {}, ["The photographs are left out, because the data was not found: give --dataset or --data-root."]
    keys = Cache(workspace.cache_dir).keys(data)[0]
    order = keys.argsort()
    places = order[np.searchsorted(keys, wanted, sorter=order).clip(max=len(keys) - 1)]
    rows = np.random.default_rng(0).permutation(np.flatnonzero(keys[places] == wanted))[: 10 * SAMPLE_IMAGES]
    return {row: data.images[places[row]] for row in rows.tolist()}, []


def _confusions(
    labels: np.ndarray, predictions: np.ndarray, table: ClassTable, photos: Mapping[int, ImageRef]
) -> list[content.Confusion]:
    codes = labels * len(table.names) + predictions
    pairs, counts = np.unique(codes[labels != predictions], return_counts=True)
    confusions = []
    for at in np.argsort(-counts, kind="stable")[:CONFUSIONS]:
        true, predicted = divmod(int(pairs[at]), len(table.names))
        shown = [photos[row] for row in np.flatnonzero(codes == pairs[at]).tolist() if row in photos][:4]
        examples = [open_image(image) for image in shown]
        for example in examples:
            example.thumbnail((600, 600))
        confusions.append(content.Confusion(table.names[true], table.names[predicted], int(counts[at]), examples))
    return confusions


def _scores(classifier: Classifier, rows: np.ndarray) -> np.ndarray:
    return classifier.model.scores(read_test_embeddings(classifier.run, rows))


def _embeddings(classifier: Classifier, outcomes: Outcomes, random: np.random.Generator) -> content.Embeddings:
    table, labels = classifier.classes, outcomes.labels
    present = random.permutation(np.unique(labels))
    classes = [c for seen in (True, False) for c in present[table.seen[present] == seen][:MAPPED_CLASSES]]
    rows = np.concatenate([np.flatnonzero(labels == c)[:MAPPED_IMAGES] for c in classes])
    after, before = _scores(classifier, rows), classifier.run.rows(POOLED, rows).astype(np.float32)
    names = [table.names[label] for label in labels[rows]]
    return content.Embeddings(before, after - after.mean(1, keepdims=True), names, table.seen[labels[rows]])


def _facts(run: RunFolder, counts: np.ndarray) -> dict[str, dict[str, object]]:
    record, plan, table = run.record, run.plan, run.classes
    return {
        "Data": {
            "Data set": plan.dataset,
            "Seen classes": int(table.seen.sum()),
            "Unseen classes": int((~table.seen).sum()),
            "Attributes": len(table.attribute_names),
            "Test images, seen": int(counts[table.seen].sum()),
            "Test images, unseen": int(counts[~table.seen].sum()),
            "Validation folds": len(record.folds),
        },
        "Model": {
            "Method": plan.method,
            "Stage": plan.stage + (f", from {plan.parent}" if plan.parent else ""),
            "Features": str(plan.recipe),
            "Pretraining": plan.recipe.pretraining,
            "Head's parameters": f"{record.parameters:,}",
            "Head's multiply-adds": f"{record.multiply_adds / 1e9:.3g} G an image",
            "zsltool": plan.version,
        },
        "Settings": dict(record.settings),
    }
