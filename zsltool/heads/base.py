"""The one interface of all methods.

Shapes: B images, A attributes, C candidate classes, E the embedding's size.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import torch
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.config.settings import Settings


@dataclass(frozen=True)
class Task:
    """The sizes that a head is built for."""

    taps: tuple[Tap, ...]
    attributes: int
    groups: int
    seen_classes: int
    word_vectors: Tensor | None = None
    """One row an attribute, if the user gave any."""


class Classes(NamedTuple):
    """L2-normalised attribute vectors. Training labels are rows of `seen`."""

    seen: Tensor
    unseen: Tensor

    @property
    def all(self) -> Tensor:
        return torch.cat(self)

    @property
    def known(self) -> "Known":
        return Known(self.all, torch.arange(len(self.all)) < len(self.seen))


class Photographs(NamedTuple):
    """Each class's photographs, on the CPU, as the closed form needs them."""

    counts: Tensor
    sums: Tensor
    """Of their embeddings, (C, D)."""


class Known(NamedTuple):
    """All that is known of the candidate classes."""

    attributes: Tensor
    """L2-normalised, (C, A). A row of zeros is a class without a description."""
    seen: Tensor
    """On the CPU, flags the classes that the head was trained on. They are in the order of `Classes.seen`."""
    added: Photographs | None = None
    """What `update` has added since."""


class Examples(Protocol):
    def __call__(self, tokens: bool = False) -> Iterator[tuple[Features, Tensor]]:
        """One pass over the training images and their labels. Without `tokens` it may be far cheaper."""


class WeightedMean(NamedTuple):
    """The loss `Σ weights · values / Σ weights`, whose sums run over all parts of a split batch."""

    values: Tensor
    weights: Tensor


class AttentionMaps(NamedTuple):
    """Where one part of a head looked in one image: `maps` is (A, height, width)."""

    caption: str
    maps: Tensor


Losses = dict[str, Tensor | WeightedMean]
HeldOut = Callable[[], Features]
"""Gives the validation images' pooled vectors."""
Candidates = Iterator[tuple[dict[str, Any], Tensor]]


def total(losses: Losses) -> Tensor:
    """The sum of the terms of one whole batch."""
    terms = (
        (term.values * term.weights).sum() / term.weights.sum().clamp_min(1e-12)
        if isinstance(term, WeightedMean)
        else term
        for term in losses.values()
    )
    return torch.stack(list(terms)).sum()


class Head(nn.Module):
    """Subclass this, with `embed`, `score`, and `losses` or `fit` or both."""

    Settings: ClassVar[type[Settings]] = Settings
    """The head's own settings, which it finds in `self.settings`."""
    reads_tokens: ClassVar[bool] = True
    """False if pooled vectors are enough."""
    training_defaults: ClassVar[Mapping[str, Any]] = {}
    """Where the optimiser's settings for this head differ from those in `TrainingSettings`."""
    finetune_defaults: ClassVar[Mapping[str, Any]] = {"epochs": 1, "lr": 1e-4}
    """What changes in the settings when a trained head is fine-tuned by its own losses."""
    has_weighted_mean: ClassVar[bool] = False
    """Whether `losses` may hold a WeightedMean."""

    def __init__(self, settings: Any, task: Task) -> None:
        super().__init__()
        self.settings, self.task = settings, task

    @classmethod
    def is_closed_form(cls) -> bool:
        return cls.losses is Head.losses

    @classmethod
    def blocks_read(cls, offered: tuple[int, ...], settings: Any) -> tuple[int, ...]:
        """Which of the cached blocks the head wants, when the `blocks` setting does not say."""
        return offered

    def embed(self, features: Features) -> Tensor:
        """The expensive half, which knows nothing of the candidate classes: → (B, E)."""
        raise NotImplementedError

    def represent(self, known: Known) -> Tensor:
        """A row for each candidate class, which `score` is then given in place of its attributes."""
        return known.attributes

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        """The cheap half: (B, E) and the candidates' L2-normalised attributes (C, A) → (B, C)."""
        raise NotImplementedError

    def losses(self, features: Features, labels: Tensor, classes: Classes) -> Losses:
        """Named terms, each a mean over the batch and already weighted. Training minimises their sum."""
        raise NotImplementedError

    def before_step(self, step: int, steps: int) -> None:
        """For losses that follow a schedule. `step` counts from 0, and a resumed fit starts at a later one."""

    def rate_factor(self, parameter: str) -> float:
        """The learning rate of the parameter with this name, as a multiple of `lr`."""
        return 1

    def prepare(self, examples: Examples, classes: Classes) -> None:
        """Set up a fresh head from the training data, before any gradient step."""

    def fit(self, examples: Examples, classes: Classes) -> None:
        """Whatever has a closed form, computed afresh. It runs after the gradient steps, if there are any."""

    def search(self, examples: Examples, held_out: HeldOut, classes: Classes) -> Candidates:
        """Candidates for the settings left open, each with its scores of `held_out` against `classes.all`.

        The candidate with the best mean H over the validation folds is used.
        """
        return iter(())

    def scorings(self) -> list[dict[str, Any]]:
        """Candidates for open settings that only `score` reads. They are compared on the trained calibration fits.

        The first is kept unless another is clearly better.
        """
        return [{}]

    def views(self, features: Features, attributes: Tensor) -> list[AttentionMaps]:
        """Attention maps for a batch of one image, given the candidate classes."""
        return []
