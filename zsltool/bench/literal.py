"""PSVMA+ equation by equation, every step computed for every image: the tests' oracle and the benchmark's baseline.

It reads the weights of a `PSVMA` head that has the authors' settings, and none of its code.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def _two_layers(layers: Any, x: Tensor) -> Tensor:
    return layers.fc2(F.gelu(layers.fc1(x)))


def _attention(layer: Any, queries: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    q, k, v = (
        layer.query(layer.query_norm(queries)),
        layer.key(layer.key_norm(keys)),
        layer.value(layer.value_norm(keys)),
    )
    affinity = F.relu(q @ k.mT) / q.shape[-1] ** 0.5
    return layer.output(affinity.softmax(-1) @ v), affinity


def _mix(block: Any, shared: Tensor) -> Tensor:
    shared = shared + _two_layers(block.across_attributes, block.across_attributes.norm(shared.mT)).mT
    return shared + _two_layers(block.across_channels, block.across_channels.norm(shared.mT).mT)


def _imse(imse: Any, inputs: Tensor, tokens: Tensor) -> tuple[Tensor, Tensor]:
    attended, affinity = _attention(imse.attention, inputs, tokens)
    attended = inputs + attended
    gated = _two_layers(imse.gate, attended.max(-1).values).sigmoid()[..., None] * attended + attended
    return _two_layers(imse.mlp, imse.mlp.norm(gated)) + gated + attended, affinity.max(-1).values


def _smid(smid: Any, tokens: Tensor, adapted: Tensor) -> Tensor:
    tokens = tokens + _attention(smid.attention, tokens, adapted)[0]
    mix = smid.patch_mix
    tokens = tokens + mix.narrow(F.gelu(mix.select(F.gelu(mix.expand(mix.norm(tokens).mT))))).mT
    return tokens + _two_layers(smid.mlp, smid.mlp.norm(tokens))


def granularities(head: Any, taps: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """Three taps (B, N, D) → each granularity's `f_g` (B, 3, D) and affinity peaks (B, 3, 2, A)."""
    first, middle, last = (tap.mT.unflatten(2, info.grid) for tap, info in zip(taps, head.task.taps, strict=True))
    maps = head.upsample(first), middle, F.max_pool2d(last, 2, ceil_mode=True)
    shared = head.word_projection(head.word_vectors.expand(len(first), -1, -1))
    pooled, peaks = [], []
    for block, project, dsvtm, grid in zip(head.mixer, head.project, head.dsvtm, maps, strict=True):
        shared, tokens = _mix(block, shared), project(grid.flatten(2).mT)
        adapted, first_peak = _imse(dsvtm.imse, shared, tokens)
        adapted, second_peak = _imse(dsvtm.imse, shared + adapted, tokens)
        pooled.append(_smid(dsvtm.smid, tokens, adapted).mean(1))
        peaks.append(torch.stack([first_peak, second_peak], 1))
    return torch.stack(pooled, 1).float(), torch.stack(peaks, 1).float()


def scores(head: Any, pooled: Tensor, classes: Tensor) -> Tensor:
    return head.settings.scale * F.normalize(head.to_attributes(pooled), dim=-1) @ classes.T


def fused(head: Any, pooled: Tensor, candidates: Tensor) -> Tensor:
    certainty = scores(head, pooled, candidates).softmax(-1).max(-1).values
    return ((certainty / certainty.sum(1, keepdim=True))[..., None] * pooled).sum(1)


def losses(head: Any, taps: Sequence[Tensor], labels: Tensor, seen: Tensor, unseen: Tensor) -> dict[str, Tensor]:
    """Eq. 20's terms, each with its weight."""
    pooled, peaks = granularities(head, taps)
    with torch.autocast(labels.device.type, enabled=False):
        each, vector = scores(head, pooled, seen), fused(head, pooled, seen)
        of_seen, of_unseen = scores(head, vector, seen), scores(head, vector, unseen)
        certainty, images = each.softmax(-1).max(-1).values, torch.arange(len(labels), device=labels.device)
        teacher, student = each[images, certainty.argmax(1)], each[images, certainty.argmin(1)]
        p, q = (teacher / 10).softmax(-1), (student / 10).softmax(-1)
        entropy = -(student.softmax(-1) * student.log_softmax(-1)).sum(-1)
        bias = F.relu(of_seen.mean(1) - of_unseen.mean(1)) + F.relu(of_seen.std(1) - of_unseen.std(1))
        return {
            "cls": F.cross_entropy(of_seen, labels),
            "sem": head.settings.lambda_sem
            * sum(F.mse_loss(peak, seen[labels]) for peak in peaks.flatten(1, 2).unbind(1)),
            "kl": head.settings.lambda_kl * (entropy * (p * (p / q).log()).sum(-1)).sum() / entropy.sum(),
            "deb": head.settings.lambda_deb * bias.mean(),
        }
