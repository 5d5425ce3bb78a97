"""predict: a run folder, and nothing else → the classes of any images."""

import os
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import closing
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from zsltool.config.workspace import Location, Workspace
from zsltool.data.classes import add_classes
from zsltool.data.encoding import readable
from zsltool.data.readings import other_names
from zsltool.data.record import ClassTable
from zsltool.errors import UsageError, ZslError
from zsltool.model.model import Model
from zsltool.model.reasons import Traits
from zsltool.stages.evaluate import require_finite_gamma
from zsltool.store.cache import Cache
from zsltool.store.models import load_model
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.embedding import Embedded, Input, as_inputs, embed_inputs
from zsltool.workflow.inputs import list_problems

ATTRIBUTES_NAMED = 3


class Classifier:
    """A trained run, ready for new images."""

    def __init__(self, run: RunFolder, model: Model, cache: Cache) -> None:
        self.run, self.model, self.cache = run, model, cache

    @property
    def classes(self) -> ClassTable:
        return self.model.classes

    @property
    def gamma(self) -> float:
        return self.model.decision.gamma

    @gamma.setter
    def gamma(self, value: float) -> None:
        self.model = self.model.with_decision(gamma=require_finite_gamma(value), gamma_source="given")

    @cached_property
    def traits(self) -> Traits | None:
        return Traits(self.classes, self.model.reader) if self.model.reader else None

    @property
    def why_no_traits(self) -> str | None:
        """What to tell the user, if this run can give no trait as a reason."""
        if self.traits:
            is_any = self.traits.is_reliable.any()
            return None if is_any else "No trait could be read from photographs of held-out classes, so none is given."
        recipe = self.run.plan.recipe
        if not readable(self.classes.encoding).any():
            cause = "its table has only text or vectors"
        elif not recipe.has_backbone:
            cause = "it was trained on given vectors"
        elif not recipe.has_tokens:
            cause = "its features have no token maps. Extract them without --storage pooled, and train again"
        elif self.run.format == 1:
            cause = "an earlier zsltool made it. Train it again for those"
        else:
            cause = "it has too few described classes with photographs"
        return f"This run names no traits, because {cause}."

    def add_classes(self, table: str | os.PathLike[str]) -> Self:
        """Also recognise the classes of this .csv or .xlsx table. The run folder is not changed."""
        self.model = self.model.with_classes(add_classes(self.classes, Path(table)))
        vars(self).pop("traits", None)
        return self

    def embeddings(self, images: Input | Iterable[Input]) -> Generator[Embedded, None, None]:
        """A batch at a time. Unreadable files raise one error, after all the others are done."""
        inputs, problems, count = as_inputs(images), list[str](), 0
        # A program that asks about one picture at a time would only litter the cache.
        is_single = isinstance(inputs, Sized) and len(inputs) == 1
        is_single = is_single and not any(isinstance(one, str | os.PathLike) and Path(one).is_dir() for one in inputs)
        for batch in embed_inputs(self.model, self.run, inputs, None if is_single else self.cache, problems):
            count += len(batch.names)
            yield batch
        if problems:
            raise list_problems(f"{len(problems)} of {count + len(problems)} images cannot be read.", sorted(problems))
        if not count:
            raise ZslError("There is no image in what was given. Give image files, or folders that hold some.")

    def predict(
        self,
        images: Input | Iterable[Input],
        top: int = 5,
        add_classes: Location = None,
        min_probability: float | None = None,
    ) -> list[dict[str, Any]]:
        """What `predict --json` prints, for files, folders, PIL images and arrays. `add_classes` is for this call."""
        classifier = copy(self).add_classes(add_classes) if add_classes else self
        return list(classifier.stream(images, top, min_probability))

    def stream(
        self, images: Input | Iterable[Input], top: int = 5, min_probability: float | None = None
    ) -> Generator[dict[str, Any], None, None]:
        """As `predict`, an image at a time. An answer less probable than `min_probability` is withheld."""
        if top < 1:
            raise UsageError(f"--top is at least 1, not {top}.")
        if min_probability is not None and not 0 <= min_probability <= 1:
            raise UsageError(f"--min-probability is between 0 and 1, not {min_probability}.")
        if min_probability and self.model.decision.temperature is None:
            raise UsageError(f"{self.run.name} has no calibrated probabilities. Train it again, with calibration.")
        with closing(self.embeddings(images)) as batches:
            for batch in batches:
                yield from self._items(batch, top, min_probability or 0)

    def _items(self, batch: Embedded, top: int, min_probability: float) -> Iterator[dict[str, Any]]:
        answers = self.model.answers(batch.embeddings)
        named = [column for column in self.classes.encoding if "names" in column]
        is_calibrated = self.model.decision.temperature is not None
        for image, (name, observed) in enumerate(zip(batch.names, batch.observed, strict=True)):
            is_none = bool(answers.is_none[image])
            rows = np.argsort(-answers.scores[image], kind="stable")[:top]
            predictions = [
                {
                    "class": self.classes.names[row],
                    "score": float(answers.scores[image, row]),
                    "probability": float(answers.probabilities[image, row]) if is_calibrated else None,
                    "seen": bool(self.classes.seen[row]),
                    "attributes": [] if is_none else self._reasons(row, observed),
                }
                | ({"other_names": others} if (others := other_names(named, self.classes.names[row])) else {})
                for row in rows
            ]
            is_unsure = not is_none and bool(answers.probabilities[image, rows[0]] < min_probability)
            answer = None if is_none or is_unsure else predictions[0]["class"]
            yield {"image": name, "answer": answer, "unsure": is_unsure, "predictions": predictions}

    def _reasons(self, row: int, observed: np.ndarray) -> list[str]:
        found = self.traits.reasons(observed, row, ATTRIBUTES_NAMED) if self.traits else []
        return [self.classes.attribute_names[attribute] for attribute in found]


def load(
    run: Location = None,
    *,
    add_classes: Location = None,
    gamma: float | None = None,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> Classifier:
    """A run, by its name or folder, as a classifier. Without `run`, the current one."""
    workspace = workspace or Workspace()
    found = Runs(workspace.runs_dir).find(run)
    classifier = Classifier(found, load_model(found, device, trust_code), Cache(workspace.cache_dir))
    if gamma is not None:
        classifier.gamma = gamma
    return classifier.add_classes(add_classes) if add_classes else classifier
