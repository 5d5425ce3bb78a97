"""A timm model, seen as a stack of numbered blocks."""

import inspect
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from zsltool.config.recipe import Preprocessing, Tap
from zsltool.errors import UsageError


def has_token_blocks(model: Any) -> bool:
    """Whether this is a ViT that gives all its tokens at each block, rather than a network of stages."""
    return all(hasattr(model, name) for name in ("blocks", "patch_embed", "num_prefix_tokens", "norm")) and (
        not model.num_prefix_tokens
        or "return_prefix_tokens" in inspect.signature(model.forward_intermediates).parameters
    )


def count_stages(model: Any) -> int:
    return len(model.blocks if has_token_blocks(model) else model.feature_info)


class Backbone(nn.Module):
    """Pixels → whole token maps, (B, prefix + N, D). A ViT's last block is taken after the final norm.

    `final_block` adds a block that ends where timm's `forward_features` does, for a network with layers after its
    last stage. The prefix is dropped if it has no class token, unless `keep_registers` is set.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self, model: Any, preprocessing: Preprocessing, final_block: bool = False, keep_registers: bool = False
    ) -> None:
        super().__init__()
        self.model: Any = model
        self.preprocessing = preprocessing
        self.blueprint: dict[str, Any] = {}
        """What builds the model again. It is stored with the weights."""
        self.is_vit = has_token_blocks(model)
        self.stages = count_stages(model)
        self.depth = self.stages + 1 if final_block else self.stages
        self.keeps_prefix = keep_registers or any(name.endswith("cls_token") for name, _ in model.named_parameters())
        self.dropped_tokens: int = 0 if self.keeps_prefix else getattr(model, "num_prefix_tokens", 0)
        for name in ("mean", "std"):
            values = 255 * torch.tensor(getattr(preprocessing, name))
            self.register_buffer(name, values[:, None, None], persistent=False)
        self.requires_grad_(False).eval()

    @property
    def default_blocks(self) -> tuple[int, ...]:
        """A ViT's are PSVMA+'s 9, 10 and 12 of 12, counted from the end; otherwise the last block."""
        back = (3, 2, 0) if self.is_vit else (0,)
        return tuple(sorted({max(self.depth - steps, 1) for steps in back}))

    @property
    def can_resume(self) -> bool:
        """Whether its blocks need nothing but the tokens that `forward` gives for the block before."""
        # By name, because importing timm takes longer than importing torch.
        is_plain = any(kind.__name__ == "VisionTransformer" for kind in type(self.model).__mro__)
        return is_plain and self.depth == self.stages and not self.dropped_tokens

    def blank(self) -> Tensor:
        """A batch of one black image."""
        size = self.preprocessing.size
        return torch.zeros(1, size, size, 3, dtype=torch.uint8, device=self.mean.device)

    def _normalised(self, pixels: Tensor) -> Tensor:
        return ((pixels.permute(0, 3, 1, 2) - self.mean) / self.std).to(next(self.parameters()).dtype)

    def _intermediates(self, pixels: Tensor, blocks: Sequence[int], **options: Any) -> list[Any]:
        indices = [block - 1 for block in blocks]
        return self.model.forward_intermediates(
            self._normalised(pixels), indices=indices, stop_early=True, intermediates_only=True, **options
        )

    def _finish(self, tokens: Tensor, block: int) -> Tensor:
        return self.model.norm(tokens) if block == self.stages else tokens

    def _stage_maps(self, pixels: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        if not self.is_vit:
            return [stage.flatten(2).mT for stage in self._intermediates(pixels, blocks)]
        if self.model.num_prefix_tokens and self.keeps_prefix:
            parts = self._intermediates(pixels, blocks, output_fmt="NLC", return_prefix_tokens=True)
            maps = [torch.cat([prefix, patches], 1) for patches, prefix in parts]
        else:
            maps = self._intermediates(pixels, blocks, output_fmt="NLC")
        return [self._finish(tokens, block) for tokens, block in zip(maps, blocks, strict=True)]

    def _final_map(self, pixels: Tensor) -> Tensor:
        """timm's `forward_features`, as (B, prefix + N, D) or (B, height, width, D)."""
        found = self.model.forward_features(self._normalised(pixels))
        if not isinstance(found, Tensor) or found.ndim < 3:
            raise ValueError("its last features are not one map of the image")
        if found.ndim == 3:
            return found[:, self.dropped_tokens :]
        return found.permute(0, 2, 3, 1) if found.shape[1] == self.model.num_features else found

    def forward(self, pixels: Tensor, blocks: Sequence[int]) -> list[Tensor]:
        """`pixels` are bytes, (B, size, size, 3). `blocks` are in rising order."""
        stages = [block for block in blocks if block <= self.stages]
        maps = self._stage_maps(pixels, stages) if stages else []
        return maps if len(stages) == len(blocks) else [*maps, self._final_map(pixels).flatten(1, -2)]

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
        stages = sorted({min(block, self.stages) for block in blocks})
        maps = dict(zip(stages, self._intermediates(self.blank(), stages), strict=True))
        prefix = self.model.num_prefix_tokens - self.dropped_tokens if self.is_vit else 0
        return tuple(
            Tap(block=block, grid=maps[block].shape[2:], width=maps[block].shape[1], prefix=prefix)
            if block in maps
            else self._final_tap(maps[self.stages].shape[2:])
            for block in blocks
        )

    def _final_tap(self, last_grid: tuple[int, int]) -> Tap:
        _, *places, width = self._final_map(self.blank()).shape
        if len(places) == 2:
            return Tap(block=self.depth, grid=(places[0], places[1]), width=width, prefix=0)
        prefix = places[0] - last_grid[0] * last_grid[1]
        if prefix < 0 or (prefix and not self.keeps_prefix):
            raise ValueError("its last features are not one map of the image")
        return Tap(block=self.depth, grid=last_grid, width=width, prefix=prefix)

    @torch.no_grad()
    def ends_as_timm_does(self) -> bool:
        """Whether the last block gives timm's own `forward_features`, on an image of noise."""
        pixels = self.blank().random_(generator=torch.Generator().manual_seed(0))
        ours, theirs = self(pixels, [self.depth])[0], self._final_map(pixels).flatten(1, -2)
        # Weights that give NaN pass here, and get their own message when features are stored.
        return ours.shape == theirs.shape and not (ours - theirs).norm() > 1e-6 * theirs.norm()

    @cached_property
    def block_of(self) -> dict[str, int]:
        """For each of the model's parameters that shapes any features, the first block whose output it shapes.

        It is read from autograd's graph, because timm's families name and order their modules in many ways.
        """
        copies = {name: weight.detach().requires_grad_() for name, weight in self.named_parameters()}
        names = {copy: name.removeprefix("model.") for name, copy in copies.items()}
        was_training = self.training
        # Passing through training mode clears what some families keep from earlier passes without gradient.
        with torch.enable_grad():
            maps = torch.func.functional_call(self.train().eval(), copies, (self.blank(), range(1, self.depth + 1)))
        self.train().train(was_training)
        found, visited = {}, {None}
        for block, tokens in enumerate(maps, 1):
            pending = [tokens.grad_fn]
            while pending:
                if (node := pending.pop()) not in visited:
                    visited.add(node)
                    pending += [earlier for earlier, _ in node.next_functions]
                    if hasattr(node, "variable"):
                        found[names[node.variable]] = block
        return found

    def parameters_by_block(self) -> Iterator[tuple[int, nn.Parameter]]:
        named = self.model.named_parameters()
        return ((self.block_of[name], parameter) for name, parameter in named if name in self.block_of)

    def unfreeze(self, blocks: range) -> None:
        """Train these blocks and no others."""
        if blocks and not any(block in blocks for block in self.block_of.values()):
            raise UsageError(f"The backbone has no weights to train in block {blocks[-1]}. Give a larger --unfreeze.")
        for block, parameter in self.parameters_by_block():
            parameter.requires_grad_(block in blocks)

    def use_checkpointing(self) -> None:
        """Save memory in training by computing each block's inner values again for its gradients."""
        try:
            self.model.set_grad_checkpointing(True)
        except (AssertionError, AttributeError, NotImplementedError):
            raise UsageError("timm has no checkpointing for this backbone. Use --set accumulate=4 instead.") from None

    def train(self, mode: bool = True) -> Self:
        """Frozen modules stay in evaluation mode, so that their BatchNorm statistics stay too."""
        super().train(mode)
        for module in self.model.modules():
            own = [*module.parameters(recurse=False), *module.buffers(recurse=False)]
            if own and not any(tensor.requires_grad for tensor in own):
                module.training = False
        return self

    def state_of(self, blocks: range) -> dict[str, Tensor]:
        """The part of `state_dict` that training these blocks can change."""
        owners = {name.rpartition(".")[0] for name, block in self.block_of.items() if block in blocks}
        return {
            f"model.{key}": value for key, value in self.model.state_dict().items() if key.rpartition(".")[0] in owners
        }
