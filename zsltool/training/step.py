"""One gradient step, the same whether its batch is whole or split among processes and parts."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from zsltool.config.settings import TrainingSettings
from zsltool.heads.base import Classes, Head, Losses, WeightedMean
from zsltool.store.weights import add_prefix, strip_prefix
from zsltool.training.sources import Batch, Source


class Model(nn.Module):
    """A head on a source of features. `tuned` are the backbone's blocks that may differ from the pretrained."""

    def __init__(self, source: Source, head: Head, tuned: range = range(0)) -> None:
        super().__init__()
        self.source, self.head, self.tuned = source, head, tuned

    def trained_state(self) -> dict[str, Tensor]:
        backbone = self.source.backbone.state_of(self.tuned) if self.source.backbone else {}
        return add_prefix("head", self.head.state_dict()) | add_prefix("backbone", backbone)

    def load_trained_state(self, tensors: Mapping[str, Tensor]) -> None:
        self.head.load_state_dict(strip_prefix("head", tensors))
        if self.source.backbone:
            self.source.load_backbone(strip_prefix("backbone", tensors))

    def largest_weight(self) -> float:
        """NaN if any trained weight is."""
        return float(torch.stack([p.detach().abs().max() for p in self.parameters() if p.requires_grad]).max())

    def forward(self, batch: Batch, labels: Tensor, classes: Classes) -> Losses:
        return self.head.losses(self.source(batch), labels, classes)


def make_optimizer(model: Model, settings: TrainingSettings) -> torch.optim.Optimizer:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.head.named_parameters():
        if parameter.requires_grad:
            by_rate.setdefault(settings.lr * model.head.rate_factor(name), []).append(parameter)
    if backbone := model.source.backbone:
        trained = [(block, p) for block, p in backbone.parameters_by_block() if p.requires_grad]
        last = max((block for block, _ in trained), default=0)
        for block, parameter in trained:
            by_rate.setdefault(settings.backbone_lr * settings.layer_decay ** (last - block), []).append(parameter)
    groups = [{"params": parameters, "lr": rate, "full_lr": rate} for rate, parameters in by_rate.items()]
    # The fused kernels assume that a weight and its gradient lie alike in memory.
    fused = all(p.is_contiguous() for parameters in by_rate.values() for p in parameters)
    options: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": fused or None}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, **options)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, betas=(settings.momentum, 0.999), **options)


def _sums(term: WeightedMean) -> Tensor:
    return torch.stack([(term.values * term.weights).sum(), term.weights.sum()])


class Stepper:
    def __init__(self, model: Model, classes: Classes, settings: TrainingSettings) -> None:
        self.model, self.classes, self.parts = model, classes, settings.accumulate
        self.hardware = model.source.hardware
        self.optimizer = make_optimizer(model, settings)
        self.parallel = None
        if self.hardware.processes > 1:
            if self.hardware.device.type == "cuda":
                nn.SyncBatchNorm.convert_sync_batchnorm(model)
            self.parallel = DistributedDataParallel(model, find_unused_parameters=True)
        self.forward: Callable[..., Losses] = self.parallel or model
        if settings.compile:
            self.forward = torch.compile(self.forward)

    def __call__(self, batch: Batch, labels: Tensor, batch_size: int, rate: float, seed: int) -> dict[str, Tensor]:
        """Step on this process's share of a batch of `batch_size` images. Returns its share of each loss."""
        losses = self.backward(batch, labels, batch_size, seed)
        for group in self.optimizer.param_groups:
            group["lr"] = group["full_lr"] * rate
        self.optimizer.step()
        self.optimizer.zero_grad()
        return losses

    def backward(self, batch: Batch, labels: Tensor, batch_size: int, seed: int) -> dict[str, Tensor]:
        size = -(-len(labels) // self.parts)
        parts = [slice(start, start + size) for start in range(0, len(labels), size)]

        def forward(model: Callable[..., Losses], part: slice) -> Losses:
            with self.hardware.autocast():
                return model({name: rows[part] for name, rows in batch.items()}, labels[part], self.classes)

        # A weighted mean's gradient needs both of its sums over the whole batch, before any backward pass.
        ahead: dict[str, Tensor] = {}
        if len(parts) > 1 and self.model.head.has_weighted_mean:
            torch.manual_seed(seed)
            with torch.no_grad():
                for part in parts:
                    for name, term in forward(self.model, part).items():
                        if isinstance(term, WeightedMean):
                            ahead[name] = ahead.get(name, 0) + _sums(term)

        torch.manual_seed(seed)
        shares: dict[str, Tensor] = {}
        for part in parts:
            with self.parallel.no_sync() if self.parallel and part is not parts[-1] else nullcontext():
                objective = torch.zeros((), device=labels.device)
                for name, term in forward(self.forward, part).items():
                    if isinstance(term, WeightedMean):
                        own = _sums(term)
                        weighted, weights = self.hardware.sum_over_processes(ahead.get(name, own))
                        weights = weights.clamp_min(1e-12)
                        # The quotient rule, for this part's terms of the two sums.
                        objective = objective + (own[0] - weighted / weights * own[1]) / weights
                        share = own[0] / weights
                    else:
                        share = term * (len(labels[part]) / batch_size)
                        objective = objective + share
                    shares[name] = shares.get(name, 0) + share.detach()
                # DistributedDataParallel averages over processes, and these shares are to be summed.
                (objective * self.hardware.processes).backward()
        return shares
