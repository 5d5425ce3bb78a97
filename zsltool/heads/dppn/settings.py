"""DPPN's settings. `--preset paper` switches off every departure."""

from typing import Literal, Self

from pydantic import NonNegativeFloat, PositiveInt, model_validator

from zsltool.config.settings import Fraction, Settings


class DPPNSettings(Settings):
    width: PositiveInt = 64
    """The channels of the tokens and attribute prototypes after `reduce`."""
    steps: PositiveInt = 3
    """K, the number of steps of PAL and of PCC."""
    values_per_attribute: PositiveInt = 1
    """d, so that a representation has N_v = d·A values."""
    heads: PositiveInt = 1
    """The heads of PAL's attention."""
    attention_dropout: Fraction = 0
    """The dropout of PAL's attention."""
    lambda_cl: NonNegativeFloat = 0.01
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

    attributewise: bool = True
    """Departure: each attribute has its own `shrink`, whose values are compared with that attribute alone,
    in place of the learned projection `g`; and every step's query includes `P⁰`."""
    readout: bool = True
    """Departure: add to each attribute's values a linear reading of the backbone's tokens that it attends to."""
    block_per_step: bool = True
    """Departure: the steps read the cached blocks of a ViT in turn, and not all the last one; and the mean of
    their representations is scored, and not the last alone."""
    regress: bool = True
    """Departure: score against prototypes that are regressed from the attributes onto the seen classes' mean
    representations, as the `prototype` method does with pooled features."""
    centre_attributes: bool = True
    """Departure: use the attributes' square roots, centred on the seen classes' mean."""
    standardize: bool = True
    """Departure: normalise each token before `reduce`, and leave out the ReLU after it."""

    @model_validator(mode="after")
    def _heads_divide_width(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be a multiple of heads ({self.heads})")
        return self
