"""Counting multiply-adds."""

from collections.abc import Callable
from math import prod
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from zsltool.backbone.features import Features
from zsltool.heads.base import Head


def _triangular_solve(matrix: tuple[int, ...], vectors: tuple[int, ...], **_: Any) -> int:
    return matrix[-1] * prod(vectors)


def count(work: Callable[[], object]) -> int:
    """The multiply-adds of the matrix products and convolutions in `work`."""
    extra = {torch.ops.aten.linalg_solve_triangular: _triangular_solve}
    with FlopCounterMode(display=False, custom_mapping=extra) as counter:
        work()
    return counter.get_total_flops() // 2


@torch.enable_grad()  # The counter follows modules through autograd.
def multiply_adds(head: Head) -> int:
    """What one more image costs `embed`."""
    device = next(iter(head.state_dict().values()), torch.zeros(())).device

    def blank(images: int) -> Features:
        taps = head.task.taps
        return Features.of(
            [torch.ones(images, tap.prefix + tap.patches, tap.width, device=device) for tap in taps], taps
        )

    return count(lambda: head.eval().embed(blank(3))) - count(lambda: head.eval().embed(blank(2)))
