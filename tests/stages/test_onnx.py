import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import zsltool
from tests.support import QUICK, ROOT, TINY, settings, zsl
from zsltool.config.recipe import Preprocessing
from zsltool.data import transforms
from zsltool.model import portable


@pytest.mark.parametrize(("interpolation", "squash"), [("bicubic", True), ("bilinear", False)])
@pytest.mark.parametrize("size", [(20, 31), (333, 100)])
def test_the_graph_resizes_as_pillow_does(interpolation, squash, size):
    steps = Preprocessing(size=32, resize=36, squash=squash, interpolation=interpolation, mean=(0,), std=(1,))
    image = Image.fromarray(np.random.default_rng(0).integers(60, 200, (*size[::-1], 3), np.uint8))
    expected = transforms.square_pixels(image, steps, transforms.choose_region(size, steps))
    region = portable.first_region(torch.tensor(size).float(), steps)
    found = portable.square_pixels(torch.tensor(np.array(image)).permute(2, 0, 1).float(), region, steps)
    assert np.abs(found[0].numpy() - expected).max() <= 1


def test_the_exported_default_answers_as_predict_does_without_torch(work):
    zsl("extract", "--dataset", "shapes", *TINY, "--precision", "float32")
    zsl("train-head", *QUICK, *settings(precision="float32"))
    shutil.copytree("shapes/images/plain_red_star", "examples/a new class")
    zsl("update", "--examples", "examples")
    zsl("export", "--format", "onnx", "--out", "exported")
    assert str(ROOT).encode() not in Path("exported/model.onnx").read_bytes()
    photographs = sorted(Path("shapes/images").glob("*/001.jpg"))[::3]
    long = Image.new("RGB", (200, 48), "white")
    long.paste(Image.open(photographs[0]), (150, 0))
    long.save("long.png")
    Image.new("RGB", (50, 70)).save("black.png")
    photographs += ["examples/a new class/001.jpg", "long.png", "black.png"]

    Path("blocked").mkdir()
    for name in ("torch", "zsltool"):
        Path("blocked", f"{name}.py").write_text("raise ImportError")
    command = [sys.executable, ROOT / "examples/predict_with_onnx.py", "exported", *photographs]
    lines = subprocess.check_output(command, text=True, env=os.environ | {"PYTHONPATH": "blocked"}).splitlines()
    for line, item in zip(lines, zsltool.load().predict(photographs), strict=True):
        _, answer, probability = line.split("\t")
        assert answer == (item["answer"] or "none of these")
        assert float(probability) == pytest.approx(item["predictions"][0]["probability"], abs=0.03)
