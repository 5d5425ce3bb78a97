import hashlib
import io
import itertools
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from zsltool.data.images import entries, file_digest, find_images, open_image, upright_rgb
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
    "12-bit.png": (Image.fromarray(DEEP >> 4), {}, GREY),
    "10-bit.tif": (Image.fromarray(DEEP >> 6), {}, GREY),
    "8-bits-of-16.png": (Image.fromarray(DEEP >> 8), {}, GREY),
    "dark-16-bit.png": (Image.fromarray(DEEP // 3), {}, GREY.point(lambda value: value // 3)),
    "hot-pixel.png": (Image.fromarray(np.where(np.arange(DEEP.size).reshape(DEEP.shape), DEEP >> 4, 65535)), {}, GREY),
    "overshoot.tif": (Image.fromarray(np.array(GREY, np.float32) / 250), {}, GREY),
    "bad-profile.jpg": (PICTURE, {"icc_profile": b"not a profile"}, PICTURE),
    "no-ending": (PICTURE, {"format": "JPEG"}, PICTURE),
    "scan.2024": (PICTURE, {"format": "PNG"}, PICTURE),
    "float.tif": (Image.fromarray(np.array(GREY, np.float32) / 255), {}, GREY),
    "transparent.png": (see_through("RGBA"), {}, PICTURE),
    "transparent-grey.png": (see_through("LA"), {}, GREY),
    "transparent-palette.png": (see_through("P"), {}, PICTURE),
    **{f"turned.{ending}": (*turned(), PICTURE) for ending in ("jpg", "png", "webp", "tif", "heic")},
    **{
        f"plain.{ending}": (PICTURE, {}, PICTURE)
        for ending in ("webp", "heic", "bmp", "gif", "mpo", "qoi", "pcx", "tga", "JPG", "HEIC")
    },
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


def save_deep_colour(path, pixels):
    """Pillow cannot write 16-bit colour."""
    height, width, _ = pixels.shape
    if path.suffix == ".png":
        rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
        parts = [
            b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, 2, 0, 0, 0),
            b"IDAT" + zlib.compress(rows),
            b"IEND",
        ]
        chunks = [struct.pack(">I", len(part) - 4) + part + struct.pack(">I", zlib.crc32(part)) for part in parts]
        path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))
    else:
        packed = "packed" in path.name
        data = zlib.compress(pixels.astype("<u2").tobytes()) if packed else pixels.astype("<u2").tobytes()
        tags = {256: width, 257: height, 258: 16, 259: 8 if packed else 1, 262: 2, 273: 8, 277: 3, 279: len(data)}
        listing = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
        path.write_bytes(b"II*\0" + struct.pack("<I", 8 + len(data)) + data + b"\x08\0" + listing + bytes(4))


@pytest.mark.parametrize("name", ["a.png", "a.tif", "packed.tif"])
@pytest.mark.parametrize("bits", [8, 12, 16])
def test_deep_colour_is_not_black(tmp_path, name, bits):
    save_deep_colour(tmp_path / name, np.array(PICTURE, np.uint16) * 257 >> (16 - bits))
    assert np.abs(np.array(open_image(ImageRef(tmp_path / name)), int) - PICTURE).max() <= 1


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_FOR_BLUE = SRGB.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.png", "RGBA"), ("a.png", "P"), ("a.heic", "RGB")])
def test_a_colour_profile_is_applied_once(tmp_path, name, mode):
    swapped = Image.fromarray(np.array(PICTURE)[..., ::-1])
    (swapped.quantize(4) if mode == "P" else swapped.convert(mode)).save(tmp_path / name, icc_profile=RED_FOR_BLUE)
    opened = open_image(ImageRef(tmp_path / name))
    assert np.abs(np.array(opened, int) - PICTURE).mean() < 5
    with Image.open(tmp_path / name) as image:
        assert upright_rgb(image) == opened == upright_rgb(opened)


def test_an_srgb_profile_changes_nothing(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8))
    noise.save(tmp_path / "a.png", icc_profile=SRGB)
    assert open_image(ImageRef(tmp_path / "a.png")).tobytes() == noise.tobytes()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_no_mistyped_exif_tag_gets_a_photograph_refused(tmp_path):
    turned()[0].save(plain := io.BytesIO(), "JPEG")
    tags = (0x010F, 0x011A, 0x0128, 0x0132, 0x02BC, 0x8769, 0x8825)
    for tag, kind, count in itertools.product(tags, range(1, 13), (0, 1, 2)):
        fields = sorted([(0x0112, 3, 1, 6), (tag, kind, count, 8)] + [(0x0128, 3, 1, 2)] * (tag != 0x0128))
        listing = b"".join(struct.pack("<HHII", *field) for field in fields)
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(fields)) + listing + bytes(4)
        segment = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
        (tmp_path / "a.jpg").write_bytes(plain.getvalue()[:2] + segment + plain.getvalue()[2:])
        assert open_image(ImageRef(tmp_path / "a.jpg")).size == PICTURE.size, (tag, kind, count)


def test_the_preview_in_a_raw_file_is_not_taken_for_the_photograph(tmp_path):
    PICTURE.save(tmp_path / "a.nef", "TIFF", tiffinfo={254: 1})
    with pytest.raises(ZslError, match="RAW"):
        open_image(ImageRef(tmp_path / "a.nef"))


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


def test_each_type_of_file_that_is_passed_over_is_named(tmp_path, capsys):
    for name in ["README", "z.mov", "y.CR3", ".DS_Store", *(f"{number}.xmp" for number in range(9))]:
        (tmp_path / name).write_text("not a picture")
    assert not list(find_images([tmp_path]))
    assert "README; y.CR3; z.mov; 0.xmp, 1.xmp and 7 more." in capsys.readouterr().err


@pytest.mark.parametrize("link", ["set/images/wren/up", "set/images/up", "elsewhere/robin/up"])
@pytest.mark.parametrize("target", ["set/images", "set", "."])
def test_a_link_to_a_folder_that_contains_it_adds_no_images(tmp_path, capsys, link, target):
    for folder in ("set/images/wren", "elsewhere/robin"):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.jpg").touch()
    (tmp_path / "set/images/robin").symlink_to(tmp_path / "elsewhere/robin")
    (tmp_path / link).symlink_to(tmp_path / target)
    for entry in entries(tmp_path / "set/images"):
        assert list(find_images([Path(entry)])) == [Path(entry, "a.jpg")]
    assert "up: it is a link to a folder that contains it" in capsys.readouterr().err


def test_digest(tmp_path):
    (tmp_path / "a").write_bytes(b"wren")
    assert file_digest(tmp_path / "a") == hashlib.sha256(b"wren").digest()
    with pytest.raises(ZslError, match="No such file"):
        file_digest(tmp_path / "b")


@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize(("box", "scale"), [(None, 8), ((96, 160, 352, 4000), 4), ((96, 160, 180, 260), 1)])
def test_a_large_jpeg_is_decoded_only_as_finely_as_is_needed(tmp_path, orientation, box, scale):
    picture = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8))
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture.resize((640, 480), Image.Resampling.BICUBIC).save(tmp_path / "a.jpg", exif=exif)
    whole, reduced = open_image(ImageRef(tmp_path / "a.jpg", box)), open_image(ImageRef(tmp_path / "a.jpg", box), 50)
    assert reduced.size == (whole.width // scale, whole.height // scale)
    assert np.abs(np.array(reduced, int) - np.array(whole.reduce(scale))).mean() < 4
