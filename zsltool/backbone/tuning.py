"""The same network, made faster on a given device."""

from typing import Any

import torch
from torch import nn

from zsltool.backbone.network import Backbone
from zsltool.runtime import onednn
from zsltool.runtime.onednn import PackedLinear


def _pack(model: Any) -> None:
    """Only where it is known that nothing else reads a layer's weight."""
    for module in list(model.modules()):
        kind = type(module).__name__
        if kind == "Mlp" and isinstance(module.fc1, nn.Linear):
            fuses = type(module.act) is nn.GELU and module.act.approximate == "none"
            module.fc1, module.fc2 = PackedLinear(module.fc1, gelu=fuses), PackedLinear(module.fc2)
            module.act = nn.Identity() if fuses else module.act
        elif kind == "Attention" and isinstance(getattr(module, "qkv", None), nn.Linear):
            module.qkv, module.proj = PackedLinear(module.qkv), PackedLinear(module.proj)


def for_training(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> Backbone:
    backbone.to(device)
    if not backbone.is_vit:
        backbone.to(memory_format=torch.channels_last)
    if device.type == "cpu" and dtype == torch.bfloat16:
        # At a ViT's few hundred tokens, two plain matrix products beat torch's fused CPU kernel.
        for module in backbone.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]
    elif onednn.is_usable(device, dtype):
        onednn.use_for_linear_layers(backbone)
    return backbone


def for_inference(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> Backbone:
    """Cast the weights once, in place. The result can be neither trained, saved nor exported."""
    for_training(backbone, device, dtype).eval().model.to(dtype)
    if backbone.can_resume and onednn.is_usable(device, dtype):
        _pack(backbone.model)
    return backbone
