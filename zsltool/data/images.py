"""Finding image files, and opening each as upright sRGB."""

import hashlib
import os
import re
import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from zsltool.console import say
from zsltool.data.colour import to_bytes, to_srgb
from zsltool.data.limits import MAX_PIXELS, within
from zsltool.data.problems import reading, short_list
from zsltool.data.record import Box, ImageRef
from zsltool.errors import ZslError

register_heif_opener()
# Pillow's own limit would refuse a 200-megapixel phone's photographs.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)
# It warns of each faulty EXIF tag, and only the orientation matters here.
warnings.filterwarnings("ignore", module=r"PIL\.(Tiff|Jpeg)ImagePlugin")

# Not every format of Pillow's: some are documents or video, and EPS would start Ghostscript.
_KNOWN = {"JPEG", "MPO", "PNG", "WEBP", "HEIF", "AVIF", "TIFF", "BMP", "GIF", "PPM", "JPEG2000", "QOI", "PCX", "TGA"}
_EXTENSIONS = {ending for ending, name in Image.registered_extensions().items() if name in _KNOWN}
# TGA has no signature, so it is tried last.
_FORMATS = sorted(_KNOWN & Image.OPEN.keys(), key=lambda name: (name == "TGA", name))
_ENDING = re.compile(r"\.(?!\d+$)[a-z0-9]{1,4}$")
_JUNK = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r"}
_REMEDY = "Replace or remove the file."
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_SIDEWAYS = {_TURNS[orientation] for orientation in (5, 6, 7, 8)}


def is_junk(name: str) -> bool:
    """Whether a file or folder is one that operating systems leave behind."""
    return name.startswith(".") or name.lower() in _JUNK


def _ending(name: str) -> str:
    """The part of a name that tells the file's type. `scan.2024` and `IMG_1` have none."""
    found = _ENDING.search(name.lower())
    return found[0] if found else ""


def is_image(name: str, folder: Path) -> bool:
    """Whether the file `name` in `folder` is an image: by its ending or, if it has none, by its content."""
    if ending := _ending(name):
        return ending in _EXTENSIONS
    if (folder / name).is_file():
        with suppress(Exception), Image.open(folder / name, formats=_FORMATS):
            return True
    return False


def passed_over(names: Iterable[str]) -> str:
    """A note on files that are not images. It goes by type, so that many sidecar files cannot hide a few videos."""
    by_type = defaultdict(list)
    for name in names:
        by_type[_ending(name)].append(name)
    shown = [short_list(alike, 2) for alike in sorted(by_type.values(), key=len)]
    return f"Passed over files that are not of an image type that zsltool reads: {'; '.join(shown)}."


def entries(folder: Path) -> list[os.DirEntry[str]]:
    """What `folder` holds, sorted, without junk and without links to folders that contain it."""
    with reading(folder, "Check the folder and its permissions."), os.scandir(folder) as found:
        listed = sorted((entry for entry in found if not is_junk(entry.name)), key=lambda entry: entry.name)
    upward = [entry for entry in listed if entry.is_dir() and _leads_up(Path(entry))]
    for entry in upward:
        say(f"Passed over {entry.path}: it is a link to a folder that contains it.")
    return [entry for entry in listed if entry not in upward]


def _leads_up(folder: Path) -> bool:
    """Whether `folder` is really one that holds any step of the way to it."""
    real, way = folder.resolve(), Path(os.path.normpath(folder.absolute())).parents
    return real != folder.absolute() and any(step.resolve().is_relative_to(real) for step in way)


def files_under(folder: Path) -> Iterator[str]:
    """Every file below `folder`, relative to it. Links are followed."""
    for entry in entries(folder):
        if entry.is_dir():
            yield from (f"{entry.name}/{name}" for name in files_under(Path(entry)))
        else:
            yield entry.name


def images_under(folder: Path) -> tuple[list[str], list[str]]:
    """The images below `folder`, and the other files, relative to it."""
    images, others = list[str](), list[str]()
    for name in files_under(folder):
        (images if is_image(name, folder) else others).append(name)
    return images, others


def images_by_folder(folder: Path) -> tuple[dict[str, list[str]], list[str], list[str]]:
    """The images below each subfolder, relative to that; the images in none; and all other files."""
    by_folder, loose, others = {}, list[str](), list[str]()
    for entry in entries(folder):
        if entry.is_dir():
            by_folder[entry.name], unread = images_under(Path(entry))
            others += [f"{entry.name}/{name}" for name in unread]
        else:
            (loose if is_image(entry.name, folder) else others).append(entry.name)
    return by_folder, loose, others


