"""DPPN's settings. The defaults suit cached features, and `--preset paper` gives the authors'."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from zsltool.config.settings import Fraction, Settings


class DPPNSettings(Settings):
    width: PositiveInt = 64
    """The channels of the tokens and attribute prototypes after `reduce`."""
    steps: PositiveInt = 3
    """K, the number of steps of PAL and of PCC."""
    values_per_attribute: PositiveInt = 64
    """d, so that a representation has N_v = d·A values."""
    heads: PositiveInt = 2
    """The heads of PAL's attention."""
    attention_dropout: Fraction = 0
    """The dropout of PAL's attention."""
    lambda_cl: NonNegativeFloat = 1
    """λ, the weight of `L_cl`."""

    pal: bool = True
    """Ablation: false is Base-V2S's mean token, linear layer and softmax."""
    pcc: bool = True
    """Ablation: false leaves out the category prototypes and `L_cl`."""
    refine: bool = True
    """Ablation: PAL's two refining layers."""
    aggregate: Literal["concatenate", "sum", "max"] = "concatenate"
    """Ablation: how the attribute prototypes become one representation."""
    gate: bool = True
    """Ablation: false makes PCC's update `Cᵏ = Cᵏ⁻¹ + offset`."""
    rectify: bool = True
    """Ablation: the ReLU after `reduce`."""

    centre_attributes: bool = True
    """Use the attributes' square roots, centred on the seen classes' mean. The authors do not."""
    standardize: bool = True
    """Normalise each token, and centre the tokens on the training images' mean. The authors do not."""

    directions: PositiveInt | None = 32
    """Describe a class by this many principal directions of the seen classes' attributes, which then stand for the
    attributes. N_v stays small however wide the table is. None: the attributes themselves, as the authors do.
    Then lower `values_per_attribute` too, since PCC has 6·N_v² weights."""
    linear_start: bool = True
    """Start as a linear function of the mean token, and solve for the last layer of `g` before and after the
    gradient steps. The authors do not."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
