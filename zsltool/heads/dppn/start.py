"""DPPN's first weights on frozen features, and its semantic projection in closed form.

From random weights, PAL needs the authors' 90 epochs before a representation says much about its image. Here it
starts by passing on the directions of the mean token that best separate the seen classes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from zsltool.heads.dppn.pal import PAL
from zsltool.heads.layers import TwoLayers
from zsltool.heads.prototype.regression import spaced
from zsltool.heads.prototype.space import distrusting, whitening

SHRINKAGE, DISTRUST, RIDGE = 0.5, 1, 0.3
MARGIN = 2.5
"""A bias of this many deviations keeps nearly all values on the straight side of a ReLU."""
SIZE = 0.25
"""The deviation of a representation's values over images."""


def _regress(hidden: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Ridge regression on the CPU, one row a class: the weight, the bias, and each row's error had it been left out."""
    hidden, targets = hidden.cpu(), targets.cpu()
    inputs, outputs = hidden - hidden.mean(0), targets - targets.mean(0)
    products = inputs.T @ inputs
    products.diagonal().add_(RIDGE * (products.trace() / len(inputs)).clamp_min(1e-6))
    spread = torch.linalg.solve(products, inputs.T)
    weight, leverage = (spread @ outputs).T, (inputs * spread.T).sum(1, keepdim=True)
    return weight, targets.mean(0) - weight @ hidden.mean(0), (outputs - inputs @ weight.T) / (1 - leverage)


def _hidden(semantic: TwoLayers, attributes: Tensor) -> Tensor:
    return semantic.activation(semantic.fc1(attributes))


def discriminants(means: Tensor, labels: Tensor, semantic: TwoLayers, attributes: Tensor) -> Tensor:
    """Fisher's directions, best first, less those in which the attributes mispredict a class. A square matrix."""
    device, means, (classes, labels) = means.device, means.cpu(), labels.cpu().unique(return_inverse=True)
    centres = means.new_zeros(len(classes), means.shape[1]).index_add_(0, labels, means) / labels.bincount()[:, None]
    within = means - centres[labels]
    space, centres = whitening(within.T @ within, means.T @ means, SHRINKAGE), centres - centres.mean(0)
    errors = _regress(_hidden(semantic, attributes[classes]), centres @ space)[2]
    space = distrusting(spaced(errors), DISTRUST)(space)
    between = centres @ space
    return (space @ torch.linalg.eigh(between.T @ between).eigenvectors.flip(1)).T.to(device)


def start_reduction(reduce: nn.Linear, norm: nn.BatchNorm1d, directions: Tensor, tokens: Tensor) -> None:
    """Make `X` the tokens' coordinates along `directions`, plus a bias. Any further channels stay random."""
    directions = directions[: reduce.out_features]
    reduce.weight[: len(directions)] = directions * reduce.weight.norm(dim=1).mean() / directions.norm(dim=1).mean()
    variance, mean = torch.var_mean(reduce(tokens.flatten(0, 1).float()), 0, correction=0)
    norm.running_var, norm.running_mean = variance, mean
    norm.weight.copy_(((variance + norm.eps) / (variance.mean() + norm.eps)).sqrt())
    norm.bias.copy_(MARGIN * norm.weight)


def start_step(step: PAL, bias: Tensor, deviation: Tensor, attributes: int) -> None:
    """Make each attribute's values the first channels of the tokens that it attends to, less their `bias`."""
    attention, settings, shrink = step.attention, step.settings, step.shrink
    assert isinstance(shrink, nn.Linear)
    nn.init.eye_(attention.in_proj_weight[-settings.width :])
    nn.init.eye_(attention.out_proj.weight)
    attention.in_proj_bias[-settings.width :] = -bias
    if step.refine is not None:
        nn.init.zeros_(step.refine.fc2.weight)
        nn.init.zeros_(step.refine.fc2.bias)
    first = torch.eye(settings.values_per_attribute, settings.width, device=bias.device) * SIZE / deviation
    first = first / attributes if settings.aggregate == "sum" else first
    shrink.weight.copy_(first.repeat(len(shrink.weight) // len(first), 1))
    nn.init.constant_(shrink.bias, MARGIN * SIZE)


def start_projection(semantic: TwoLayers) -> None:
    """Give `g` a hidden layer of random features that bend gently over attribute vectors of unit length."""
    nn.init.normal_(semantic.fc1.weight)
    nn.init.constant_(semantic.fc1.bias, 0.5)


def solve_projection(semantic: TwoLayers, attributes: Tensor, sums: Tensor) -> None:
    """Fit `g`'s last layer by ridge regression, from each class's attributes and its sum of unit representations.

    `L_sa` is least where `g(a)` points along that sum.
    """
    used = sums.any(1) & attributes.any(1) if attributes.any() else sums.any(1)
    targets = F.normalize(sums[used], dim=1) * sums.shape[1] ** 0.5
    weight, bias, _ = _regress(_hidden(semantic, attributes[used]), targets)
    semantic.fc2.weight.copy_(weight)
    semantic.fc2.bias.copy_(bias)
