"""What the generative methods share: their input, their classifier, and how it takes more classes."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Classes, Examples, Head, Known, Task
from zsltool.heads.generative.softmax import fit_softmax, logits
from zsltool.heads.layers import Stored
from zsltool.heads.statistics import PooledVector, Vectors, VectorSettings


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


class Fitted(NamedTuple):
    """The classifier, and what it takes to train it again for other unseen classes."""

    encoded: Tensor
    """Photographs of the seen classes, in float16."""
    labels: Tensor
    unseen: Tensor
    """The attributes of the unseen classes that `rows` was trained for."""
    rows: Tensor
    """Each class's weights and bias, the seen classes first."""


class Generative(Head):
    """A subclass gives `losses`, `embed` and `generate`. The classifier works in the space of the embedding."""

    reads_tokens = False
    seed: Tensor

    def __init__(self, settings: GenerativeSettings, task: Task) -> None:
        super().__init__(settings, task)
        self.vector = MinMaxVector(task.taps, settings.vectors)
        # The classifier is trained again when a run resumes or gains classes, and must then draw the same noise.
        self.seed = nn.Buffer(torch.randint(2**31, ()))
        self.fitted = Stored(Fitted(torch.zeros(0).half(), torch.zeros(0).long(), torch.zeros(0), torch.zeros(0)))

    def generate(self, attributes: Tensor, count: int, random: torch.Generator) -> Tensor:
        """`count` examples of one class, from its attributes (A,)."""
        raise NotImplementedError

    def encode(self, features: Features) -> Tensor:
        """What is kept of a training photograph."""
        return self.embed(features)

    def seen_points(self, encoded: Tensor, labels: Tensor, random: torch.Generator) -> tuple[Tensor, Tensor]:
        """The classifier's examples of the seen classes, and their labels."""
        return encoded, labels

    def prepare(self, examples: Examples, classes: Classes) -> None:
        self.vector.fit(examples)

    def fit(self, examples: Examples, classes: Classes) -> None:
        encoded, labels = self.first_photographs(examples)
        self.fitted = Stored(Fitted(encoded, labels, classes.unseen, self.classifier(encoded, labels, classes.unseen)))

    def represent(self, known: Known) -> Tensor:
        """With other unseen classes, the classifier is trained as if the table had always held those."""
        fitted, unseen = self.fitted, known.attributes[~known.seen]
        is_same = unseen.shape == fitted.unseen.shape and unseen.allclose(fitted.unseen, atol=1e-6)
        rows = fitted.rows if is_same else self.classifier(fitted.encoded, fitted.labels, unseen)
        seen_first = (~known.seen).argsort(stable=True)
        return rows[seen_first.argsort()]

    def score(self, embedding: Tensor, attributes: Tensor) -> Tensor:
        return logits(embedding, attributes)

    def first_photographs(self, examples: Examples) -> tuple[Tensor, Tensor]:
        """At most `seen_examples` encoded images of each class, and their labels."""
        counts, kept, kept_labels = self.seed.new_zeros(self.task.seen_classes), [], []
        for features, labels in examples():
            place_in_class = counts[labels] + (labels[:, None] == labels).tril(-1).sum(1)
            keep = place_in_class < self.settings.seen_examples
            kept.append(self.encode(features)[keep].half())
            kept_labels.append(labels[keep])
            counts += labels.bincount(minlength=len(counts))
        return torch.cat(kept), torch.cat(kept_labels)

    def classifier(self, encoded: Tensor, labels: Tensor, unseen: Tensor) -> Tensor:
        """Train the rows of the seen classes and of `unseen`. One without a description gets no examples."""
        settings, seen_classes = self.settings, self.task.seen_classes
        random = torch.Generator().manual_seed(int(self.seed))  # On the CPU, so that every device draws the same.
        real, labels = self.seen_points(encoded.float(), labels, random)
        described = unseen.any(1).nonzero()[:, 0]
        points = torch.cat([real, *(self.generate(row, settings.unseen_examples, random) for row in unseen[described])])
        labels = torch.cat([labels, seen_classes + described.repeat_interleave(settings.unseen_examples)])
        classes = seen_classes + len(unseen)
        return fit_softmax(points, labels, classes, settings.classifier_epochs, settings.classifier_lr, random)
