"""How a photograph is framed for each backbone. docs/framing.md says how the numbers were chosen."""

from typing import Literal

from zsltool.config.recipe import Limits, Preprocessing, Search

Framing = Literal["subject", "whole", "centre"]

_DINOV2_LIMITS = {
    "vit_small_patch14_dinov2.lvd142m": Limits(plainness=1.4, sameness=0.68),
    "vit_base_patch14_dinov2.lvd142m": Limits(plainness=1.33, sameness=0.62),
}


def framed(published: Preprocessing, framing: Framing, backbone: str, grid: tuple[int, int]) -> Preprocessing:
    """`published` is the centre crop that the weights came with, and `grid` is that of the last block."""
    if framing == "centre":
        return published
    search = None
    if framing == "subject" and (limits := _DINOV2_LIMITS.get(backbone)):
        search = Search(grid=grid, sides=9, summary_weight=0, norm_weight=-0.4, limits=limits)
    elif framing == "subject" and min(grid) > 1:
        search = Search(grid=grid)
    return published.model_copy(update={"resize": published.size, "squash": True, "reduced": True, "search": search})
