"""Between a network's token maps and the named arrays that stand for them in a batch or a shard."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.recipe import Recipe, Tap

Batch = dict[str, Tensor]
_INT8_MAX = 127


def _quantize(tokens: Tensor) -> dict[str, Tensor]:
    # A ViT has both outlying tokens and outlying channels, so each gets a scale.
    tokens = tokens.float()
    token_scales = tokens.abs().mean(2, keepdim=True).clamp_min(1e-12)
    tokens = tokens / token_scales
    channel_scales = tokens.abs().amax(1, keepdim=True).clamp_min(1e-12) / _INT8_MAX
    codes = (tokens / channel_scales).round().to(torch.int8)
    return {"tokens": codes, "token_scales": token_scales, "channel_scales": channel_scales}


def _rounded(values: Tensor) -> Tensor:
    """As float16 holds them. Those beyond its range, which some large ViTs give, stay as they are."""
    narrow = values.half()
    return torch.where(narrow.isinf(), values.float(), narrow)


def to_arrays(maps: Sequence[Tensor], recipe: Recipe) -> dict[str, Tensor]:
    """The arrays that `shards.layout` describes, with float32 in place of float16."""
    arrays: dict[str, Tensor] = {}
    for tap, whole, pooled in zip(recipe.taps, maps, Features.of(maps, recipe.taps).pooled, strict=True):
        parts = {"pooled": _rounded(pooled)}
        if recipe.has_tokens:
            parts |= _quantize(whole) if recipe.storage == "int8" else {"tokens": _rounded(whole)}
        arrays |= {f"{kind}/{tap.block}": values for kind, values in parts.items()}
    return arrays


def array_names(recipe: Recipe, tokens: bool) -> list[str]:
    """What to read for the recipe's blocks."""
    scales = ["token_scales", "channel_scales"] if recipe.storage == "int8" else []
    kinds = ["pooled", "tokens", *scales] if tokens else ["pooled"]
    return [f"{kind}/{tap.block}" for tap in recipe.taps for kind in kinds]


def token_map(arrays: Mapping[str, Tensor], tap: Tap, dtype: torch.dtype, start: int = 0) -> Tensor:
    """A tap's tokens from `start` on."""
    tokens = arrays[f"tokens/{tap.block}"][:, start:]
    if tokens.dtype == torch.int8:
        tokens = tokens * arrays[f"channel_scales/{tap.block}"] * arrays[f"token_scales/{tap.block}"][:, start:]
    # On a CPU, float16 reaches bfloat16 three times as fast by way of float32.
    return (tokens.float() if tokens.is_cpu else tokens).to(dtype)


def to_features(arrays: Mapping[str, Tensor], taps: Sequence[Tap], dtype: torch.dtype) -> Features:
    return Features(
        [token_map(arrays, tap, dtype, tap.prefix) for tap in taps if f"tokens/{tap.block}" in arrays],
        [arrays[f"pooled/{tap.block}"].float() for tap in taps],
    )
