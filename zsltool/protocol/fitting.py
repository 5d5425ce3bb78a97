"""One fit of a model: from its first weights, through any gradient steps, to its closed form."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.presets import POOLED_METHOD
from zsltool.config.settings import RunSettings
from zsltool.console import progress
from zsltool.data.problems import short_list
from zsltool.data.record import ClassTable, Dataset
from zsltool.errors import ZslError
from zsltool.features.sets import FeatureSet
from zsltool.heads.base import Examples, Head
from zsltool.metrics import Curve, Outcomes
from zsltool.model.model import Model, add_prefix
from zsltool.protocol.splits import Split
from zsltool.store.fits import Fits
from zsltool.store.records import FINAL, History
from zsltool.training.loop import train
from zsltool.training.means import MeansObjective
from zsltool.training.step import Objective

SEARCH_IMAGES, SEARCH_SCORES = 5000, 2**23
"""The most held-out images, and scores, on which candidate settings are compared."""
HEAD_STEPS = 50
"""A trained head follows its tuned backbone for one epoch, or for this many steps if that is fewer."""


def require_descriptions(classes: ClassTable, head_type: type[Head], method: str) -> None:
    """A head that is given nothing but attributes could never name a class that has none."""
    blank = [classes.names[row] for row in np.flatnonzero(~classes.attributes.any(1))]
    if blank and head_type.represent is Head.represent:
        raise ZslError(
            f"{method} knows a class only by its description, and these have none: {short_list(blank)}. "
            f"Describe them, or use the default method or {POOLED_METHOD}, which learn a class from its photographs."
        )


def _described(split: Split) -> tuple[np.ndarray, np.ndarray]:
    """The training images and labels of the classes that have a description: no loss can learn from the others."""
    kept = split.classes.attributes[split.classes.seen].any(1)[split.train_labels]
    return (split.train[kept], split.train_labels[kept]) if kept.any() else (split.train, split.train_labels)


def _briefly(settings: RunSettings, images: int) -> RunSettings:
    assert settings.training
    steps = min(math.ceil(images / settings.training.batch_size), HEAD_STEPS)
    return replace(settings, training=settings.training.model_copy(update={"epochs": 1, "steps_per_epoch": steps}))


@dataclass
class Fitter:
    """Fits heads of one type to one data set's features."""

    data: Dataset
    features: FeatureSet
    head_type: type[Head]
    word_vectors: np.ndarray | None = None
    fits: Fits = field(default_factory=Fits)
    """Where fits start from and are kept. By default they start fresh, and nothing is kept."""

    def __post_init__(self) -> None:
        self.hardware, encoder = self.features.hardware, self.features.encoder
        state = encoder.tuned_state() if encoder else {}
        self._pretrained = {name: tensor.to("cpu", copy=True) for name, tensor in state.items()}

    def fresh_model(self, split: Split, settings: RunSettings) -> Model:
        """An untrained head on the pretrained backbone."""
        encoder, taps = self.features.encoder, self.features.taps
        if encoder and self._pretrained:
            encoder.load_tuned_state(self._pretrained)
            self.features.memo.clear()
        if training := settings.training:
            parts = training.accumulate * self.hardware.processes
            self.features.training_part = math.ceil(training.batch_size / parts)
        torch.manual_seed(settings.protocol.seed)
        return Model(self.head_type, settings.head, taps, split.classes, self.word_vectors, self.hardware, encoder)

    def examples(self, split: Split) -> Examples:
        def one_pass(tokens: bool = False) -> Iterator[tuple[Features, Tensor]]:
            labels, start = self.hardware.to_device(torch.from_numpy(split.train_labels)), 0
            with progress("Fitting", len(labels)) as advance:
                for features in self.features.features(split.train, tokens):
                    count = len(features.pooled[0])
                    yield features, labels[start : start + count]
                    start += count
                    advance(count)

        return one_pass

    def embedded(self, title: str, model: Model, images: np.ndarray) -> Iterator[tuple[Features, Tensor]]:
        """The images' features and embeddings, a batch at a time."""
        with progress(title, len(images)) as advance:
            for features in self.features.features(images, model.head.reads_tokens):
                yield features, (embedding := model.embed(features))
                advance(len(embedding))

    @torch.no_grad()
    def search(self, splits: Sequence[Split], settings: RunSettings) -> dict[str, Any]:
        """The head's candidate settings with the best mean H over these folds."""
        totals: dict[tuple[tuple[str, Any], ...], float] = defaultdict(float)
        for split in splits:
            seen, model = split.classes.seen, self.fresh_model(split, settings)
            count = min(SEARCH_IMAGES, SEARCH_SCORES // len(seen))
            images, labels = split.held_out[:count], split.held_out_labels[:count]
            held_out = cache(lambda images=images: Features.join(list(self.features.features(images, False))))
            for chosen, scores in model.head.search(self.examples(split), held_out, model.class_vectors):
                outcomes = Outcomes.of(scores.cpu().numpy(), labels, seen)
                totals[tuple(chosen.items())] += Curve.of(outcomes, seen).best().harmonic
        return dict(max(totals, key=totals.__getitem__, default=()))

    @property
    def untuned(self) -> "Fitter":
        """Gives what this one does before a fit's first step, and from the cache where it can."""
        return self if self.features.pretrained is None else replace(self, features=self.features.pretrained)

    def _starting_model(self, name: str, split: Split, settings: RunSettings) -> Model:
        model = self.fresh_model(split, settings)
        if (start := self.fits.start(name)) is not None:
            model.load_trained_state(start, whole=False)
        else:
            with torch.no_grad():
                model.head.prepare(self.examples(split), model.class_vectors)
        return model

    def parents_model(self, name: str, split: Split, settings: RunSettings) -> Model:
        """The parent's fit of this name, with its closed form solved again."""
        self._solve(model := self._starting_model(name, split, settings), split)
        return model

    def fit(self, name: str, split: Split, settings: RunSettings) -> tuple[Model, History]:
        """Under torchrun, only the first process's model has its closed form."""
        model, tuning = self._starting_model(name, split, settings), settings.finetune
        history: History = []
        by_means = bool(tuning and tuning.unfreeze and tuning.backbone_loss == "means")
        if tuning and tuning.unfreeze and tuning.frozen_first and not model.head.is_closed_form():
            history += self._train(f"{name}-frozen", model, split, settings, backbone=False)
        if by_means:
            history += self._tune_to_means(f"{name}-backbone", model, split, settings)
        if model.head.is_closed_form():
            self._solve(model, split)
            return model, history
        if by_means and self.fits.parent:
            settings = _briefly(settings, len(split.train))
        return model, history + self._train(name, model, split, settings, backbone=not by_means)

    def _tune_to_means(self, name: str, model: Model, split: Split, settings: RunSettings) -> History:
        """Train the backbone without the head, unless an interrupted command has."""
        encoder, tuning = model.encoder, settings.finetune
        assert encoder and tuning
        if draft := self.fits.draft(name, self.hardware):
            encoder.load_tuned_state(draft[0])
            self.features.memo.clear()
            return draft[1]
        objective = MeansObjective(model, self.features, self.untuned.examples(split), split.train, tuning)
        encoder.backbone.unfreeze(tuning.unfrozen(self.features.taps[-1].block))
        after_epoch = partial(self._tracked, name, model, split, settings)
        history = train(objective, split.train, split.train_labels, settings, self.fits.checkpoint(name), after_epoch)
        if self.hardware.is_first:
            self.fits.save_draft(name, encoder.tuned_state(), history)
        return history

    def _solve(self, model: Model, split: Split) -> None:
        if self.hardware.is_first:
            model.solve(self.examples(split))

    def _train(self, name: str, model: Model, split: Split, settings: RunSettings, backbone: bool) -> History:
        """Take the gradient steps, unless an interrupted command has; then solve the closed form."""
        if draft := self.fits.draft(name, self.hardware):
            model.load_trained_state(draft[0], whole=False)
            self.features.memo.clear()
            self._solve(model, split)
            return draft[1]
        if model.encoder and settings.finetune:
            unfrozen = settings.finetune.unfrozen(self.features.taps[-1].block)
            model.encoder.backbone.unfreeze(unfrozen if backbone else range(0))

        objective, after_epoch = Objective(model, self.features), partial(self._tracked, name, model, split, settings)
        history = train(objective, *_described(split), settings, self.fits.checkpoint(name), after_epoch)

        # A draft is the state before `fit`, without the buffers that `fit` computes: those are large.
        before = {key: tensor.clone() for key, tensor in add_prefix("head", model.head.state_dict()).items()}
        self._solve(model, split)
        if self.hardware.is_first:
            buffers = add_prefix("head", dict(model.head.named_buffers()))
            solved = {key for key in buffers.keys() & before.keys() if not torch.equal(buffers[key], before[key])}
            state = model.trained_state() | before
            self.fits.save_draft(name, {key: state[key] for key in state if key not in solved}, history)
        return history

    def _tracked(self, name: str, model: Model, split: Split, settings: RunSettings) -> dict[str, float]:
        """What the papers track after each epoch, if it is asked for. It selects nothing here."""
        if not (
            settings.training and settings.training.track_test and name.startswith(FINAL) and self.hardware.is_first
        ):
            return {}
        unsolved = {key: value.clone() for key, value in model.head.state_dict().items()}
        self._solve(model, split)
        embeddings = (embedding for _, embedding in self.embedded("Testing", model, self.data.test))
        outcomes = model.outcomes(embeddings, self.data.labels[self.data.test])
        model.head.load_state_dict(unsolved)
        return {"test-tuned H": Curve.of(outcomes, model.classes.seen).best().harmonic}
