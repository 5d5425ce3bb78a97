"""The ordinary vision transformer, under timm's names for its parts.

Importing timm takes twice as long as importing torch, which is most of the wait for one photograph. A stored
backbone is built from this file instead, if the two gave the same features when it was stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint


@dataclass(frozen=True)
class Shape:
    width: int
    hidden: int
    depth: int
    heads: int
    patch: int
    positions: int
    """The rows of the position table. It may or may not cover the class token and the registers."""
    registers: int
    layer_scale: bool
    eps: float

    @classmethod
    def of(cls, model: Any) -> Self:
        """The shape of one of timm's ViTs."""
        block = model.blocks[0]
        return cls(
            width=model.num_features,
            hidden=block.mlp.fc1.out_features,
            depth=len(model.blocks),
            heads=block.attn.num_heads,
            patch=model.patch_embed.proj.stride[0],
            positions=model.pos_embed.shape[1],
            registers=model.num_prefix_tokens - 1,
            layer_scale=hasattr(block.ls1, "gamma"),
            eps=block.norm1.eps,
        )


class PatchEmbed(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, shape.width, shape.patch, shape.patch)

    def forward(self, images: Tensor) -> Tensor:
        return self.proj(images).flatten(2).transpose(1, 2)


class Attention(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.num_heads, self.head_dim = shape.heads, shape.width // shape.heads
        self.scale, self.fused_attn = self.head_dim**-0.5, True
        self.qkv, self.proj = nn.Linear(shape.width, 3 * shape.width), nn.Linear(shape.width, shape.width)
        self.q_norm, self.k_norm = nn.Identity(), nn.Identity()

    def forward(self, tokens: Tensor) -> Tensor:
        q, k, v = self.qkv(tokens).unflatten(2, (3, self.num_heads, self.head_dim)).permute(2, 0, 3, 1, 4).unbind(0)
        mixed = F.scaled_dot_product_attention(q, k, v) if self.fused_attn else (q * self.scale @ k.mT).softmax(-1) @ v
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Mlp(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.fc1, self.fc2 = nn.Linear(shape.width, shape.hidden), nn.Linear(shape.hidden, shape.width)
        self.act = nn.GELU()

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(self.act(self.fc1(tokens)))


class LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(width))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        scale = LayerScale if shape.layer_scale else nn.Identity
        self.norm1, self.attn, self.ls1 = nn.LayerNorm(shape.width, shape.eps), Attention(shape), scale(shape.width)
        self.norm2, self.mlp, self.ls2 = nn.LayerNorm(shape.width, shape.eps), Mlp(shape), scale(shape.width)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens)))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


class VisionTransformer(nn.Module):
    """Its weights are left unfilled. It has those of timm's methods that `Backbone` calls."""

    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.num_features, self.num_prefix_tokens = shape.width, 1 + shape.registers
        self.grad_checkpointing = False
        self.cls_token = nn.Parameter(torch.empty(1, 1, shape.width))
        self.reg_token = nn.Parameter(torch.empty(1, shape.registers, shape.width)) if shape.registers else None
        self.pos_embed = nn.Parameter(torch.empty(1, shape.positions, shape.width))
        self.patch_embed = PatchEmbed(shape)
        self.blocks = nn.Sequential(*(Block(shape) for _ in range(shape.depth)))
        self.norm = nn.LayerNorm(shape.width, shape.eps)

    def set_grad_checkpointing(self, enable: bool = True) -> None:
        self.grad_checkpointing = enable

    def _pos_embed(self, patches: Tensor) -> Tensor:
        prefix = [part.expand(len(patches), -1, -1) for part in (self.cls_token, self.reg_token) if part is not None]
        if self.pos_embed.shape[1] == patches.shape[1]:
            return torch.cat([*prefix, patches + self.pos_embed], 1)
        return torch.cat([*prefix, patches], 1) + self.pos_embed

    def forward_intermediates(
        self,
        images: Tensor,
        indices: Sequence[int],
        return_prefix_tokens: bool = False,
        output_fmt: str = "NCHW",
        stop_early: bool = True,
        intermediates_only: bool = True,
    ) -> list[Any]:
        tokens, maps = self._pos_embed(self.patch_embed(images)), []
        for index, block in enumerate(self.blocks[: max(indices) + 1]):
            tokens = checkpoint(block, tokens, use_reentrant=False) if self.grad_checkpointing else block(tokens)
            if index in indices:
                prefix, patches = tokens.tensor_split([self.num_prefix_tokens], 1)
                if output_fmt == "NCHW":
                    patches = patches.mT.unflatten(2, (images.shape[2] // self.patch_embed.proj.stride[0], -1))
                maps.append((patches, prefix) if return_prefix_tokens else patches)
        return maps
