"""One gradient step, the same whether its batch is whole or split among processes and parts."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from zsltool.config.settings import FinetuneSettings, TrainingSettings
from zsltool.features.arrays import Batch
from zsltool.features.sets import FeatureSet, Seed
from zsltool.heads.base import Losses, WeightedMean
from zsltool.model.model import Model


class Objective(nn.Module):
    """A model's losses on a batch of a feature set: the module that is compiled, or spread over processes."""

    def __init__(self, model: Model, features: FeatureSet) -> None:
        super().__init__()
        self.model, self.features, self.classes = model, features, model.class_vectors

    def largest_weight(self) -> float:
        """NaN if any trained weight is."""
        return float(torch.stack([p.detach().abs().max() for p in self.parameters() if p.requires_grad]).max())

    def batches(self, requests: Iterable[tuple[np.ndarray, Seed]]) -> Iterator[Batch]:
        return self.features.batches(requests, self.model.head.reads_tokens)

    def forward(self, batch: Batch, labels: Tensor) -> Losses:
        return self.model.head.losses(self.features(batch), labels, self.classes)


def make_optimizer(
    model: Model, settings: TrainingSettings, finetune: FinetuneSettings | None
) -> torch.optim.Optimizer:
    by_rate: dict[float, list[nn.Parameter]] = {}
    for name, parameter in model.head.named_parameters():
        if parameter.requires_grad:
            by_rate.setdefault(settings.lr * model.head.rate_factor(name), []).append(parameter)
    if model.encoder and finetune:
        trained = [(block, p) for block, p in model.encoder.backbone.parameters_by_block() if p.requires_grad]
        last = max((block for block, _ in trained), default=0)
        for block, parameter in trained:
            by_rate.setdefault(finetune.backbone_lr * finetune.layer_decay ** (last - block), []).append(parameter)
    groups = [{"params": parameters, "lr": rate, "full_lr": rate} for rate, parameters in by_rate.items()]
    # The fused kernels assume that a weight and its gradient lie alike in memory.
    fused = all(p.is_contiguous() for parameters in by_rate.values() for p in parameters)
    options: dict[str, Any] = {"weight_decay": settings.weight_decay, "fused": fused or None}
    if settings.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=settings.momentum, **options)
    adam = torch.optim.AdamW if settings.optimizer == "adamw" else torch.optim.Adam
    return adam(groups, betas=(settings.momentum, 0.999), amsgrad=settings.optimizer == "amsgrad", **options)


def _sums(term: WeightedMean) -> Tensor:
    return torch.stack([(term.values * term.weights).sum(), term.weights.sum()])


class Stepper:
    def __init__(self, objective: Objective, settings: TrainingSettings, finetune: FinetuneSettings | None) -> None:
        self.objective, self.model, self.parts = objective, objective.model, settings.accumulate
        self.hardware = self.model.hardware
        self.optimizer = make_optimizer(self.model, settings, finetune)
        self.parallel = None
        if self.hardware.processes > 1:
            if self.hardware.device.type == "cuda":
                # torch's own would drop the activation that timm keeps inside some BatchNorm layers.
                from timm.layers import convert_sync_batchnorm

                convert_sync_batchnorm(objective)
            self.parallel = DistributedDataParallel(objective, find_unused_parameters=True)
        self.forward: Callable[..., Losses] = self.parallel or objective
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

    def _seed(self, seed: int) -> None:
        # torch.manual_seed also queues a call for each kind of GPU, which takes as long as a small head's whole step.
        if self.hardware.device.type == "cpu":
            torch.default_generator.manual_seed(seed)
        else:
            torch.manual_seed(seed)

    def backward(self, batch: Batch, labels: Tensor, batch_size: int, seed: int) -> dict[str, Tensor]:
        # The processes meet in every part, so each must make as many parts as the one with the fewest images.
        count = min(self.parts, batch_size // self.hardware.processes)
        parts = [slice(*ends) for ends in pairwise(len(labels) * number // count for number in range(count + 1))]

        def forward(losses: Callable[..., Losses], part: slice) -> Losses:
            with self.hardware.autocast():
                return losses({name: rows[part] for name, rows in batch.items()}, labels[part])

        # A weighted mean's gradient needs both of its sums over the whole batch, before any backward pass.
        whole_sums: dict[str, Tensor] = {}
        if len(parts) > 1 and self.model.head.has_weighted_mean:
            self._seed(seed)
            with torch.no_grad():
                for part in parts:
                    for name, term in forward(self.objective, part).items():
                        if isinstance(term, WeightedMean):
                            whole_sums[name] = whole_sums.get(name, 0) + _sums(term)

        self._seed(seed)
        shares: dict[str, Tensor] = {}
        for part in parts:
            with self.parallel.no_sync() if self.parallel and part is not parts[-1] else nullcontext():
                total = torch.zeros((), device=labels.device)
                for name, term in forward(self.forward, part).items():
                    if isinstance(term, WeightedMean):
                        own = _sums(term)
                        weighted, weights = self.hardware.sum_over_processes(whole_sums.get(name, own))
                        weights = weights.clamp_min(1e-12)
                        # The quotient rule, for this part's terms of the two sums.
                        total = total + (own[0] - weighted / weights * own[1]) / weights
                        share = own[0] / weights
                    else:
                        share = term * (len(labels[part]) / batch_size)
                        total = total + share
                    shares[name] = shares.get(name, 0) + share.detach()
                # DistributedDataParallel averages over processes, and these shares are to be summed.
                (total * self.hardware.processes).backward()
        return shares
