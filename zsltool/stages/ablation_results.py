"""An ablation's figures: means over seeds and data sets, their intervals, and a test against the best row."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.ablations import Row
from zsltool.heads.registry import METHODS
from zsltool.metrics import Curve, class_accuracies
from zsltool.report.content import METRICS
from zsltool.stages.evaluate import Evaluation, evaluation
from zsltool.store.run import RunFolder
from zsltool.uncertainty import Draws, class_draws, intervals_of, paired_p

FIGURES = (*METRICS, "test_tuned_harmonic", "validation_harmonic")
COSTS = ("parameters", "multiply_adds", "seconds")
CURVE_POINTS = 200
BENCHMARK_TITLES = {"cub": "CUB", "sun": "SUN", "awa2": "AwA2", "apy": "aPY", "imagenet": "ImageNet"}


@dataclass(frozen=True)
class ClassAccuracies:
    """Means over seeds, for the classes that have test images."""

    test: int
    """Equal for two rows that were tested on the same images and classes."""
    accuracies: np.ndarray
    seen: np.ndarray


@dataclass
class Measured:
    """One row on one data set, or over all of them."""

    summary: dict[str, Any]
    samples: dict[str, list[float]]
    """Each figure, for each seed."""
    draws: Draws
    classes: list[ClassAccuracies]
    """One for each data set. Empty where there is no test H."""
    runs: Sequence[RunFolder] = ()
    curve: dict[str, list[float]] = field(default_factory=dict)


def dataset_headings(datasets: Sequence[str], runs: Sequence[RunFolder]) -> dict[str, str]:
    """A benchmark's title or a folder's name. Folders of one name get their whole paths."""
    unofficial = {run.plan.source.dataset for run in runs if not run.plan.official}
    titles = {key: f"{title} (unofficial)" if key in unofficial else title for key, title in BENCHMARK_TITLES.items()}
    names = [titles.get(dataset) or Path(dataset).name for dataset in datasets]
    return {dataset: name if names.count(name) == 1 else dataset for dataset, name in zip(datasets, names, strict=True)}


def _spreads(samples: dict[str, list[float]]) -> dict[str, float | None]:
    found: dict[str, float | None] = {}
    for key, values in samples.items():
        found[key] = statistics.fmean(values) if values else None
        found[f"{key}_deviation"] = statistics.stdev(values) if len(values) > 1 else None
    return found


def _mean_draws(draws: Sequence[Draws]) -> Draws:
    shared = [key for key in METRICS if draws and all(key in each for each in draws)]
    return {key: np.mean([each[key] for each in draws], 0) for key in shared}


def _listed_intervals(draws: Draws) -> dict[str, list[float]]:
    return {key: list(ends) for key, ends in intervals_of(draws).items()}


def _class_accuracies(tested: Sequence[Evaluation]) -> list[ClassAccuracies]:
    tests = {hash((each.run.outcomes()[1].tobytes(), each.seen.tobytes())) for each in tested if each.run}
    if len(tests) != 1 or tested[0].curve is None:
        return []
    seen = tested[0].seen
    found = [class_accuracies(e.outcomes.predictions(e.gamma), e.outcomes.labels, len(seen)) for e in tested]
    present = found[0][1] > 0
    return [ClassAccuracies(tests.pop(), np.mean([each for each, _ in found], 0)[present], seen[present])]


def _mean_curve(curves: Sequence[Curve]) -> dict[str, list[float]]:
    """Seeds' scores have no common γ, so their curves are averaged at equal ratios of U to S."""
    angles, found = np.linspace(0, np.pi / 2, CURVE_POINTS), {}
    for key in ("unseen", "seen"):
        values = [np.interp(angles, np.arctan2(curve.unseen, curve.seen), getattr(curve, key)) for curve in curves]
        found[key] = np.mean(values, 0).round(2).tolist()
    return found


def _facts(run: RunFolder, result: dict[str, Any]) -> dict[str, Any]:
    plan, recipe = run.plan, run.plan.recipe
    return {key: result[key] for key in ("method", "backbone", "pretraining", "gamma_source", "measured_on")} | {
        "image_size": recipe.pixels.size if recipe.has_backbone else None,
        "finetuned": plan.tuned_from is not None,
        "closed_form": plan.method in METHODS and METHODS[plan.method].is_closed_form(),
    }


