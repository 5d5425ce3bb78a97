"""A user's checkpoint: finding a network's weights in it, and seeing that they fit."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from timm.models import load_state_dict
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from zsltool.data.problems import short_list

_AFTER_FEATURES = re.compile("head|fc|classif|pool|logits|last_linear")
# timm resamples these tables for another image size.
_POSITIONS = re.compile(r"pos_?embed|position|rel_pos|attention_bias|attn_mask|relative_coords")


def read_weights(path: str, model: nn.Module) -> dict[str, Tensor]:
    """The file's tensors for `model`, without the prefix that a wrapping module gave their names."""
    tensors, wanted = dict(_flattened(load_state_dict(path))), model.state_dict()
    if not tensors:
        raise ValueError("it holds no weights")
    matches = Counter(key[:start] for key in tensors for start in _word_starts(key) if key[start:] in wanted)
    most = max(matches.values(), default=0)
    # With few matches, the names may be another library's, which timm translates.
    prefixes = [prefix for prefix, count in matches.items() if count == most > len(wanted) / 2] or [""]
    if len(prefixes) > 1 and "" not in prefixes:
        raise ValueError(f"it holds several such networks, under {short_list(prefixes)}; save one of them alone")
    prefix = min(prefixes)
    tensors = {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}
    for key, tensor in tensors.items():
        if key in wanted and tensor.numel() != wanted[key].numel() and not _POSITIONS.search(key):
            raise ValueError(f"{key} has the shape {tuple(tensor.shape)}, not {tuple(wanted[key].shape)}")
    return tensors


def _flattened(nested: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in nested.items():
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        elif isinstance(value, Tensor):
            yield f"{prefix}{key}", value


def _word_starts(key: str) -> list[int]:
    return [0, *(dot.end() for dot in re.finditer(r"\.", key))]


@dataclass
class Mismatch:
    """The names that a model and the weights loaded into it do not share."""

    missing: list[str] = field(default_factory=list)
    unexpected: list[str] = field(default_factory=list)

    def surplus(self, model: nn.Module) -> list[str]:
        """Weights for parts of this model that it lacks, as a deeper network has. Heads and decoders are not such."""
        parts = ((key, key.partition(".")[0]) for key in self.unexpected if not key.endswith(("_index", "_mask")))
        return [key for key, part in parts if hasattr(model, part) and not _AFTER_FEATURES.search(part)]


@contextmanager
def watch_loading() -> Iterator[Mismatch]:
    """Record what does not match in models that are built and loaded inside the block.

    timm translates a checkpoint only while it builds a model, and then loads it leniently and tells nobody.
    """
    mismatch, hooks = Mismatch(), {}

    def record(module: nn.Module, keys: Any) -> None:
        mismatch.missing, mismatch.unexpected = keys

    def watch(parent: nn.Module, name: str, child: nn.Module) -> None:
        if parent not in hooks:
            hooks[parent] = parent.register_load_state_dict_post_hook(record)

    registration = register_module_module_registration_hook(watch)
    try:
        yield mismatch
    finally:
        for hook in (registration, *hooks.values()):
            hook.remove()
