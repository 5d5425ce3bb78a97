"""CUB's shape at the published width, with random values."""

import torch
import torch.nn.functional as F

from zsltool.config import presets
from zsltool.config.recipe import Recipe
from zsltool.heads.base import Classes, Task
from zsltool.heads.psvma.head import PSVMA
from zsltool.runtime.hardware import Hardware

ATTRIBUTES, GROUPS, SEEN, UNSEEN = 312, 28, 150, 50


def random_classes(hardware: Hardware) -> Classes:
    return Classes(*F.normalize(torch.rand(SEEN + UNSEEN, ATTRIBUTES, device=hardware.device)).split(SEEN))


def published_head(recipe: Recipe) -> PSVMA:
    torch.manual_seed(0)
    settings = PSVMA.Settings.parse(presets.paper_settings("psvma+", "cub"), "psvma+")
    return PSVMA(settings, Task(recipe.taps, ATTRIBUTES, GROUPS, SEEN, torch.randn(ATTRIBUTES, 300)))
