"""Small pieces that several heads share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.heads.base import Examples

SAMPLE_IMAGES = 64


def full_precision(like: Tensor) -> AbstractContextManager[None]:
    """Leave autocast: scores and losses are always float32."""
    return torch.autocast("cpu" if like.is_meta else like.device.type, enabled=False)


def own_precision(features: Features) -> AbstractContextManager[None]:
    """Autocast, if the tokens are in bfloat16."""
    enabled = any(tokens.dtype == torch.bfloat16 for tokens in features.tokens)
    return torch.autocast(features.pooled[0].device.type, torch.bfloat16, enabled=enabled)


def cosine(vectors: Tensor, classes: Tensor) -> Tensor:
    """(…, E) against (C, E) → (…, C), in float32."""
    with full_precision(vectors):
        return F.normalize(vectors.float(), dim=-1) @ F.normalize(classes.float(), dim=-1).T


def standardize(x: Tensor) -> Tensor:
    """LayerNorm without its scale and bias."""
    return F.layer_norm(x, x.shape[-1:])


class TwoLayers(nn.Module):
    """`fc2(activation(fc1(x)))` over the last axis."""

    def __init__(self, inputs: int, hidden: int, outputs: int, activation: Callable[[Tensor], Tensor] = F.gelu) -> None:
        super().__init__()
        self.fc1 = nn.Linear(inputs, hidden)
        self.fc2 = nn.Linear(hidden, outputs)
        self.activation = activation

    def forward(self, x: Tensor) -> Tensor:
        return self.fc2(self.activation(self.fc1(x)))


def signed_power(attributes: Tensor, power: float) -> Tensor:
    """Each class's attributes raised to `power` with their signs kept, then L2-normalised."""
    return F.normalize(attributes.sign() * attributes.abs() ** power, dim=-1)


class Stored(nn.Module):
    """The tensors of a named tuple, as buffers. They take the shapes of whatever is loaded into them."""

    def __init__(self, values: Any) -> None:
        super().__init__()
        self.kind = type(values)
        for name, tensor in values._asdict().items():
            self.register_buffer(name, tensor)

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def on_cpu(self) -> Any:
        return self.kind(*(buffer.cpu() for buffer in self.buffers()))

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *others: Any) -> None:
        for name, buffer in list(self.named_buffers()):
            setattr(self, name, buffer.new_empty(state_dict.get(prefix + name, buffer).shape))
        super()._load_from_state_dict(state_dict, prefix, *others)


class Centre(nn.Module):
    """Pooled vectors or tokens (…, D), centred and scaled to unit variance over all channels together."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mean, self.deviation = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.ones(()))

    def fit(self, sample: Tensor) -> None:
        rows = sample.flatten(0, -2).float()
        self.mean = rows.mean(0)
        self.deviation = (rows - self.mean).square().mean().sqrt().clamp_min(1e-6)

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean.to(x.dtype)).mul_(self.deviation.reciprocal().to(x.dtype))


class AttributeTargets(nn.Module):
    """Class attributes as a head compares with them, (C, A): as given, or rooted, centred and normalised.

    All classes share much of their description. Centring on the seen classes leaves what tells them apart.
    A row of zeros, which is a class without a description, stays zero.
    """

    def __init__(self, attributes: int, centred: bool) -> None:
        super().__init__()
        self.mean: Tensor | None = nn.Buffer(torch.zeros(attributes)) if centred else None

    def fit(self, seen: Tensor) -> None:
        if self.mean is not None and len(described := seen[seen.any(1)]) > 1:
            self.mean = signed_power(described, 0.5).mean(0)

    def forward(self, attributes: Tensor) -> Tensor:
        if self.mean is None:
            return attributes
        centred = F.normalize(signed_power(attributes, 0.5) - self.mean, dim=-1)
        return torch.where(attributes.any(-1, keepdim=True), centred, 0)


def regression_loss(predicted: Tensor, targets: Tensor) -> Tensor:
    """Mean squared error to unit-length `targets` (…, A), which are scaled to entries of unit size."""
    return (predicted.float() - targets * targets.shape[-1] ** 0.5).square().mean()


def sample(examples: Examples, tokens: bool) -> Features:
    """The first few training images, which come in no particular order."""
    batches: list[Features] = []
    for features, _ in examples(tokens):
        batches.append(features)
        if sum(len(batch.pooled[0]) for batch in batches) >= SAMPLE_IMAGES:
            break
    joined = Features.join(batches)
    # Batches of token maps shrink to save memory, which must not change the sample.
    return Features(*([tap[:SAMPLE_IMAGES] for tap in kind] for kind in joined)) if joined.tokens else joined
