"""What is timed: CUB's shape at the published width, and JPEG files, with random values."""

import io
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from zsltool.config import presets
from zsltool.config.recipe import Recipe
from zsltool.config.settings import RunSettings
from zsltool.data.record import ClassTable
from zsltool.features.encoder import Encoder
from zsltool.heads.registry import Method
from zsltool.model.model import Model
from zsltool.runtime.hardware import Hardware

ATTRIBUTES, GROUPS, SEEN, UNSEEN = 312, 28, 150, 50
SMALL, PHONE = (500, 375), (4000, 3000)
_METHOD = Method.built_in(presets.PAPER_METHOD)


def photographs(folder: Path, count: int, size: tuple[int, int]) -> list[Path]:
    """JPEG files with about as many bytes a pixel as a photograph's. They differ only in a comment."""
    content, noise = io.BytesIO(), np.random.default_rng(0).integers(0, 256, (size[1] // 8, size[0] // 8, 3), np.uint8)
    Image.fromarray(noise).resize(size).save(content, "JPEG", quality=85, comment="########")
    paths = [folder / f"{size[0]}-{number}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        path.write_bytes(content.getvalue().replace(b"########", b"%08d" % number, 1))
    return paths


def published_settings() -> RunSettings:
    return _METHOD.settings(presets.paper_settings(_METHOD.name, "cub"), finetunes=True)


def published_model(recipe: Recipe, hardware: Hardware, encoder: Encoder | None = None) -> Model:
    torch.manual_seed(0)
    random, count = np.random.default_rng(0), SEEN + UNSEEN
    names, attribute_names = (tuple(map(str, range(size))) for size in (count, ATTRIBUTES))
    attributes, words = random.random((count, ATTRIBUTES), "f"), random.standard_normal((ATTRIBUTES, 300), "f")
    table = ClassTable(names, np.arange(count) < SEEN, attribute_names, attributes, GROUPS, [])
    return Model(_METHOD.head_type, published_settings().head, recipe.taps, table, words, hardware, encoder)
