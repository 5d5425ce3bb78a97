"""SCGL, selective cross-granularity learning (Eq. 11–14): the surest granularity teaches the least sure."""

from typing import Literal

import torch
from torch import Tensor

from zsltool.heads.base import WeightedMean
from zsltool.heads.psvma.amgf import certainties

Divergence = Literal["weighted-kl", "kl", "jsd", "l1", "l2"]
TEMPERATURE = 10


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def scgl(scores: Tensor, divergence: Divergence) -> WeightedMean:
    """`L_KL` from each granularity's seen-class scores, (B, G, C). Nothing is detached."""
    certainty = certainties(scores)
    teacher, student = (
        scores.take_along_dim(chosen[:, None, None], 1)[:, 0] for chosen in (certainty.argmax(1), certainty.argmin(1))
    )
    log_p, log_q = (teacher / TEMPERATURE).log_softmax(-1), (student / TEMPERATURE).log_softmax(-1)
    match divergence:
        case "weighted-kl":
            entropy = -(student.softmax(-1) * student.log_softmax(-1)).sum(-1)
            return WeightedMean(_kl(log_p, log_q), entropy)
        case "kl":
            values = _kl(log_p, log_q)
        case "jsd":
            log_mean = torch.stack([log_p, log_q]).logsumexp(0).log_softmax(-1)
            values = (_kl(log_p, log_mean) + _kl(log_q, log_mean)) / 2
        case "l1":
            values = (log_p.exp() - log_q.exp()).abs().sum(-1)
        case "l2":
            values = (log_p.exp() - log_q.exp()).square().sum(-1)
    return WeightedMean(values, torch.ones_like(values))
