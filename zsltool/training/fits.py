"""The fits of one run: each from its first weights to a file, and its outcomes on any images."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.console import progress, say
from zsltool.data.record import ClassTable, Dataset
from zsltool.heads.base import Classes, Examples, Head, Task
from zsltool.metrics import Curve, Outcomes
from zsltool.store.run import CHECKPOINT, FINAL, History, RunFolder
from zsltool.store.weights import read_tensors, write_tensors
from zsltool.training.loop import Checkpoint, train
from zsltool.training.scoring import class_vectors, outcomes_of
from zsltool.training.sources import Source
from zsltool.training.splits import Split
from zsltool.training.step import Model

SEARCH_IMAGES, SEARCH_SCORES = 5000, 2**23
"""The most held-out images, and scores, on which candidate settings are compared."""


def make_task(taps: Sequence[Tap], table: ClassTable, seen_classes: int, words: np.ndarray | None) -> Task:
    vectors = None if words is None else torch.tensor(words)
    return Task(tuple(taps), len(table.attribute_names), table.groups, seen_classes, vectors)


@dataclass
class Fitter:
    run: RunFolder
    data: Dataset
    head_type: type[Head]
    settings: Any
    source: Source
    words: np.ndarray | None
    parent: RunFolder | None = None
    """Each fit continues from the parent's fit of the same name."""
    unfrozen: range = range(0)
    tuned: range = range(0)
    """The unfrozen blocks, and any that the parent trained."""
    pretrained: dict[str, Tensor] = field(init=False)

    def __post_init__(self) -> None:
        self.hardware, backbone = self.source.hardware, self.source.backbone
        state = backbone.state_of(self.tuned) if backbone else {}
        self.pretrained = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def adopt(self, chosen: dict[str, Any]) -> None:
        """Use these values, which validation chose, in every later fit."""
        self.settings = self.settings.model_copy(update=chosen)
        if chosen:
            say(f"Chosen on validation classes: {', '.join(f'{key}={value}' for key, value in chosen.items())}")

    def model(self, split: Split) -> Model:
        """A fresh head on the pretrained backbone."""
        if self.pretrained:
            self.source.load_backbone(self.pretrained)
        torch.manual_seed(self.settings.seed)
        task = make_task(self.source.taps, self.data.classes, split.seen_count, self.words)
        return Model(self.source, self.head_type(self.settings, task).to(self.hardware.device), self.tuned)

    def _classes(self, split: Split) -> Classes:
        vectors = class_vectors(self.data.classes.attributes[split.classes], self.hardware)
        return Classes(vectors[: split.seen_count], vectors[split.seen_count :])

    def _examples(self, split: Split) -> Examples:
        def examples(tokens: bool = False) -> Iterator[tuple[Features, Tensor]]:
            labels, start = self.hardware.to_device(torch.from_numpy(split.train_labels)), 0
            with progress("Fitting", len(labels)) as advance:
                for features in self.source.features(split.train, tokens):
                    count = len(features.pooled[0])
                    yield features, labels[start : start + count]
                    start += count
                    advance(count)

        return examples

    @torch.no_grad()
    def search(self, splits: Sequence[Split]) -> dict[str, Any]:
        """The head's candidate settings with the best mean H over these folds."""
        totals: dict[tuple[tuple[str, Any], ...], float] = defaultdict(float)
        for split in splits:
            count = min(SEARCH_IMAGES, SEARCH_SCORES // len(split.classes))
            images, labels = split.held_out[:count], split.held_out_labels[:count]
            held_out = cache(lambda images=images: Features.join(list(self.source.features(images, False))))
            task = make_task(self.source.taps, self.data.classes, split.seen_count, self.words)
            head = self.head_type(self.settings, task).to(self.hardware.device).eval()
            for chosen, scores in head.search(self._examples(split), held_out, self._classes(split)):
                outcomes = Outcomes.of(scores.cpu().numpy(), labels, split.seen)
                totals[tuple(chosen.items())] += Curve.of(outcomes, split.seen).best().harmonic
        return dict(max(totals, key=totals.__getitem__, default=()))

    def fit(self, name: str, split: Split) -> tuple[Model, History]:
        """Leaves the weights in the run's draft file. Under torchrun only the first process's are complete."""
        model = self.model(split)

        def work() -> History:
            if self.parent:
                model.load_trained_state(read_tensors(self.parent.weights_file(name), self.parent.remedy)[0])
            else:
                with torch.no_grad():
                    model.head.prepare(self._examples(split), self._classes(split))
            history: History = []
            if not self.head_type.is_closed_form():
                if self.settings.frozen_first and self.unfrozen:
                    frozen = f"{name}-frozen"
                    history += self._once(frozen, model, lambda: self._train(frozen, model, split, range(0)))
                history += self._train(name, model, split, self.unfrozen)
            if self.hardware.is_first:
                self._solve(model, split)
            return history

        return model, self._once(name, model, work)

    def _once(self, name: str, model: Model, work: Callable[[], History]) -> History:
        """Do `work` on the model, unless an interrupted command has done it."""
        path = self.run.draft_file(name)
        if self.hardware.broadcast(path.is_file()):
            tensors, history = read_tensors(path, "Delete it, and this fit starts again.")
            model.load_trained_state(tensors)
            return history
        history = work()
        if self.hardware.is_first:
            write_tensors(path, model.trained_state(), history)
        return history

    @torch.no_grad()
    def _solve(self, model: Model, split: Split) -> None:
        model.head.eval().fit(self._examples(split), self._classes(split))

    def _train(self, name: str, model: Model, split: Split, blocks: range) -> History:
        def after_epoch() -> dict[str, float]:
            if not (self.settings.track_test and name.startswith(FINAL) and self.hardware.is_first):
                return {}
            self._solve(model, split)
            best = Curve.of(self.test_outcomes(model), self.data.classes.seen).best()
            model.eval()
            return {"test-tuned H": best.harmonic}

        if self.source.backbone:
            self.source.backbone.unfreeze(blocks)
        checkpoint = Checkpoint(self.run.folder / CHECKPOINT, name)
        return train(model, split, self._classes(split), self.settings, checkpoint, after_epoch)

    def held_out_outcomes(self, model: Model, split: Split) -> list[Outcomes]:
        """One for each of the head's `scorings`."""
        images, labels, scorings = split.held_out, split.held_out_labels, model.head.scorings()
        return self._outcomes("Validating", model, images, labels, self._classes(split).all, split.seen, scorings)

    def test_outcomes(self, model: Model, each: Callable[[Features, Tensor], None] | None = None) -> Outcomes:
        table, images = self.data.classes, self.data.test
        attributes = class_vectors(table.attributes, self.hardware)
        return self._outcomes("Testing", model, images, self.data.labels[images], attributes, table.seen, [{}], each)[0]

    def _outcomes(
        self,
        title: str,
        model: Model,
        images: np.ndarray,
        labels: np.ndarray,
        attributes: Tensor,
        seen: np.ndarray,
        scorings: list[dict[str, Any]],
        each: Callable[[Features, Tensor], None] | None = None,
    ) -> list[Outcomes]:
        with progress(title, len(images)) as advance:

            def shown(features: Features, embedding: Tensor) -> None:
                advance(len(embedding))
                if each:
                    each(features, embedding)

            batches = self.source.features(images, model.head.reads_tokens)
            return outcomes_of(model.head, batches, labels, attributes, seen, self.hardware, shown, scorings)
