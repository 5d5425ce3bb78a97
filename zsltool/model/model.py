"""The one object that training makes, and that every later command uses."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.config.settings import Settings
from zsltool.data.record import ClassTable
from zsltool.errors import ZslError
from zsltool.features.encoder import Encoder
from zsltool.heads.base import Classes, Examples, Head, Known, Task
from zsltool.heads.cost import blank_features
from zsltool.heads.prototype import Prototype
from zsltool.metrics import Outcomes
from zsltool.model.decision import Answers, Decision
from zsltool.model.memory import RECALL_COSINE, Memory
from zsltool.model.reader import Patches, Reader
from zsltool.runtime import onednn
from zsltool.runtime.hardware import Hardware

SCORES_AT_ONCE = 2**21


def add_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {f"{prefix}.{name}": tensor for name, tensor in tensors.items()}


def strip_prefix(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """The inverse of `add_prefix`."""
    start = f"{prefix}."
    return {name.removeprefix(start): tensor for name, tensor in tensors.items() if name.startswith(start)}


class Model(nn.Module):
    """Photograph → `encoder` → features → `embed` → embedding → `answers`.

    A model that is given features has no encoder. This is the only place where a head is built.
    """

    def __init__(
        self,
        head_type: type[Head],
        settings: Settings,
        taps: Sequence[Tap],
        classes: ClassTable,
        word_vectors: np.ndarray | None,
        hardware: Hardware,
        encoder: Encoder | None = None,
    ) -> None:
        super().__init__()
        words = None if word_vectors is None else torch.tensor(word_vectors)
        task = Task(tuple(taps), len(classes.attribute_names), classes.groups, int(classes.seen.sum()), words)
        self.head = head_type(settings, task).to(hardware.device).eval()
        if hardware.precision == "float32":
            onednn.use_for_linear_layers(self.head)
        self.encoder, self.hardware, self.decision = encoder, hardware, Decision()
        self.memory: Memory | None = None
        self.reader: Reader | None = None
        self._set_classes(classes)

    def _set_classes(self, classes: ClassTable) -> None:
        self.classes = classes
        self.attributes = F.normalize(torch.tensor(classes.attributes, device=self.hardware.device), dim=1)
        self._rows: Tensor | None = None

    def _copy(self) -> Self:
        """Another model on the same weights."""
        other = copy(self)
        other._modules = dict(self._modules)
        return other

    def with_classes(self, classes: ClassTable) -> Self:
        other = self._copy()
        other._set_classes(classes)
        return other

    def with_decision(self, **changes: Any) -> Self:
        other = self._copy()
        other.decision = self.decision.model_copy(update=changes)
        return other

    def with_memory(self, memory: Memory | None) -> Self:
        other = self._copy()
        other.memory, other._rows = memory.to(self.hardware.device) if memory else None, None
        return other

    def with_scoring(self, scoring: Mapping[str, Any]) -> Self:
        """With one of the head's `scorings`."""
        other = self._copy()
        other.head = copy(self.head)
        other.head.settings = self.head.settings.model_copy(update=scoring)
        other._rows = None
        return other

    @property
    def class_vectors(self) -> Classes:
        """The classes as a head is given them in training."""
        seen = torch.from_numpy(self.classes.seen)
        return Classes(self.attributes[seen], self.attributes[~seen])

    @property
    def known(self) -> Known:
        added = self.memory.for_classes(len(self.attributes)) if self.memory else None
        return Known(self.attributes, torch.from_numpy(self.classes.seen), added)

    @property
    def rows(self) -> Tensor:
        """What the head's `score` is given for each class."""
        if self._rows is None:
            with torch.no_grad():
                self._rows = self.head.eval().represent(self.known)
        return self._rows

    @property
    def closed_form(self) -> Prototype | None:
        """The head, or its `prototype`. Its embedding and its rows are the last columns of the head's."""
        return next((h for h in (self.head, getattr(self.head, "prototype", None)) if isinstance(h, Prototype)), None)

    @torch.no_grad()
    def solve(self, examples: Examples) -> None:
        """Compute whatever of the head has a closed form."""
        self.head.eval().fit(examples, self.class_vectors)
        self._rows = None

    @property
    def embedding_size(self) -> int:
        return self.embed(blank_features(self.head.task.taps, 2, self.hardware.device)).shape[1]

    def trained_state(self) -> dict[str, Tensor]:
        backbone = self.encoder.tuned_state() if self.encoder else {}
        return add_prefix("head", self.head.state_dict()) | add_prefix("backbone", backbone)

    def load_trained_state(self, tensors: Mapping[str, Tensor], whole: bool = True) -> None:
        """Unless it is `whole`, it may lack the buffers that the head's `fit` computes."""
        self.head.load_state_dict(strip_prefix("head", tensors), strict=whole)
        self._rows = None
        if self.encoder and self.encoder.tuned:
            self.encoder.load_tuned_state(strip_prefix("backbone", tensors))

    @torch.no_grad()
    def embed(self, features: Features) -> Tensor:
        """Heads without gradient steps work in float32 throughout."""
        features = features._replace(tokens=[tokens.to(self.hardware.dtype) for tokens in features.tokens])
        if self.head.is_closed_form():
            return self.head.eval().embed(features)
        with self.hardware.autocast():
            return self.head.eval().embed(features).float()

    def patches(self, features: Features, pixels: Tensor) -> Patches:
        """What the reader is given of photographs with these features and pixels."""
        return Patches.of(features, pixels.numpy(), self.head.task.taps[-1].grid)

    def score_tensor(self, embedding: Tensor, among: np.ndarray | None = None) -> Tensor:
        """`scores`, in torch alone."""
        chosen = slice(None) if among is None else torch.from_numpy(among)
        scores = self.head.score(embedding, self.rows[chosen]).float()
        if reliefs := self.decision.reliefs:
            scores = scores + scores.new_tensor([reliefs.get(row, 0) for row in range(len(self.rows))])[chosen]
        if not (self.memory and self.closed_form and len(self.memory.labels)):
            return scores
        classes = torch.arange(len(self.rows), device=scores.device)[chosen]
        return self.memory.recalled(embedding[:, -self.closed_form.size :], scores, classes, self.decision.gamma)

    @torch.no_grad()
    def scores(self, embedding: Tensor, among: np.ndarray | None = None) -> np.ndarray:
        """(B, C), before γ. `among` flags the candidates, if not all classes are."""
        scores = self.score_tensor(embedding.to(self.hardware.device), among).cpu().numpy()
        if not np.isfinite(scores).all():
            raise ZslError("The head's scores are not finite. If it was trained, try again with a lower --set lr=….")
        return scores

    def answers(self, embedding: Tensor, scores: np.ndarray | None = None) -> Answers:
        """`scores` spares computing them again."""
        scores = self.scores(embedding) if scores is None else scores
        familiarity = self.familiarity(embedding.to(self.hardware.device), torch.from_numpy(scores.argmax(1)))
        return self.decision.answers(
            scores, self.classes.seen, None if familiarity is None else familiarity.cpu().numpy()
        )

    def familiarity(self, embedding: Tensor, best: Tensor) -> Tensor | None:
        """How much each image looks like its `best` class or an example, if the head has a closed form to say so."""
        if (closed_form := self.closed_form) is None:
            return None
        embedding = embedding[:, -closed_form.size :]
        found = closed_form.familiarity(embedding, self.rows[best, -closed_form.size - 1 :])
        if self.memory and len(self.memory.labels):
            # Only near copies count, or one example in a landscape would make every landscape familiar.
            cosines, places = self.memory.nearest(embedding)
            recalled = closed_form.familiarity(embedding, F.pad(self.memory.examples[places], (0, 1)))  # No handicap.
            found = torch.where(cosines > RECALL_COSINE, found.maximum(recalled), found)
        return found

    def recalls(self, embedding: Tensor, row: int) -> bool:
        """Whether this one image is nearly a copy of an example that was labelled with this class."""
        if not (self.memory and self.closed_form and len(self.memory.labels)):
            return False
        cosine, place = self.memory.nearest(embedding[:, -self.closed_form.size :])
        return bool(cosine > RECALL_COSINE and self.memory.labels[place] == row)

    def in_chunks(self, embeddings: Iterable[Tensor]) -> Iterator[Tensor]:
        """As many rows at a time as are best scored together: `score` has work of its own for each class."""
        rows = max(SCORES_AT_ONCE // max(len(self.attributes), 1024), 512)
        waiting: list[Tensor] = []
        for embedding in embeddings:
            waiting.append(embedding)
            if sum(map(len, waiting)) >= rows:
                yield from torch.cat(waiting).split(rows)
                waiting = []
        if waiting:
            yield torch.cat(waiting)

    def outcomes(self, embeddings: Iterable[Tensor], labels: np.ndarray) -> Outcomes:
        """What `eval` needs to know of labelled images, with only a chunk of their scores in memory."""
        seen, start = self.classes.seen, 0
        parts = [Outcomes.of(np.zeros((0, len(seen)), np.float32), labels[:0], seen)]
        for chunk in self.in_chunks(embeddings):
            truth, start = labels[start : start + len(chunk)], start + len(chunk)
            answers = self.answers(chunk, scores := self.scores(chunk))
            found = Outcomes.of(scores, truth, seen, None if seen.all() else self.scores(chunk, ~seen))
            parts.append(found._replace(probability=answers.probabilities.max(1), familiarity=answers.familiarity))
        return Outcomes.join(parts)
