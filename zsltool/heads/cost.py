"""Counting multiply-adds."""

from collections.abc import Callable, Sequence

import torch

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.heads.base import Head


def count(work: Callable[[], object]) -> int:
    """The multiply-adds of the matrix products and convolutions in `work`."""
    from torch.utils.flop_counter import FlopCounterMode  # It is slow to import, and `predict` does without it.

    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops() // 2


def blank_features(taps: Sequence[Tap], images: int, device: torch.device) -> Features:
    return Features.of([torch.ones(images, tap.prefix + tap.patches, tap.width, device=device) for tap in taps], taps)


@torch.enable_grad()  # The counter follows modules through autograd.
def multiply_adds(head: Head) -> int:
    """What one more image costs `embed`."""
    device = next(iter(head.state_dict().values()), torch.zeros(())).device

    two, three = (blank_features(head.task.taps, images, device) for images in (2, 3))
    return count(lambda: head.eval().embed(three)) - count(lambda: head.eval().embed(two))