def measure(row: Row, dataset: str, runs: Sequence[RunFolder], errors: Sequence[str], seed: int) -> Measured:
    """Means and sample deviations over the seeds that finished. `seed` fixes how the classes are redrawn."""
    tested = list(map(evaluation, runs))
    results = [each.result(sweep_gamma=True) for each in tested]
    for result in results:
        result |= {f"{key}_harmonic": result[key] and result[key]["harmonic"] for key in ("test_tuned", "validation")}
    samples = {key: [result[key] for result in results if result[key] is not None] for key in FIGURES}
    draws = _mean_draws([class_draws([(each.outcomes, each.seen)], each.gamma, seed=seed) for each in tested])
    estimated = {
        key: np.mean([result["intervals"][key] for result in results], 0).tolist()
        for key in METRICS
        if results and all(key in result["estimated"] and key in result["intervals"] for result in results)
    }
    summary: dict[str, Any] = {"name": row.name, "title": row.title or row.name, "dataset": dataset}
    summary["settings"] = dict(row.settings)
    summary |= {"seeds": len(runs), **_spreads(samples), "intervals": _listed_intervals(draws) | estimated}
    summary |= _facts(runs[0], results[0]) if runs else {}
    summary |= {
        "transductive": any(result.get("transductive") for result in results),
        "parameters": runs[0].record.parameters if runs else None,
        "multiply_adds": runs[0].record.multiply_adds if runs else None,
        "seconds": statistics.fmean(run.record.seconds for run in runs) if runs else None,
        "paper": dict(row.paper) if all(run.plan.official for run in runs) and runs else {},
        "setting": row.setting,
        "value": row.value,
        "runs": [run.name for run in runs],
        "notes": list(results[0]["notes"]) if results else [],
        "errors": list(dict.fromkeys(errors)),
    }
    curves = [each.curve for each in tested if each.curve]
    return Measured(summary, samples, draws, _class_accuracies(tested), runs, _mean_curve(curves) if curves else {})


def _over_datasets(parts: Sequence[Measured], datasets: int) -> Measured:
    """A row's mean, if it has every data set. The deviation is that of each seed's mean."""
    complete = len(parts) == datasets and all(part.runs for part in parts)
    samples: dict[str, list[float]] = {key: [] for key in FIGURES}
    for key in FIGURES:
        values = [part.samples[key] for part in parts]
        if complete and all(values):
            same_seeds = len(set(map(len, values))) == 1
            samples[key] = np.mean(values if same_seeds else [[np.mean(each)] for each in values], 0).tolist()
    draws = _mean_draws([part.draws for part in parts]) if complete else {}
    summaries = [part.summary for part in parts]
    summary = {key: summaries[0][key] for key in ("name", "title", "settings", "setting", "value")}
    summary |= {**_spreads(samples), "intervals": _listed_intervals(draws), "paper": {}}
    summary |= {key: statistics.fmean(each[key] for each in summaries) if complete else None for key in COSTS}
    summary["transductive"] = any(each["transductive"] for each in summaries)
    summary["errors"] = [error for each in summaries for error in each["errors"]]
    classes = [each for part in parts for each in part.classes]
    return Measured(summary, samples, draws, classes if len(classes) == datasets else [])


def _test_against_best(rivals: Sequence[Measured]) -> None:
    """Transductive rows have seen the test images, so the best row is another if there is one."""
    scored = [each for each in rivals if each.summary["harmonic"] is not None]
    best = max(scored, key=lambda each: (not each.summary["transductive"], each.summary["harmonic"]), default=None)
    for each in rivals:
        each.summary |= {"best": each is best, "p": None}
        if best and each is not best and each.classes:
            theirs = {classes.test: classes.accuracies for classes in best.classes}
            if all(own.test in theirs for own in each.classes):
                each.summary["p"] = paired_p([(own.accuracies, theirs[own.test], own.seen) for own in each.classes])
            elif theirs:
                each.summary.setdefault("notes", []).append("The test images are not those of the best row.")


def _grouped(measured: Sequence[Measured], key: str) -> list[list[Measured]]:
    groups: dict[str, list[Measured]] = {}
    for each in measured:
        groups.setdefault(each.summary[key], []).append(each)
    return list(groups.values())


def summarize(measured: Sequence[Measured]) -> dict[str, Any]:
    """The `rows`, their `means` if there are several data sets, and the `curves`, as plain JSON."""
    datasets = _grouped(measured, "dataset")
    means = [_over_datasets(parts, len(datasets)) for parts in _grouped(measured, "name")] if datasets[1:] else []
    for rivals in (*datasets, means):
        _test_against_best(rivals)
    return {
        "rows": [each.summary for each in measured],
        "means": [each.summary for each in means],
        "curves": [{key: m.summary[key] for key in ("name", "dataset")} | m.curve for m in measured if m.curve],
    }
