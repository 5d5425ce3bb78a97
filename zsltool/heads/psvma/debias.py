"""`L_deb` (Eq. 19): seen and unseen classes should get scores of like mean and spread."""

from typing import Literal

from torch import Tensor

Norm = Literal["hinge", "l1", "l2"]


def debias(seen: Tensor, unseen: Tensor, norm: Norm) -> Tensor:
    """From scores (B, seen classes) and (B, unseen classes).

    `hinge` is the authors' implementation, `l2` is Eq. 19 as printed, and `l1` is Table VII's other row.
    """
    if not unseen.shape[1]:
        return seen.new_zeros(())
    gaps = [seen.mean(1) - unseen.mean(1)]
    if min(seen.shape[1], unseen.shape[1]) > 1:
        gaps.append(seen.std(1) - unseen.std(1) if norm == "hinge" else seen.var(1) - unseen.var(1))
    penalty = {"hinge": Tensor.relu, "l1": Tensor.abs, "l2": Tensor.square}[norm]
    return sum((penalty(gap).mean() for gap in gaps), seen.new_zeros(()))
