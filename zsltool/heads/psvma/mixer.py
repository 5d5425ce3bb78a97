"""The mixer that turns attribute word vectors into each granularity's shared attributes `S`."""

from torch import Tensor, nn

from zsltool.heads.layers import TwoLayers


class _Mixing(TwoLayers):
    def __init__(self, attributes: int, size: int, hidden: int) -> None:
        super().__init__(size, hidden, size)
        self.norm = nn.LayerNorm(attributes)


class MixerBlock(nn.Module):
    """(…, A, D) → (…, A, D). Both steps normalise over the attribute axis, as the authors' model does."""

    def __init__(self, attributes: int, width: int) -> None:
        super().__init__()
        self.across_attributes = _Mixing(attributes, attributes, 4 * attributes)
        self.across_channels = _Mixing(attributes, width, max(width // 2, 1))

    def forward(self, shared: Tensor) -> Tensor:
        shared = shared + self.across_attributes(self.across_attributes.norm(shared.mT)).mT
        return shared + self.across_channels(self.across_channels.norm(shared.mT).mT)
