"""How the lead of one class over another divides among traits, the handicap, and the overall look."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.model.model import Model


class Account(NamedTuple):
    """In the units of the scores. The three parts add up to the lead."""

    traits: np.ndarray
    """Each attribute's part, (A,)."""
    look: float
    handicap: float


def _slope(values: np.ndarray, against: np.ndarray) -> float:
    if len(against) < 2:
        return 0
    against = against - against.mean()
    return max(float(values @ against / max(against @ against, 1e-12)), 0)


def _handicaps(model: Model, embedding: Tensor, scores: np.ndarray) -> np.ndarray:
    """What each class loses for having photographs: γ, and whatever the closed form takes off its plain cosine."""
    handicaps = model.decision.gamma * model.classes.seen
    if (closed_form := model.closed_form) is None:
        return handicaps
    embedding, rows = embedding[:, -closed_form.size :], model.rows[:, -closed_form.size - 1 :]
    closed = closed_form.score(embedding, rows)[0].cpu().numpy()
    cosines = F.cosine_similarity(embedding, rows[:, :-1]).cpu().numpy()
    return handicaps + _slope(scores, closed) * (cosines - closed)


@torch.no_grad()
def account(model: Model, embedding: Tensor, matches: np.ndarray | None, first: int, second: int) -> Account:
    """For one photograph. `matches` says how well each observed trait fits each class, (C, A).

    No head is given the observed traits. Their part is what a straight line through all the classes' scores, against
    the classes' total matches, predicts of the lead.
    """
    scores, described = model.scores(embedding)[0], np.asarray(model.classes.attributes.any(1))
    handicaps = _handicaps(model, embedding, scores)
    plain = scores - model.decision.gamma * model.classes.seen + handicaps
    traits = np.zeros(len(model.classes.attribute_names))
    if matches is not None and described[[first, second]].all():
        traits = _slope(plain[described], matches[described].sum(1)) * (matches[first] - matches[second])
    look = plain[first] - plain[second] - traits.sum()
    return Account(traits, float(look), float(handicaps[second] - handicaps[first]))
