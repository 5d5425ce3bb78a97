"""eval: a run, or any method's scores → U, S, H, ZSL accuracy, AUSUC and the curve. It needs no torch."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.presets import PUBLISHED
from zsltool.config.workspace import Location, Workspace
from zsltool.data.scores import read_labels, read_scores
from zsltool.errors import UsageError
from zsltool.metrics import Curve, Outcomes, summarize
from zsltool.store.run import FINAL, RunFolder, Runs


@dataclass(frozen=True)
class Evaluation:
    title: str
    outcomes: Outcomes
    seen: np.ndarray
    gamma: float
    gamma_source: str
    run: RunFolder | None = None

    @cached_property
    def test(self) -> dict[str, float | None]:
        return summarize(self.outcomes, self.seen, self.gamma)

    @cached_property
    def curve(self) -> Curve | None:
        """None without test images of both kinds."""
        return None if self.test["harmonic"] is None else Curve.of(self.outcomes, self.seen)

    @property
    def is_estimate(self) -> bool:
        """Whether validation classes must stand in for test images that there are none of."""
        run = self.run
        return bool(run and run.record.validation and self.curve is None and self.gamma == run.record.gamma)

    @property
    def notes(self) -> list[str]:
        notes = list(self.run.record.notes) if self.run else []
        if self.curve is None:
            notes.append("The test images do not include both seen and unseen classes, so there is no test H or curve.")
        if self.is_estimate:
            notes.append("The figures are estimates from validation classes, on which γ was also chosen.")
        return notes

    def result(self, sweep_gamma: bool = False) -> dict[str, Any]:
        """What `eval --json` prints."""
        record = self.run.record if self.run else None
        result: dict[str, Any] = dict(record.validation or {} if record and self.is_estimate else self.test)
        result |= {"gamma": self.gamma, "gamma_source": self.gamma_source}
        result["measured_on"] = "validation" if self.is_estimate else "test"
        if sweep_gamma:
            result["test_tuned"] = self.curve.best()._asdict() if self.curve else None
        if self.run and record:
            plan = record.plan
            result |= {"run": self.run.name, "method": plan.method, "dataset": plan.dataset}
            result |= {"backbone": plan.recipe.backbone, "pretraining": plan.recipe.pretraining}
            result |= {"official_split": plan.official, "validation": record.validation}
            result["paper"] = PUBLISHED.get((plan.method, plan.dataset)) if plan.official else None
            epochs = enumerate(record.history.get(FINAL, ()), 1)
            tracked = [{"epoch": n, "harmonic": e["test-tuned H"]} for n, e in epochs if "test-tuned H" in e]
            if tracked and self.curve:
                result["test_tuned_epoch"] = max(tracked, key=lambda epoch: epoch["harmonic"])
        return result | {"notes": self.notes}


def _outcomes_of_file(path: Path) -> tuple[Outcomes, np.ndarray]:
    labels, seen = read_labels(path)
    parts, start = [], 0
    for scores in read_scores(path, len(labels), len(seen)):
        parts.append(Outcomes.of(scores, labels[start : start + len(scores)], seen))
        start += len(scores)
    return Outcomes.join(parts), seen


def evaluation(
    run: Location = None, *, gamma: float | None = None, scores: Location = None, workspace: Workspace | None = None
) -> Evaluation:
    """A run's or a file's outcomes, with the curve."""
    if gamma is not None and not math.isfinite(gamma):
        raise UsageError(f"--gamma must be a finite number, not {gamma}.")
    if scores is None:
        found = Runs((workspace or Workspace()).runs_dir).find(run)
        own = found.record.gamma, found.record.gamma_source
        chosen = own if gamma is None else (gamma, "given")
        return Evaluation(found.name, found.outcomes()[0], found.classes.seen, *chosen, found)
    if run is not None:
        raise UsageError("Give --run or --scores, not both.")
    chosen = (0.0, "uncalibrated") if gamma is None else (gamma, "given")
    return Evaluation(Path(scores).name, *_outcomes_of_file(Path(scores)), *chosen)


def evaluate(
    run: Location = None,
    *,
    sweep_gamma: bool = False,
    gamma: float | None = None,
    scores: Location = None,
    workspace: Workspace | None = None,
) -> dict[str, Any]:
    """The figures of `eval --json`, for a run or a .npz of scores."""
    return evaluation(run, gamma=gamma, scores=scores, workspace=workspace).result(sweep_gamma)
