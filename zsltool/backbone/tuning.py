"""The same network, made faster on a given device."""

from typing import Any

import torch
from timm.layers import Mlp
from torch import Tensor, nn

from zsltool.backbone.network import Backbone


class _PackedLinear(nn.Module):
    """A linear layer, and optionally its GELU, with the weights kept in oneDNN's own layout."""

    def __init__(self, linear: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 1024)
        self.bias = linear.bias
        self.after: tuple[Any, ...] = ("gelu", [], "none") if gelu else ("none", [], "")

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, *self.after)


def _pack(model: Any) -> None:
    for module in list(model.modules()):
        kind = type(module)
        if kind is Mlp and (type(module.fc1), type(module.act)) == (nn.Linear, nn.GELU):
            if module.act.approximate == "none":
                module.fc1, module.act = _PackedLinear(module.fc1, gelu=True), nn.Identity()
            module.fc2 = _PackedLinear(module.fc2)
        elif kind.__name__ == "Attention" and type(getattr(module, "qkv", None)) is nn.Linear:
            module.qkv, module.proj = _PackedLinear(module.qkv), _PackedLinear(module.proj)


def for_training(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> Backbone:
    backbone.to(device)
    if not backbone.is_vit:
        backbone.to(memory_format=torch.channels_last)
    if device.type == "cpu" and dtype == torch.bfloat16:
        # At a ViT's few hundred tokens, two plain matrix products beat torch's fused CPU kernel.
        for module in backbone.modules():
            if hasattr(module, "fused_attn"):
                module.fused_attn = False  # type: ignore[assignment]
    return backbone


def for_inference(backbone: Backbone, device: torch.device, dtype: torch.dtype) -> Backbone:
    """Cast the weights once, in place. The result can be neither trained nor saved."""
    for_training(backbone, device, dtype).eval().model.to(dtype)
    packs = device.type == "cpu" and dtype == torch.bfloat16 and torch.backends.mkldnn.is_available()
    if packs and backbone.can_resume and torch.ops.mkldnn._is_mkldnn_bf16_supported():
        _pack(backbone.model)
    return backbone
