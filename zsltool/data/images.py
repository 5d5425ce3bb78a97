"""Finding image files, and opening each as upright RGB."""

import hashlib
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from pillow_heif import register_heif_opener

from zsltool.data.limits import MAX_PIXELS, within
from zsltool.data.problems import reading
from zsltool.data.record import Box, ImageRef
from zsltool.errors import ZslError

register_heif_opener()
# Pillow's own limit would refuse a 200-megapixel phone's photographs.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)

# Not every format of Pillow's: some are documents or video, and EPS would start Ghostscript.
_KNOWN = {"JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000"}
_EXTENSIONS = {ending: name for ending, name in Image.registered_extensions().items() if name in _KNOWN}
_FORMATS = sorted(set(_EXTENSIONS.values()))
_JUNK = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
_REMEDY = "Replace or remove the file."


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems leave behind."""
    return name.startswith(".") or name.lower() in _JUNK


def is_image(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _EXTENSIONS


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What `folder` holds, sorted, without junk."""
    with reading(folder, "Check the folder and its permissions."), os.scandir(folder) as found:
        return sorted((entry for entry in found if not is_junk(entry.name)), key=lambda entry: entry.name)


def files_under(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[str]:
    """Every file below `folder`, relative to it. Links are followed, but not round a loop."""
    if (real := folder.resolve()) in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in files_under(Path(entry), (*above, real)))
        else:
            yield entry.name


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """The images in files and folders. A named file is passed on unexamined, for `open_image` to judge."""
    for path in paths:
        if path.is_dir():
            yield from (path / name for name in files_under(path) if is_image(name))
        elif not is_junk(path.name):
            yield path


def file_digest(path: Path) -> bytes:
    with reading(path, _REMEDY), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def open_image(ref: ImageRef) -> Image.Image:
    """The picture as a viewer shows it, in RGB, cropped to its box."""
    if not os.path.lexists(ref.path):
        raise ZslError(f"{ref.path}: there is no such file or folder. Check the path.")
    with reading(ref.path, _REMEDY), ref.path.open("rb") as file:
        try:
            image: Image.Image = Image.open(file, formats=_FORMATS)
        except UnidentifiedImageError:
            raise ValueError("it is not an image, or it is damaged") from None
        except Image.DecompressionBombError:
            raise ValueError(f"its number of pixels is over the limit of {MAX_PIXELS:,}") from None
        within(MAX_PIXELS, image.width * image.height, "pixels", ref.path)
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
        return _rgb(_crop(image, ref.box, ref.path) if ref.box else image)


def upright_rgb(image: Image.Image) -> Image.Image:
    """`open_image` for a picture that is open already."""
    return _rgb(ImageOps.exif_transpose(image))


def _crop(image: Image.Image, box: Box, path: Path) -> Image.Image:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], image.width), min(box[3], image.height)
    if left >= right or top >= bottom:
        raise ZslError(
            f"{path}: the box at x={box[0]}, y={box[1]} lies outside the {image.width}×{image.height} image. "
            "Give the box in pixels of the upright image."
        )
    return image.crop((left, top, right, bottom))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        # Pillow's conversion clips deep grey at 255, which turns the picture white.
        pixels = np.nan_to_num(np.asarray(image, np.float32))
        white = 65535 if image.mode[0] == "I" or pixels.max() > 255 else 255 if pixels.max() > 1 else 1
        image = Image.fromarray((pixels * (255 / white)).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
