"""A timm model, seen as a stack of numbered blocks."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from timm.models import VisionTransformer
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from zsltool.config.recipe import Preprocessing, Tap


def has_token_blocks(model: Any) -> bool:
    """Whether this is a ViT, rather than a network of stages that shrink the image."""
    return all(hasattr(model, name) for name in ("blocks", "patch_embed", "num_prefix_tokens", "norm"))


class Backbone(nn.Module):
    """Pixels → whole token maps, (B, prefix + N, D). A ViT's last block is taken after the final norm."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: Any, preprocessing: Preprocessing) -> None:
        super().__init__()
        self.model: Any = model
        self.preprocessing = preprocessing
        self.is_vit = has_token_blocks(model)
        self.block_names: list[str] = (
            [f"blocks.{i}" for i in range(len(self.model.blocks))]
            if self.is_vit
            else [stage["module"] for stage in self.model.feature_info]
        )
        self.depth = len(self.block_names)
        for name in ("mean", "std"):
            values = 255 * torch.tensor(getattr(preprocessing, name))
            self.register_buffer(name, values[:, None, None], persistent=False)
        self.requires_grad_(False).eval()

    @property
    def default_blocks(self) -> tuple[int, ...]:
        """A ViT's are PSVMA+'s 9, 10 and 12 of 12, counted from the end; otherwise the last stage."""
        back = (3, 2, 0) if self.is_vit else (0,)
        return tuple(sorted({max(self.depth - steps, 1) for steps in back}))

    @property
    def can_resume(self) -> bool:
        """Whether its blocks need nothing but the tokens before them."""
        return isinstance(self.model, VisionTransformer)

    def _intermediates(self, pixels: Tensor, blocks: Sequence[int], **options: Any) -> list[Any]:
        images = ((pixels.permute(0, 3, 1, 2) - self.mean) / self.std).to(next(self.parameters()).dtype)
        indices = [block - 1 for block in blocks]
        return self.model.forward_intermediates(
            images, indices=indices, stop_early=True, intermediates_only=True, **options
        )

    def _finish(self, tokens: Tensor, block: int) -> Tensor:
        return self.model.norm(tokens) if block == self.depth else tokens

    def forward(self, pixels: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        """`pixels` are bytes, (B, size, size, 3)."""
        if not self.is_vit:
            return [stage.flatten(2).mT for stage in self._intermediates(pixels, blocks)]
        prefixed = bool(self.model.num_prefix_tokens)
        maps = self._intermediates(pixels, blocks, output_fmt="NLC", return_prefix_tokens=prefixed)
        maps = [torch.cat(parts[::-1], 1) for parts in maps] if prefixed else maps
        return [self._finish(tokens, block) for tokens, block in zip(maps, blocks, strict=True)]

    def resume(self, tokens: Tensor, after: int, blocks: Sequence[int]) -> list[Tensor]:
        """The maps at `blocks`, from the whole output of the earlier block `after`."""
        maps = []
        for number, block in enumerate(self.model.blocks[after : max(blocks)], after + 1):
            recompute = self.model.grad_checkpointing and self.training
            tokens = checkpoint(block, tokens, use_reentrant=False) if recompute else block(tokens)
            if number in blocks:
                maps.append(self._finish(tokens, number))
        return maps

    @torch.no_grad()
    def taps(self, blocks: Sequence[int]) -> tuple[Tap, ...]:
        size = self.preprocessing.size
        blank = torch.zeros(1, size, size, 3, dtype=torch.uint8, device=self.mean.device)
        prefix = self.model.num_prefix_tokens if self.is_vit else 0
        return tuple(
            Tap(block=block, grid=(found.shape[2], found.shape[3]), width=found.shape[1], prefix=prefix)
            for block, found in zip(blocks, self._intermediates(blank, blocks), strict=True)
        )

    def _modules_by_block(self) -> Iterator[tuple[int, nn.Module]]:
        """What precedes a block counts as part of it, and what follows the last one as part of that."""
        block, inside = 1, False
        for name, module in self.model.named_modules():
            within = f"{name}.".startswith(f"{self.block_names[block - 1]}.")
            if inside and not within and block < self.depth:
                block += 1
                within = name == self.block_names[block - 1]
            inside = within
            yield block, module

    def parameters_by_block(self) -> Iterator[tuple[int, nn.Parameter]]:
        for block, module in self._modules_by_block():
            yield from ((block, parameter) for parameter in module.parameters(recurse=False))

    def unfreeze(self, blocks: range) -> None:
        """Train these blocks and no others."""
        for block, parameter in self.parameters_by_block():
            parameter.requires_grad_(block in blocks)

    def train(self, mode: bool = True) -> Self:
        """Frozen modules stay in evaluation mode, so that their BatchNorm statistics stay too."""
        super().train(mode)
        for module in self.model.modules():
            if (own := list(module.parameters(recurse=False))) and not any(p.requires_grad for p in own):
                module.training = False
        return self

    def state_of(self, blocks: range) -> dict[str, Tensor]:
        """The part of `state_dict` that training these blocks can change."""
        names = {module: name for name, module in self.named_modules()}
        owners = {names[module] for block, module in self._modules_by_block() if block in blocks}
        return {key: value for key, value in self.state_dict().items() if key.rpartition(".")[0] in owners}
