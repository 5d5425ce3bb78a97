"""eval: a run, or any method's scores → U, S, H, ZSL accuracy, AUSUC and the curve. It needs no torch."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.presets import PUBLISHED
from zsltool.config.workspace import Location, Workspace
from zsltool.data.problems import short_list
from zsltool.data.scores import read_labels, read_scores
from zsltool.errors import UsageError
from zsltool.metrics import Curve, Outcomes, class_accuracies, harmonic_mean, summarize
from zsltool.store.records import FINAL, Record
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.uncertainty import FEW_CLASSES, Intervals, acceptable, calibration_error, class_intervals

WEAK_ACCURACY = 10
"""A class that is named no more often than this, in percent, is pointed out."""


@dataclass(frozen=True)
class Evaluation:
    title: str
    outcomes: Outcomes
    seen: np.ndarray
    gamma: float
    gamma_source: str
    run: RunFolder | None = None
    other_data: Sequence[str] | None = None
    """Notes on the photographs, if they are not the run's own test images."""

    @cached_property
    def test(self) -> dict[str, float | None]:
        return summarize(self.outcomes, self.seen, self.gamma)

    @cached_property
    def intervals(self) -> Intervals:
        return class_intervals([(self.outcomes, self.seen)], self.gamma)

    @cached_property
    def curve(self) -> Curve | None:
        """None without test images of both kinds."""
        return None if self.test["harmonic"] is None else Curve.of(self.outcomes, self.seen)

    @property
    def _record(self) -> Record | None:
        """The run's, where its γ is in use."""
        return self.run.record if self.run and self.gamma == self.run.record.gamma else None

    @cached_property
    def estimates(self) -> dict[str, float]:
        """Figures that the test images cannot give, from the validation classes. H uses what was measured."""
        validation = self._record.validation if self._record and self.other_data is None else None
        found = {key: value for key, value in (validation or {}).items() if self.test[key] is None}
        if found:
            unseen, seen = ((self.test | found)[key] for key in ("unseen", "seen"))
            found["harmonic"] = float(harmonic_mean(np.array(unseen), np.array(seen)))
        return found

    @cached_property
    def weak_classes(self) -> list[dict[str, Any]]:
        """Those that are hardly ever named, the worst first, each with the class that it is most taken for."""
        labels, predictions = self.outcomes.labels, self.outcomes.predictions(self.gamma)
        accuracies, counts = class_accuracies(predictions, labels, len(self.seen))
        names = self.run.classes.names if self.run else [f"class {row}" for row in range(len(self.seen))]
        pairs, times = np.unique((labels * len(names) + predictions)[labels != predictions], return_counts=True)
        taken_for = dict(divmod(pair, len(names)) for pair in pairs[times.argsort(kind="stable")].tolist())
        return [
            {
                "class": names[row],
                "accuracy": float(accuracies[row]),
                "images": int(counts[row]),
                "taken_for": names[taken_for[row]],
            }
            for row in np.lexsort((-counts, accuracies)).tolist()
            if counts[row] and accuracies[row] <= WEAK_ACCURACY
        ]

    @cached_property
    def reliability(self) -> dict[str, float | None]:
        """How good the probabilities are, and how often a test image was called none of the classes."""
        found = dict.fromkeys(("calibration_error", "accepted_at_95", "probability_at_95", "answered_none"))
        outcomes, record = self.outcomes, self._record
        if not (record and record.temperature and len(outcomes.labels)):
            return found
        right = outcomes.predictions(self.gamma) == outcomes.labels
        none = None if record.threshold is None else 100 * float(np.mean(outcomes.familiarity < record.threshold))
        values = calibration_error(outcomes.probability, right), *acceptable(outcomes.probability, right), none
        return dict(zip(found, values, strict=True))

    @property
    def notes(self) -> list[str]:
        notes = [*(self.run.record.notes if self.run else ()), *(self.other_data or ())]
        if self.curve is None:
            notes.append("The test images do not include both seen and unseen classes, so there is no test H or curve.")
        if self.estimates:
            notes.append("What they cannot measure is estimated from validation classes, on which γ was also chosen.")
        unseen = len(np.unique(self.outcomes.labels[~self.seen[self.outcomes.labels]]))
        if 0 < unseen < FEW_CLASSES:
            notes.append(f"Too few unseen classes were tested ({unseen}) to trust U and H for any others.")
        elif "unseen" in self.estimates and min(self.seen.sum() * 3 // 5, (~self.seen).sum()) < FEW_CLASSES:
            notes.append("There are too few classes to trust the estimates: U may lie anywhere in its interval.")
        return notes

    def result(self, sweep_gamma: bool = False) -> dict[str, Any]:
        """What `eval --json` prints."""
        result: dict[str, Any] = self.test | self.estimates | {"gamma": self.gamma, "gamma_source": self.gamma_source}
        result |= {"measured_on": "validation" if self.estimates else "test", "estimated": list(self.estimates)}
        result |= {"intervals": self._intervals_with_estimates(), **self.reliability, "weak_classes": self.weak_classes}
        if sweep_gamma:
            result["test_tuned"] = self.curve.best()._asdict() if self.curve else None
        if self.run:
            record, plan = self.run.record, self.run.plan
            official = plan.official and self.other_data is None
            result |= {"run": self.run.name, "method": plan.method, "dataset": plan.dataset}
            result |= {"backbone": plan.recipe.backbone, "pretraining": plan.recipe.pretraining}
            result["transductive"] = plan.transductive or any("Transductive" in note for note in self.other_data or ())
            result |= {"official_split": official, "validation": record.validation}
            result["validation_intervals"] = record.model_dump(mode="json")["validation_intervals"]
            result["paper"] = PUBLISHED.get((plan.method, plan.dataset)) if official else None
            epochs = enumerate(record.history.get(FINAL, ()), 1)
            tracked = [{"epoch": n, "harmonic": e["test-tuned H"]} for n, e in epochs if "test-tuned H" in e]
            if tracked and self.curve and self.other_data is None:
                result["test_tuned_epoch"] = max(tracked, key=lambda epoch: epoch["harmonic"])
        return result | {"notes": self.notes}

    def _intervals_with_estimates(self) -> dict[str, list[float]]:
        validation = (self._record and self._record.validation_intervals) or {}
        found = {key: list(ends) for key, ends in validation.items() if key in self.estimates}
        found |= {key: list(ends) for key, ends in self.intervals.items()}
        if "harmonic" in found.keys() & self.estimates.keys():
            found["harmonic"] = harmonic_mean(np.array(found["unseen"]), np.array(found["seen"])).tolist()
        return found


def weak_classes_note(weak: Sequence[dict[str, Any]]) -> list[str]:
    names = [f"{each['class']} (taken for {each['taken_for']})" for each in weak]
    return [f"These classes are hardly ever named: {short_list(names, 8)}."] if names else []


def require_finite_gamma(gamma: float) -> float:
    if not math.isfinite(gamma):
        raise UsageError(f"--gamma must be a finite number, not {gamma}.")
    return gamma


def _outcomes_of_file(path: Path) -> tuple[Outcomes, np.ndarray]:
    labels, seen = read_labels(path)
    parts, start = [], 0
    for scores in read_scores(path, len(labels), len(seen)):
        parts.append(Outcomes.of(scores, labels[start : start + len(scores)], seen))
        start += len(scores)
    return Outcomes.join(parts), seen


def evaluation(
    run: Location = None,
    *,
    gamma: float | None = None,
    scores: Location = None,
    dataset: Location = None,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> Evaluation:
    """The outcomes of a run, on its own test images or those of `dataset`, or of a file of scores."""
    workspace = workspace or Workspace()
    given = None if gamma is None else (require_finite_gamma(gamma), "given")
    if scores is not None:
        if run is not None or dataset is not None:
            raise UsageError("Give --scores alone, without --run or --dataset.")
        return Evaluation(Path(scores).name, *_outcomes_of_file(Path(scores)), *(given or (0.0, "uncalibrated")))
    found = Runs(workspace.runs_dir).find(run)
    chosen = given or (found.record.gamma, found.record.gamma_source)
    if dataset is None:
        return Evaluation(found.title, found.outcomes()[0], found.classes.seen, *chosen, found)
    from zsltool.stages.predict import load
    from zsltool.stages.testing import outcomes_on

    classifier = load(found, device=device, trust_code=trust_code, workspace=workspace)
    outcomes, notes = outcomes_on(classifier, dataset, workspace)
    return Evaluation(f"{found.title} on {Path(dataset).name}", outcomes, found.classes.seen, *chosen, found, notes)


def evaluate(
    run: Location = None,
    *,
    sweep_gamma: bool = False,
    gamma: float | None = None,
    scores: Location = None,
    dataset: Location = None,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> dict[str, Any]:
    """The figures of `eval --json`: for a run, for a run on other labelled photographs, or for a .npz of scores."""
    options: dict[str, Any] = {"gamma": gamma, "scores": scores, "dataset": dataset, "device": device}
    return evaluation(run, **options, trust_code=trust_code, workspace=workspace).result(sweep_gamma)
