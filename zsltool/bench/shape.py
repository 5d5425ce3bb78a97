"""CUB's shape at the published width, with random values."""

import numpy as np
import torch

from zsltool.config import presets
from zsltool.config.recipe import Recipe
from zsltool.config.settings import RunSettings
from zsltool.data.record import ClassTable
from zsltool.features.encoder import Encoder
from zsltool.heads.registry import Method
from zsltool.model.model import Model
from zsltool.runtime.hardware import Hardware

ATTRIBUTES, GROUPS, SEEN, UNSEEN = 312, 28, 150, 50
_METHOD = Method.built_in(presets.PAPER_METHOD)


def published_settings() -> RunSettings:
    return _METHOD.settings(presets.paper_settings(_METHOD.name, "cub"), finetunes=True)


def published_model(recipe: Recipe, hardware: Hardware, encoder: Encoder | None = None) -> Model:
    torch.manual_seed(0)
    random, count = np.random.default_rng(0), SEEN + UNSEEN
    names, attribute_names = (tuple(map(str, range(size))) for size in (count, ATTRIBUTES))
    attributes, words = random.random((count, ATTRIBUTES), "f"), random.standard_normal((ATTRIBUTES, 300), "f")
    table = ClassTable(names, np.arange(count) < SEEN, attribute_names, attributes, GROUPS, [])
    return Model(_METHOD.head_type, published_settings().head, recipe.taps, table, words, hardware, encoder)
