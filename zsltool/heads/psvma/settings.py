"""PSVMA+'s settings. `--preset paper` switches off every departure."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from zsltool.heads.prototype import PrototypeSettings
from zsltool.heads.psvma.debias import Norm
from zsltool.heads.psvma.scgl import Divergence


class PSVMASettings(PrototypeSettings):
    width: PositiveInt | None = 32
    """D, the head's channels. None: the backbone's. Tokens of another width are projected to it."""
    mix_hidden: PositiveInt = 16
    """The hidden size of SMID's patch mixing at the tap's own grid. It doubles and halves with the side."""
    scale: PositiveFloat = 15
    """`s`, which multiplies the cosines."""
    lambda_cls: NonNegativeFloat = 0
    """The weight of `L_cls`."""
    lambda_sem: NonNegativeFloat = 0
    """The weight of `L_sem`."""
    lambda_kl: NonNegativeFloat = 0.5
    """The weight of SCGL's `L_KL`. 0 switches SCGL off."""
    lambda_deb: NonNegativeFloat = 0
    """The weight of `L_deb`."""

    imse: bool = True
    """Ablation: false leaves SMID alone, with `Ŝ = S`."""
    amgf: bool = True
    """Ablation: false gives the granularities equal weights."""
    scgl: Divergence = "weighted-kl"
    """Ablation: what SCGL minimises between the teacher's and the student's softened distributions."""
    debias: Norm = "hinge"
    """Ablation: hinge is the authors' `L_deb`, l2 is Eq. 19 as printed, and l1 is Table VII's other row."""

    lambda_reg: NonNegativeFloat = 1
    """Departure: the weight of a squared error between each granularity's predicted attributes and the class's."""
    readout: bool = True
    """Departure: add to `φ(f)` a linear reading, for each attribute, of the tokens that it attends to."""
    sharpness: PositiveFloat = 6
    """What multiplies the affinity in the readout's softmax."""
    readout_rate: PositiveFloat = 5
    """The readout's learning rate, as a multiple of `lr`."""
    whiten: bool = True
    """Departure: the final cosine is taken after whitening by the seen classes' attributes."""
    prototype_share: Annotated[float, Field(ge=0, lt=1)] | None = None
    """Departure: the share of the final score that comes from the `prototype` method's closed form.
    None: chosen on validation."""
    centre_attributes: bool = True
    """Departure: compare with the attributes' square roots, centred on the seen classes' mean."""
    standardize: bool = True
    """Departure: normalise each token, and centre the tokens on the training images' mean."""
    zero_residuals: bool = True
    """Departure: start the residual branches of the mixer and of SMID at zero."""
    enlarge: bool = False
    """Double the side of the shallowest granularity, as published. False is a departure."""
