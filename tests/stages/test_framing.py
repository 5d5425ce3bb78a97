"""The whole photograph is seen, and every stage sees the same part of it."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import zsltool
from tests.layouts import write_benchmark
from tests.support import QUICK, TINY, zsl
from zsltool.backbone.stored import restore_backbone
from zsltool.data.copies import image_key
from zsltool.data.record import ImageRef
from zsltool.data.shapes import draw_shapes
from zsltool.errors import ZslError
from zsltool.features.encoder import Encoder
from zsltool.runtime.hardware import Hardware
from zsltool.store.cache import Cache

CONVOLUTIONAL = ("--backbone", "test_resnet", "--weights", "random", "--image-size", 192)


def lengthened(path, place, upright=False):
    """The picture as the first, second or last third of a frame of its own background."""
    picture = Image.open(path).convert("RGB")
    side = picture.width
    frame = Image.new("RGB", (side, 3 * side) if upright else (3 * side, side), picture.getpixel((0, 0)))
    frame.paste(picture, (0, place * side) if upright else (place * side, 0))
    return frame


def extracting_encoder(*options):
    draw_shapes(Path("shapes"), images_per_class=2, size=48)
    zsl("extract", "--dataset", "shapes", *options)
    entry = Cache(Path("cache")).extractions()[0].entry
    hardware = Hardware(torch.device("cpu"), entry.recipe.precision)
    return Encoder(lambda: restore_backbone(entry.recipe, entry.backbone_file()), entry.recipe, hardware)


def regions(encoder, photographs):
    return np.array(encoder.look(encoder.decode(photographs)).regions)


@pytest.mark.parametrize("backbone", [TINY, CONVOLUTIONAL])
def test_a_subject_at_the_end_of_a_long_frame_gets_a_second_look(empty, backbone):
    encoder, paths = extracting_encoder(*backbone), sorted(Path("shapes").rglob("*.jpg"))[:12]
    assert (regions(encoder, [ImageRef(path) for path in paths]) == (0, 0, 1, 1)).all()
    right = regions(encoder, [lengthened(path, 2) for path in paths])
    top = regions(encoder, [lengthened(path, 0, upright=True) for path in paths])
    assert np.median(right, 0) == pytest.approx([2 / 3, 0, 1, 1], abs=0.07)
    assert np.median(top, 0) == pytest.approx([0, 0, 1, 1 / 3], abs=0.07)
    look = encoder.look(encoder.decode(frames := [lengthened(path, 2) for path in paths]))
    assert look.pixels.equal(encoder.decode(frames, within=look.regions).batch["pixels"])


@pytest.mark.parametrize(
    ("options", "seen"),
    [(["--framing", "whole"], (0, 1)), (["--framing", "centre"], (0.34, 0.66)), (["--preset", "paper"], (0.33, 0.67))],
)
def test_other_framings_take_one_look(empty, options, seen):
    encoder = extracting_encoder(*TINY, *options)
    frame = lengthened(next(Path("shapes").rglob("*.jpg")), 0)
    assert regions(encoder, [frame])[0, ::2] == pytest.approx(seen, abs=0.01)


@pytest.mark.parametrize("tuning", [(), ("--unfreeze", "all")])
def test_fine_tuning_and_predicting_see_what_extract_saw(empty, tuning, monkeypatch):
    draw_shapes(Path("shapes"), images_per_class=3, size=48)
    for number, path in enumerate(paths := sorted(Path("shapes").rglob("*.jpg"))):
        lengthened(path, number % 3).save(path)
    zsl("extract", "--dataset", "shapes", *TINY)
    zsl("train-head", "--name", "frozen", "--method", "baseline", *QUICK)
    frozen, photographs = zsltool.load("frozen").model.encoder, [ImageRef(path) for path in paths]
    found = regions(frozen, photographs)
    assert (found[:, 2] - found[:, 0] < 0.34).mean() > 0.5
    rows = Cache(Path("cache")).extractions()[0].entry.rows(np.array(list(map(image_key, photographs)), "S32"))
    assert np.isclose(rows.regions(np.arange(len(paths))), found).all(1).mean() > 0.9

    shown, forward = set(), Encoder.forward

    def watched(self, batch):
        shown.update(pixels.numpy().tobytes() for pixels in batch["pixels"])
        return forward(self, batch)

    monkeypatch.setattr(Encoder, "forward", watched)
    settings = "--set", "augment=none", "--set", "backbone_lr=0.01", "--set", "keep_better=false"
    zsl("finetune", "--name", "tuned", "--epochs", 1, *settings, *tuning)
    assert (regions(zsltool.load("tuned").model.encoder, photographs) == found).all()
    extracted = frozen.decode(photographs, within=list(map(tuple, found))).batch["pixels"]
    assert shown == {pixels.numpy().tobytes() for pixels in extracted}


def test_a_folder_and_a_benchmark_have_their_own_default_backbones(empty, monkeypatch):
    def refuse(name, *_):
        raise ZslError(f"asked for {name}")

    monkeypatch.setattr("zsltool.backbone.loading.load_backbone", refuse)
    draw_shapes(Path("shapes"), images_per_class=2, size=48)
    write_benchmark(Path("data"), "awa2")
    assert "asked for vit_small_patch14_dinov2" in zsl("extract", "--dataset", "shapes", status=1).err
    assert "asked for vit_base_patch16_224" in zsl("extract", "--dataset", "awa2", status=1).err
