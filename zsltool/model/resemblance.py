"""Which patches of a photograph raise a class's score, for any head."""

import torch
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.backbone.network import Backbone
from zsltool.model.model import Model
from zsltool.model.reader import smoothed


@torch.enable_grad()
def resemblance_map(model: Model, network: Backbone, pixels: Tensor, row: int) -> Tensor | None:
    """What the class would lose against the others if each patch were an average one, to first order.

    `network` is the encoder's backbone, not yet prepared for inference, and `pixels` a batch of one. The map has the
    last block's grid. None for a head whose score has no gradient.
    """
    taps, watched = model.head.task.taps, list[Tensor]()

    def watch(_block: nn.Module, _inputs: object, tokens: Tensor) -> None:
        watched.append(tokens.requires_grad_())

    pixels, blocks = model.hardware.to_device(pixels), [tap.block for tap in taps]
    if network.is_vit:
        # A class token gathers from the patches of earlier blocks, so these are weighed a block before it is read.
        read = min(blocks[-1] if model.closed_form else blocks[0], network.stages)
        with network.model.blocks[max(read - 2, 0)].register_forward_hook(watch):
            maps = network(pixels, blocks)
    else:
        maps = network(pixels, blocks)
        watched.append(maps[-1].requires_grad_())
    try:
        scores = model.score_tensor(model.head.eval().embed(Features.of(maps, taps)))[0]
        (gradient,) = torch.autograd.grad(scores[row] - scores.mean(), watched)
    except RuntimeError:
        return None
    tokens, gradient = (whole[0, -taps[-1].patches :].detach() for whole in (watched[0], gradient))
    return smoothed(((tokens - tokens.mean(0)) * gradient).sum(1).relu().unflatten(0, taps[-1].grid))
