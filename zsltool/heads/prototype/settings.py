"""The settings of `prototype`. The defaults were chosen on the validation classes of four data sets."""

from pydantic import NonNegativeFloat, PositiveFloat

from zsltool.config.settings import Settings
from zsltool.heads.statistics import Vectors


class PrototypeSettings(Settings):
    vectors: Vectors = "mixed"
    """The pooled vectors to read. class: each block's class token (or mean, if it has none). last: the last
    block's. ends: all vectors of the first and last blocks. mixed: `class`, and all vectors of the last block."""
    side_weight: PositiveFloat = 0.5
    """The weight of each of those vectors. The last block's first vector has weight 1."""
    shrink: PositiveFloat = 3
    """Added to each vector's within-class covariance, in units of its mean variance."""
    power: PositiveFloat = 0.75
    """The kernel compares attributes raised to this power, signs kept."""
    bandwidth: PositiveFloat = 16
    """The RBF kernel's, in units of the mean squared distance between seen classes."""
    ridge: PositiveFloat = 0.015
    """The kernel regression's ridge, for a class with many photographs."""
    distrust: NonNegativeFloat = 0.4
    """How much to shrink the directions in which a left-out seen class's mean is mispredicted."""
