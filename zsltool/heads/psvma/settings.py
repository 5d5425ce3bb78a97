"""PSVMA+'s settings. The defaults suit cached features, and `--preset paper` gives the authors'."""

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from zsltool.config.settings import Settings
from zsltool.heads.psvma.debias import Norm
from zsltool.heads.psvma.scgl import Divergence


class ModuleSettings(Settings):
    """What `psvma+` and `psvma-hybrid` share: the adaptor, DSVTM, SCGL and AMGF."""

    width: PositiveInt | None = 32
    """D, the head's channels. None: the backbone's. Tokens of another width are projected to it."""
    mix_hidden: PositiveInt = 16
    """The hidden size of SMID's patch mixing at the tap's own grid. It doubles and halves with the side."""
    enlarge: bool = False
    """Double the side of the shallowest granularity, as the authors do. It doubles the time."""
    scale: PositiveFloat = 15
    """`s`, which multiplies the cosines."""
    lambda_kl: NonNegativeFloat = 5
    """The weight of SCGL's `L_KL`. 0 switches SCGL off."""

    imse: bool = True
    """Ablation: false leaves SMID alone, with `Ŝ = S`."""
    amgf: bool = True
    """Ablation: false gives the granularities equal weights."""
    scgl: Divergence = "weighted-kl"
    """Ablation: what SCGL minimises between the teacher's and the student's softened distributions."""

    centre_attributes: bool = True
    """Compare with the attributes' square roots, centred on the seen classes' mean. The authors do not."""
    standardize: bool = True
    """Normalise each token, and centre the tokens on the training images' mean. The authors do not."""
    zero_residuals: bool = True
    """Start the residual branches of the mixer and of SMID at zero. The authors do not."""


class PSVMASettings(ModuleSettings):
    width: PositiveInt | None = ModuleSettings.changed("width", 96)
    scale: PositiveFloat = ModuleSettings.changed("scale", 10)
    linear_start: bool = True
    """First fit the projections and φ alone, on each image's mean tokens. The authors do not."""
    shallow_weight: PositiveFloat = 0.03
    """With `standardize`, the size of the earlier blocks' tokens beside the last one's. Frozen, they say far less."""
    lambda_sem: NonNegativeFloat = 0.5
    """The weight of `L_sem`."""
    lambda_deb: NonNegativeFloat = 0.001
    """The weight of `L_deb`."""
    debias: Norm = "hinge"
    """Ablation: hinge is the authors' `L_deb`, l2 is Eq. 19 as printed, and l1 is Table VII's other row."""
