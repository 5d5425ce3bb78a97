"""A head at work on many images, with only a chunk of their scores in memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.errors import ZslError
from zsltool.heads.base import Head
from zsltool.metrics import Outcomes
from zsltool.runtime.hardware import Hardware

SCORES_AT_ONCE = 2**21


def class_vectors(attributes: np.ndarray, hardware: Hardware) -> Tensor:
    """`a_c`: one L2-normalised row a class."""
    return F.normalize(torch.tensor(attributes, device=hardware.device), dim=1)


@torch.no_grad()
def embed(head: Head, features: Features, hardware: Hardware) -> Tensor:
    """Heads without gradient steps work in float32 throughout."""
    if head.is_closed_form():
        return head.eval().embed(features)
    with hardware.autocast():
        return head.eval().embed(features).float()


@torch.no_grad()
def score(head: Head, embedding: Tensor, attributes: Tensor) -> np.ndarray:
    scores = head.score(embedding, attributes).float().cpu().numpy()
    if not np.isfinite(scores).all():
        raise ZslError("The head's scores are not finite. If it was trained, try again with a lower --set lr=….")
    return scores


def _regrouped(embeddings: Iterable[Tensor], rows: int) -> Iterator[Tensor]:
    """`score` has work of its own for each class, which few large calls spread over more images."""
    waiting: list[Tensor] = []
    for embedding in embeddings:
        waiting.append(embedding)
        if sum(map(len, waiting)) >= rows:
            yield torch.cat(waiting)
            waiting = []
    if waiting:
        yield torch.cat(waiting)


def outcomes_of(
    head: Head,
    batches: Iterable[Features],
    labels: np.ndarray,
    attributes: Tensor,
    seen: np.ndarray,
    hardware: Hardware,
    each: Callable[[Features, Tensor], None],
    scorings: Sequence[dict[str, Any]],
) -> list[Outcomes]:
    """The outcomes under each of `scorings`, which are changes to the head's settings.

    `labels` are rows of `attributes` and `seen`. `each` is shown every batch and its embedding.
    """

    def embeddings() -> Iterator[Tensor]:
        for features in batches:
            each(features, embedding := embed(head, features, hardware))
            yield embedding

    unseen = attributes[torch.from_numpy(~seen)]
    none = Outcomes.of(np.zeros((0, len(seen)), np.float32), labels[:0], seen)
    parts, start, settings = [[none] for _ in scorings], 0, head.settings
    for chunk in _regrouped(embeddings(), SCORES_AT_ONCE // max(len(seen), 1024)):
        truth, start = labels[start : start + len(chunk)], start + len(chunk)
        for scoring, found in zip(scorings, parts, strict=True):
            head.settings = settings.model_copy(update=scoring)
            zsl_scores = score(head, chunk, unseen) if len(unseen) else None
            found.append(Outcomes.of(score(head, chunk, attributes), truth, seen, zsl_scores))
        head.settings = settings
    return [Outcomes.join(found) for found in parts]
