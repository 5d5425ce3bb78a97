import torch

from zsltool.backbone import loading, names
from zsltool.config.recipe import Preprocessing, Recipe


def backbone(name, weights="random", size=64):
    name = names.full_name(name)
    return loading.load_backbone(name, str(weights), Preprocessing(**loading.own_preprocessing(name, size)))


def recipe_of(network, name, **changes):
    fields = {"depth": network.depth, "taps": network.taps(network.default_blocks), **changes}
    fields |= {"weights": "", "pretraining": "", "precision": "float32", "storage": "float16"}
    return Recipe(backbone=name, preprocessing=network.preprocessing, **fields)


def noise(size=64):
    return torch.randint(256, (2, size, size, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(1))
