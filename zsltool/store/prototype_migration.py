"""The closed form of a format-1 run, as today's `Prototype` holds it.

It worked in the span of the seen classes' means, and kept no photographs: every class gets its regressed mean.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from zsltool.heads.prototype.handicaps import Typical

_OLD = ("factor", "basis", "metric", "anchors", "spread", "dual")
_DPPN_POWER = 0.5


def _prefix(tensors: Mapping[str, Tensor]) -> str | None:
    """Where the closed form is, if the head has one."""
    places = ("head.", "head.prototype.", "head.regressed.prototype.")
    return next((place for place in places if all(place + name in tensors for name in _OLD)), None)


def weights(tensors: dict[str, Tensor], settings: Mapping[str, Any]) -> dict[str, Tensor]:
    if (prefix := _prefix(tensors)) is None:
        return tensors
    tensors = dict(tensors)
    factor, basis, metric, anchors, spread, dual = (tensors.pop(prefix + name) for name in _OLD)
    in_span = torch.eye(len(basis)) + basis @ (metric - torch.eye(len(metric))) @ basis.T
    new = {
        "projection": torch.linalg.solve_triangular(factor.T, in_span, upper=True).contiguous(),
        "photographs.counts": torch.zeros(0),
        "photographs.sums": torch.zeros(0, len(basis)),
        "regression.power": torch.tensor(float(settings.get("power", _DPPN_POWER))),
        "regression.anchors": anchors,
        "regression.spread": spread,
        "regression.dual": dual @ basis.T,
        "regression.leverage": torch.zeros(0),
        **{f"typical.{name}": torch.ones(()) for name in Typical._fields},
    }
    return tensors | {prefix + name: tensor for name, tensor in new.items()}


def embeddings(stored: Tensor, tensors: Mapping[str, Tensor]) -> Tensor:
    """They ended in the coordinates in that span, then the length of the rest. `tensors` are as they were stored."""
    if (prefix := _prefix(tensors)) is None or "regressed" in prefix:
        return stored
    basis, metric = tensors[f"{prefix}basis"], tensors[f"{prefix}metric"]
    others, inside, rest = stored.split([stored.shape[1] - len(metric) - 1, len(metric), 1], 1)
    # No prototype has a part outside the span, so any direction there serves for the rest.
    outside = torch.linalg.qr(basis, mode="complete").Q[:, -1] if len(metric) < len(basis) else 0
    return torch.cat([others, inside @ metric @ basis.T + rest * outside], 1)
