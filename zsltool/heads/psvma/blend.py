"""How `psvma-hybrid` joins its head's scores with the closed form's. Shapes: B images, C classes."""

import torch
from torch import Tensor

from zsltool.heads.base import Known

KINDS = 2


def kinds(known: Known) -> Tensor:
    """Flags, (C, KINDS), for the classes that the head has a say on: seen ones, and ones known only by description.

    It has none on a class without a description, or on one whose photographs came after it was trained.
    """
    described = known.attributes.any(1).cpu()
    table_only = ~known.seen & (known.added.counts < 1) if known.added else ~known.seen
    return torch.stack([described & known.seen, described & table_only], 1).to(known.attributes)


def blend(closed: Tensor, head: Tensor, kinds: Tensor, share: float, reorder: bool) -> Tensor:
    """Both scores, (B, C), with `share` of the closed form's.

    The head favours the classes that it was trained on. With `reorder`, each kind's scores are shifted so that
    their best is the closed form's best: the head then picks within a kind, and never between kinds.
    """
    scores, mixed = closed, head.lerp(closed, share)
    for members in kinds.T:
        best_closed, best_mixed = (each.masked_fill(~members, -1e4).amax(1, keepdim=True) for each in (closed, mixed))
        scores = torch.where(members, mixed - best_mixed + best_closed if reorder else mixed, scores)
    return scores