def find_images(paths: Iterable[Path]) -> Iterator[Path]:
    """The images in files and folders, with a note on a folder's other files.

    A named file is passed on unexamined, for `open_image` to judge.
    """
    for path in paths:
        if path.is_dir():
            images, others = images_under(path)
            if others:
                say(f"{path}: {passed_over(others)}")
            yield from (path / name for name in images)
        elif not is_junk(path.name):
            yield path


def file_digest(path: Path) -> bytes:
    with reading(path, _REMEDY), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def open_image(ref: ImageRef, side: int | None = None) -> Image.Image:
    """The picture as a viewer shows it, in RGB, cropped to its box.

    Given `side`, a JPEG is decoded at a half, a quarter or an eighth of its size, as far as the result's shorter
    side keeps that many pixels.
    """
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
        if image.format == "TIFF" and image.getexif().get(ExifTags.Base.NewSubfileType) == 1:
            raise ZslError(f"{ref.path}: only its small preview can be read, as in a camera's RAW file. Save a JPEG.")
        box = ref.box
        if side and image.format in ("JPEG", "MPO"):
            box = _draft(image, side, box, ref.path)
        image = _upright(_decoded(image, file))
        return to_srgb(image.crop(_clipped(box, image.size, ref.path)) if box else image)


def upright_rgb(image: Image.Image) -> Image.Image:
    """`open_image` for a picture that is open already."""
    image.load()
    return to_srgb(_upright(image))


def _decoded(image: Any, file: IO[bytes]) -> Image.Image:
    """Pillow keeps only the high bytes of 16-bit colour. Where they are nearly black, fetch the low ones too."""
    low_tiles = [tile._replace(args=_other_byte(tile.args)) for tile in image.tile]
    is_deep_colour = image.mode in ("RGB", "RGBA") and low_tiles != image.tile
    image.load()
    if not is_deep_colour or np.quantile(high := np.asarray(image)[..., :3], 0.999) >= 64:
        return image
    low: Any = Image.open(file, formats=_FORMATS)
    low.tile = low_tiles
    pixels = np.array(image)
    pixels[..., :3] = to_bytes(high * np.uint16(256) + np.asarray(low)[..., :3])
    image.paste(Image.fromarray(pixels))
    return image


def _other_byte(arguments: Any) -> Any:
    """A decoder's arguments with the byte order of 16-bit colour reversed."""
    if isinstance(arguments, tuple) and arguments:
        return (_other_byte(arguments[0]), *arguments[1:])
    if isinstance(arguments, str) and (found := re.fullmatch(r"(RGB[AX]?;16)([BLN])", arguments)):
        is_big = found[2] == "B" or (found[2] == "N" and sys.byteorder == "big")
        return found[1] + ("L" if is_big else "B")
    return arguments


def _draft(image: Image.Image, side: int, box: Box | None, path: Path) -> Box | None:
    """Ask for a JPEG at the coarsest scale that will do. Returns the box at that scale."""
    size = image.size[::-1] if _turn(image) in _SIDEWAYS else image.size
    left, top, right, bottom = _clipped(box, size, path) if box else (0, 0, *size)
    scale = next((scale for scale in (8, 4, 2) if min(right - left, bottom - top) >= scale * side), 1)
    image.draft(None, (image.width // scale, image.height // scale))
    return box and (round(left / scale), round(top / scale), round(right / scale), round(bottom / scale))


def _turn(image: Image.Image) -> Image.Transpose | None:
    # Pillow's `exif_transpose` also writes all the tags anew, and fails if any one has the wrong type.
    with suppress(Exception):
        return _TURNS.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    return None


def _upright(image: Image.Image) -> Image.Image:
    return image if (turn := _turn(image)) is None else image.transpose(turn)


def _clipped(box: Box, size: tuple[int, int], path: Path) -> Box:
    left, top = max(box[0], 0), max(box[1], 0)
    right, bottom = min(box[2], size[0]), min(box[3], size[1])
    if left >= right or top >= bottom:
        raise ZslError(
            f"{path}: the box at x={box[0]}, y={box[1]} lies outside the {size[0]}×{size[1]} image. "
            "Give the box in pixels of the upright image."
        )
    return left, top, right, bottom
