"""The one-head attention of IMSE and SMID (Eq. 1–2), with its linear layers merged."""

from collections.abc import Callable

from torch import Tensor, nn

from zsltool.runtime.onednn import linear

Affine = tuple[Tensor, Tensor]


def merge_norm(norm: nn.LayerNorm, layer: nn.Linear) -> Affine:
    """The weight and bias with which `layer(norm(x))` is one linear map of `standardize(x)`."""
    return layer.weight * norm.weight, layer(norm.bias)


def _pair(own: Affine, other: Affine) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
    """Move both projections of a dot product to one side: (Wx + b)·(Vy + c) = Vᵀ(Wx + b)·y + (Wx + b)·c."""
    (w, b), (v, c) = own, other
    direction, offset = (v.T @ w, b @ v), (c[None] @ w, b[None] @ c)
    return lambda x: (linear(x, *direction), linear(x, *offset))


class Attention(nn.Module):
    """`output(softmax(M) V)` with the affinity `M = ReLU(Q Kᵀ) / √D`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query_norm, self.key_norm, self.value_norm = (nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))

    def over(self, keys: Tensor, rows: int, passes: int = 1) -> Callable[[Tensor], tuple[Tensor, Tensor]]:
        """Prepare to attend over standardized `keys` (B, K, D), `passes` times with `rows` queries.

        The returned function takes standardized queries, (B, Q, D) or (Q, D), and gives the result
        (B, Q, D) and the affinity (B, Q, K). Each merged matrix goes to the side with fewer rows.
        """
        scale = keys.shape[-1] ** -0.5
        weight, bias = merge_norm(self.query_norm, self.query)
        query, key = (weight * scale, bias * scale), merge_norm(self.key_norm, self.key)
        # The softmax's rows sum to one, so value and output merge, biases included.
        weight, bias = merge_norm(self.value_norm, self.value)
        value_output = self.output.weight @ weight, self.output(bias)

        pair_keys, project_keys = keys.shape[1] < rows, keys.shape[1] < rows * passes
        paired = _pair(key, query) if pair_keys else _pair(query, key)
        paired_keys = paired(keys) if pair_keys else None
        values = linear(keys, *value_output) if project_keys else keys

        def attend(queries: Tensor) -> tuple[Tensor, Tensor]:
            if paired_keys is None:
                left, offset = paired(queries)
                right = keys
            else:
                left, right, offset = queries, paired_keys[0], paired_keys[1].mT
            affinity = offset.baddbmm(left.expand(len(keys), -1, -1), right.mT).relu_()
            mixed = affinity.softmax(-1) @ values
            return mixed if project_keys else linear(mixed, *value_output), affinity

        return attend
