"""The space in which photographs are compared with classes."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from zsltool.heads.statistics import Moments


def within_class_scatters(moments: Moments, widths: Sequence[int]) -> list[Tensor]:
    """For each pooled vector, `Σ (x − its class's mean)(x − its class's mean)ᵀ`."""
    parts = zip(moments.products, moments.sums.split(list(widths), 1), strict=True)
    return [products - sums.T @ (sums / moments.counts[:, None]) for products, sums in parts]


def whitening(within: Tensor, total: Tensor, shrink: float) -> Tensor:
    """Evens out the directions in which one class's photographs vary, in units of their mean variance."""
    # With one image a class, `within` is nothing but rounding error.
    floor = 1e-3 * total.diagonal().mean().clamp_min(1e-6)
    identity = torch.eye(len(within))
    within = within + (floor - within.diagonal().mean()).clamp_min(0) * identity
    root = torch.linalg.cholesky(within + shrink * within.diagonal().mean() * identity)
    return torch.linalg.solve_triangular(root.T, identity, upper=True)


def distrusting(errors: Tensor, distrust: float) -> Callable[[Tensor], Tensor]:
    """Multiplies rows by `(I + distrust · R)^-½`, R being the errors' covariance in units of its mean eigenvalue."""
    # R has no more eigenvectors than there are errors, and the rest of the space is left as it is.
    values, vectors = torch.linalg.eigh((errors @ errors.T).double())
    kept = values > 1e-6 * values.sum().clamp_min(1e-12)
    values, vectors = values[kept].float(), vectors[:, kept].float()
    directions = errors.T @ vectors / values.sqrt()
    factors = (1 + distrust * values / values.mean()).rsqrt()
    return lambda rows: rows + (rows @ directions * (factors - 1)) @ directions.T
