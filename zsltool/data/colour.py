"""From a picture's own depth, transparency and colour profile to the 8-bit sRGB that networks were trained on."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

# Fractions, and the 8, 10, 12, 14 and 16 bits that sensors give.
_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_HOT_PIXELS = 0.001
_PROFILE_MODES = {"RGB ": "RGB", "GRAY": "L", "CMYK": "CMYK"}


def to_bytes(values: np.ndarray) -> np.ndarray:
    """Deep or floating-point pixels as 0 to 255.

    Files seldom say how many of their bits are used, so white is the least of the usual depths that holds the
    picture. A picture that fills none of them to a quarter is stretched.
    """
    values = np.nan_to_num(values.astype(np.float32), copy=False, posinf=0, neginf=0)
    darkest, brightest = np.quantile(values, [_HOT_PIXELS, 1 - _HOT_PIXELS])
    black = min(darkest, 0)
    span = brightest - black
    white = next((white for white in _WHITES if white / 4 <= span <= white), span or 1)
    return ((values - black) * (255 / white)).round().clip(0, 255).astype(np.uint8)


def to_srgb(image: Image.Image) -> Image.Image:
    """A new RGB image without metadata. What is transparent becomes white."""
    profile = image.info.get("icc_profile")
    mode = "CMYK" if image.mode == "CMYK" else Image.getmodebase(image.mode).replace("P", "RGB")
    transform = _transform(profile, mode) if isinstance(profile, bytes) else None
    if image.mode[0] in "IF":
        image = Image.fromarray(to_bytes(np.asarray(image)))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    image = transform.apply(image.convert(mode)) if transform else image.convert("RGB")
    image.info = {}
    return image


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for a profile that changes nothing, and for a damaged or misplaced one, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if _PROFILE_MODES.get(source.profile.xcolor_space) != mode:
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    sample = Image.frombytes(mode, (32, 32), np.random.default_rng(0).bytes(32 * 32 * 4))
    change = np.asarray(transform.apply(sample), int) - np.asarray(sample.convert("RGB"))
    return transform if np.abs(change).mean() > 0.5 else None
