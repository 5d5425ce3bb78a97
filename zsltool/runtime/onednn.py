"""Linear layers on oneDNN's kernels. In float32 torch uses MKL's, which reach half the speed on some processors."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LEAST_WORK = 2**22
"""In multiply-adds. A smaller product does not repay the call."""
_NO_ACTIVATION: tuple[Any, ...] = ("none", [], "")
_GELU: tuple[Any, ...] = ("gelu", [], "none")


def is_usable(device: torch.device, dtype: torch.dtype) -> bool:
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    return torch.ops.mkldnn._is_mkldnn_bf16_supported() if dtype == torch.bfloat16 else torch.cpu._is_avx2_supported()


def _linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: Any = _NO_ACTIVATION) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, *activation)


class PackedLinear(nn.Module):
    """For inference: a linear layer, and optionally its GELU, with the weights kept in oneDNN's own layout."""

    def __init__(self, linear: nn.Linear, gelu: bool = False) -> None:
        super().__init__()
        self.packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 1024)
        self.bias = linear.bias
        self.activation = _GELU if gelu else _NO_ACTIVATION

    def forward(self, x: Tensor) -> Tensor:
        return _linear(x, self.packed, self.bias, self.activation)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x if weight.requires_grad else None, weight)
        return _linear(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        for_x, for_weight, for_bias = context.needs_input_grad
        rows = gradient.flatten(0, -2)
        return (
            _linear(gradient, weight.T) if for_x else None,
            _linear(rows.T, x.flatten(0, -2).T) if for_weight else None,
            rows.sum(0) if for_bias else None,
        )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, on oneDNN where that is the faster."""
    is_plain = not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu")) and x.dtype == torch.float32
    if is_plain and x.ndim > 1 and x.numel() * len(weight) >= _LEAST_WORK and is_usable(x.device, x.dtype):
        return _Product.apply(x, weight, bias)
    return F.linear(x, weight, bias)


class _TrainableLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def use_for_linear_layers(model: nn.Module) -> None:
    """For float32. The layers keep their weights and names, and can still be trained and saved."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = _TrainableLinear
