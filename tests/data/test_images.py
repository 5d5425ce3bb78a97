import hashlib
import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from zsltool.data.images import file_digest, find_images, open_image
from zsltool.data.record import ImageRef
from zsltool.errors import ZslError

COLOURS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (255, 255, 255)]], np.uint8)
PICTURE = Image.fromarray(COLOURS.repeat(32, 0).repeat(48, 1))
GREY = PICTURE.convert("L")


def see_through(mode):
    """The picture with its white quarter transparent over black."""
    pixels = np.array(PICTURE.convert("RGBA"))
    pixels[32:, 48:] = 0
    image = Image.fromarray(pixels)
    return image.quantize(4) if mode == "P" else image.convert(mode)


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return PICTURE.transpose(Image.Transpose.ROTATE_90), {"exif": exif.tobytes()}


DEEP = np.array(GREY, np.uint16) * 257
FORMS = {
    "grey.jpg": (GREY, {}, GREY),
    "cmyk.jpg": (PICTURE.convert("CMYK"), {}, PICTURE),
    "16-bit.png": (Image.fromarray(DEEP), {}, GREY),
    "16-bit.tif": (Image.fromarray(DEEP.astype(">u2")), {}, GREY),
    "float.tif": (Image.fromarray(np.array(GREY, np.float32) / 255), {}, GREY),
    "transparent.png": (see_through("RGBA"), {}, PICTURE),
    "transparent-grey.png": (see_through("LA"), {}, GREY),
    "transparent-palette.png": (see_through("P"), {}, PICTURE),
    **{f"turned.{ending}": (*turned(), PICTURE) for ending in ("jpg", "png", "webp", "tif", "heic")},
    **{f"plain.{ending}": (PICTURE, {}, PICTURE) for ending in ("webp", "heic", "bmp", "gif", "JPG", "HEIC")},
    "Müller 鳥.png": (PICTURE, {}, PICTURE),
    "really-png.jpg": (PICTURE, {"format": "PNG"}, PICTURE),
    "phone.jpg": (PICTURE, {"format": "MPO", "save_all": True, "append_images": [GREY]}, PICTURE),
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_picture(tmp_path, name):
    image, options, expected = FORMS[name]
    image.save(tmp_path / name, **options)
    (path,) = find_images([tmp_path])
    opened = open_image(ImageRef(path))
    assert (opened.mode, opened.size) == ("RGB", PICTURE.size)
    assert np.abs(np.array(opened, float) - np.array(expected.convert("RGB"))).mean() < 5


def test_a_box_is_in_the_upright_image_and_clipped_to_it(tmp_path):
    image, options = turned()
    image.save(path := tmp_path / "a.png", **options)
    assert open_image(ImageRef(path, (48, -5, 200, 32))).getcolors() == [(48 * 32, (40, 200, 40))]
    with pytest.raises(ZslError, match="outside the 96×64 image"):
        open_image(ImageRef(path, (96, 0, 120, 10)))


@pytest.mark.parametrize(("length", "cause"), [(0, "not an image"), (700, "truncated"), (None, "no such file")])
def test_a_broken_image_is_named(tmp_path, length, cause):
    PICTURE.save(whole := tmp_path / "whole.jpg")
    if length is not None:
        (tmp_path / "bad.jpg").write_bytes(whole.read_bytes()[:length])
    with pytest.raises(ZslError, match=rf"bad\.jpg.*{cause}"):
        open_image(ImageRef(tmp_path / "bad.jpg"))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [17_000, 100_000])
def test_too_many_pixels_are_refused_undecoded(tmp_path, side):
    PICTURE.save(path := tmp_path / "huge.png")
    png = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    path.write_bytes(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:])
    with pytest.raises(ZslError, match="pixels is over the limit of 250,000,000"):
        open_image(ImageRef(path))


def test_finding_is_sorted_and_passes_over_junk_and_loops(tmp_path):
    junk = [".DS_Store", "._b.jpg", "Thumbs.db", "__MACOSX/b.jpg", ".thumbs/b.jpg", "notes.txt"]
    for name in ["b.jpg", "a/z.PNG", *junk]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a/loop").symlink_to(tmp_path)
    named = [tmp_path / name for name in ("Thumbs.db", "._b.jpg", "notes.txt", "absent.jpg")]
    assert list(find_images([tmp_path, *named])) == [tmp_path / "a/z.PNG", tmp_path / "b.jpg", *named[2:]]


def test_digest(tmp_path):
    (tmp_path / "a").write_bytes(b"wren")
    assert file_digest(tmp_path / "a") == hashlib.sha256(b"wren").digest()
    with pytest.raises(ZslError, match="No such file"):
        file_digest(tmp_path / "b")
