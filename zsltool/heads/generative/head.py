"""What the generative methods share: their input, their classifier, and how it takes more classes."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Classes, Examples, Head, Known, Task
from zsltool.heads.generative.softmax import fit_softmax, logits
from zsltool.heads.statistics import PooledVector, Vectors, VectorSettings

MOST_RIVALS = 20_000
"""The most generated examples of the classifier's own classes, against which added classes are trained."""
SAME_DESCRIPTION = 1e-5


class GenerativeSettings(VectorSettings):
    seen_examples: PositiveInt = 200
    """The most photographs of each seen class that the classifier is trained on."""
    unseen_examples: PositiveInt = 400
    """How many examples of each unseen class are generated for the classifier."""
    classifier_epochs: PositiveInt = 25
    """The classifier's passes over those examples, in batches of 256."""
    classifier_lr: PositiveFloat = 1e-3
    """The classifier's learning rate."""


class MinMaxVector(PooledVector):
    """The pooled vectors, with each value scaled to run from 0 to 1 over the training images."""

    least: Tensor
    span: Tensor

    def __init__(self, taps: Sequence[Tap], vectors: Vectors) -> None:
        super().__init__(taps, vectors)
        self.least, self.span = nn.Buffer(torch.zeros(self.size)), nn.Buffer(torch.ones(self.size))

    def forward(self, features: Features) -> Tensor:
        return (self._joined(features) - self.least) / self.span

    def mean(self) -> Tensor:
        return (self.centre - self.least) / self.span

    def fit(self, examples: Examples) -> None:
        self.fit_centre(examples)
        extremes = torch.cat([torch.stack(self._joined(features).aminmax(dim=0)) for features, _ in examples()])
        least, most = extremes.float().aminmax(dim=0)
        self.least, self.span = least, torch.where(most > least, most - least, 1)


class Generative(Head):
    """A subclass gives `losses`, `embed`, `real_points` and `generate`. Points lie in the space of the embedding."""

    reads_tokens = False
    seed: Tensor

    def __init__(self, settings: GenerativeSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector = MinMaxVector(task.taps, settings.vectors)
        # The classifier is trained again when a run resumes or gains classes, and must then draw the same noise.
        self.seed = nn.Buffer(torch.randint(2**31, ()))
        self.classifier = torch.zeros(0, 0)
        """For the seen classes and then the unseen: attributes, weights and bias, (C, A + E + 1)."""

    def real_points(self, examples: Examples, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """The classifier's examples of the seen classes, with their labels."""
        raise NotImplementedError

    def generate(self, attributes: Tensor, count: int, random: torch.Generator) -> Tensor:
        """`count` examples of one class, from its attributes (A,)."""
        raise NotImplementedError

    def get_extra_state(self) -> Tensor:
        """The classifier cannot be a buffer, since a head is built without knowing how many unseen classes it has."""
        return self.classifier

    def set_extra_state(self, state: Any) -> None:
        self.classifier = state

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.vector.fit(examples)

    def fit(self, examples: Examples, classes: Classes) -> None:
        random = self.fresh_random()
        real, labels = self.real_points(examples, random)
        made, made_labels = self._generated(classes.unseen, self.settings.unseen_examples, random)
        points, labels = torch.cat([real, *made]), torch.cat([labels, made_labels + len(classes.seen)])
        self.classifier = torch.cat([classes.all, self.fit_softmax(points, labels, len(classes.all), random)], 1)

    def represent(self, known: Known) -> Tensor:
        """The classifier's rows. An unseen class finds its own by its attributes."""
        attributes, size = known.attributes, self.task.attributes
        fitted, rows = self.classifier.to(attributes.device).tensor_split([size], 1)
        first_unseen = self.task.seen_classes
        places = torch.full((len(attributes),), -1, device=attributes.device)
        if len(fitted) > first_unseen:
            distances = torch.cdist(attributes, fitted[first_unseen:], compute_mode="donot_use_mm_for_euclid_dist")
            distance, nearest = distances.min(1)
            places = torch.where(distance < SAME_DESCRIPTION, first_unseen + nearest, places)
        places[known.seen] = torch.arange(first_unseen, device=places.device)
        found = rows[places]
        if (is_added := places < 0).any():
            found[is_added] = self._added_rows(attributes[is_added], fitted, rows)
        return found

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return logits(embedding, attributes)

    def fresh_random(self) -> torch.Generator:
        """It is on the CPU, so that every device draws the same."""
        return torch.Generator().manual_seed(int(self.seed))

    def fit_softmax(
        self, points: Tensor, labels: Tensor, classes: int, random: torch.Generator, rival: Tensor | None = None
    ) -> Tensor:
        epochs, rate = self.settings.classifier_epochs, self.settings.classifier_lr
        return fit_softmax(points, labels, classes, epochs, rate, random, rival)

    def first_photographs(self, examples: Examples, encode: Callable[[Features], Tensor]) -> tuple[Tensor, Tensor]:
        """At most `seen_examples` encoded images of each class, and their labels."""
        counts, kept, kept_labels = self.seed.new_zeros(self.task.seen_classes), [], []
        for features, labels in examples():
            place_in_class = counts[labels] + (labels[:, None] == labels).tril(-1).sum(1)
            keep = place_in_class < self.settings.seen_examples
            kept.append(encode(features)[keep])
            kept_labels.append(labels[keep])
            counts += labels.bincount(minlength=len(counts))
        return torch.cat(kept), torch.cat(kept_labels)

    def _generated(self, attributes: Tensor, count: int, random: torch.Generator) -> tuple[list[Tensor], Tensor]:
        """Examples of each class that has a description, and their labels."""
        described = attributes.any(1).nonzero()[:, 0]
        return [self.generate(row, count, random) for row in attributes[described]], described.repeat_interleave(count)

    def _added_rows(self, added: Tensor, fitted: Tensor, rows: Tensor) -> Tensor:
        """Train rows for more classes while the classifier's own stay as they are.

        The photographs are gone by now, so its own classes are generated too. Together they are one rival class.
        """
        random, count = self.fresh_random(), self.settings.unseen_examples
        fewer = min(count, math.ceil(MOST_RIVALS / len(fitted)))
        made, labels = self._generated(added, count, random)
        others, other_labels = self._generated(fitted, fewer, random)
        points, labels = torch.cat([*made, *others]), torch.cat([labels, torch.full_like(other_labels, len(added))])
        # The logarithm makes up for the rival's having fewer examples than its share.
        rival = torch.cat([logits(part, rows).logsumexp(1) for part in (*made, *others)]) + math.log(fewer / count)
        return self.fit_softmax(points, labels, len(added), random, rival)
