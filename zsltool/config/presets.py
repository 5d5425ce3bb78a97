"""The authors' recipes, and the results that they published."""

from typing import Any, NamedTuple

from zsltool.errors import UsageError

BENCHMARK_BACKBONE = "vit_base_patch16_224.augreg2_in21k_ft_in1k"
FOLDER_BACKBONE = "vit_small_patch14_dinov2.lvd142m"
"""The default for a user's own folder. docs/backbones.md compares it with others."""
DEFAULT_METHOD = "psvma-hybrid"
POOLED_METHOD = "prototype"
"""The default where the features have no token maps."""
PAPER_METHOD = "psvma+"
"""The default with --preset paper."""
START_NOISE = 0.7
"""The noise that regularises a linear start, as a share of the mean tokens' own deviation."""
IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class PaperImages(NamedTuple):
    backbone: str
    size: int
    resize: int

    def preprocessing(self, size: int) -> dict[str, Any]:
        resize = round(size * self.resize / self.size)
        return {"size": size, "resize": resize, "interpolation": "bilinear", **IMAGENET_STATISTICS}


_PSVMA_IMAGES = PaperImages("vit_base_patch16_224.orig_in21k_ft_in1k", 224, 224)
_DPPN_IMAGES = PaperImages("resnet101.tv_in1k", 448, 480)
_CADA_VAE_IMAGES = PaperImages("resnet101.tv_in1k", 224, 224)

_END_TO_END = {"unfreeze": "all", "layer_decay": 1, "keep_better": False, "track_test": True, "folds": 1}
_PSVMA_SCHEDULE = _END_TO_END | {
    "optimizer": "sgd",
    "lr": 1e-3,
    "backbone_lr": 1e-3,
    "momentum": 0.9,
    "weight_decay": 1e-4,
    "decay_every": 5,
    "steps_per_epoch": 300,
    "batch_size": 48,
    "images_per_class": 3,
    "augment": "crop",
}
_DPPN_SCHEDULE = _END_TO_END | {
    "optimizer": "adam",
    "lr": 2e-4,
    "backbone_lr": 2e-4,
    "momentum": 0.5,
    "weight_decay": 1e-4,
    "epochs": 90,
    "decay_every": 30,
    "batch_size": 64,
    "augment": "resized-crop",
    "frozen_first": True,
}
_CADA_VAE = {
    "hidden_share": 1,
    "centre_inputs": False,
    "optimizer": "amsgrad",
    "lr": 1.5e-4,
    "epochs": 100,
    "decay_every": 100,
    "batch_size": 50,
    "folds": 1,
}
_PSVMA_BY_DATASET: dict[str, dict[str, Any]] = {
    "cub": {"scale": 30, "gamma": 2.0, "epochs": 25},
    "sun": {"scale": 25, "gamma": 1.5, "epochs": 25},
    "awa2": {"scale": 15, "gamma": 2.0, "epochs": 20},
}
_LAMBDA_DEB = {"cub": 0.001, "sun": 0.02, "awa2": 0.5}
_VALUES_PER_ATTRIBUTE = {"cub": 8, "awa2": 25, "apy": 32, "sun": 21}

_DPPN_MODEL = {
    "width": 512,
    "heads": 8,
    "attention_dropout": 0.1,
    "lambda_cl": 1,
    "directions": None,
    "linear_start": False,
}
_PSVMA_MODEL = {
    "lambda_sem": 0.5,
    "lambda_kl": 5,
    "width": None,
    "mix_hidden": 512,
    "enlarge": True,
    "zero_residuals": False,
    "linear_start": False,
}
_AS_PUBLISHED = {"centre_attributes": False, "standardize": False}


def values_per_attribute(dataset: str) -> int:
    return _VALUES_PER_ATTRIBUTE.get(dataset, _VALUES_PER_ATTRIBUTE["cub"])


def check_preset(preset: str | None) -> bool:
    """Whether the paper's preset is asked for."""
    if preset not in (None, "paper"):
        raise UsageError(f"There is no preset '{preset}'. Use --preset paper, or leave it out.")
    return preset is not None


def paper_images(method: str) -> PaperImages:
    return {"dppn": _DPPN_IMAGES, "apn": _DPPN_IMAGES, "cada-vae": _CADA_VAE_IMAGES}.get(method, _PSVMA_IMAGES)


def paper_settings(method: str, dataset: str) -> dict[str, Any]:
    """The published settings. A data set that the paper did not use gets CUB's."""
    psvma = _AS_PUBLISHED | _PSVMA_SCHEDULE | _PSVMA_BY_DATASET.get(dataset, _PSVMA_BY_DATASET["cub"])
    dppn = _AS_PUBLISHED | _DPPN_SCHEDULE
    match method:
        case "psvma+":
            return psvma | _PSVMA_MODEL | {"lambda_deb": _LAMBDA_DEB.get(dataset, _LAMBDA_DEB["cub"])}
        case "baseline":
            return psvma
        case "dppn":
            return dppn | _DPPN_MODEL | {"values_per_attribute": values_per_attribute(dataset)}
        case "apn":
            return dppn
        case "cada-vae":
            return _CADA_VAE
    raise UsageError(f"{method} has no preset. Leave out --preset paper, or give --method psvma+, dppn or cada-vae.")


def figures(unseen: float, seen: float, harmonic: float, zsl: float) -> dict[str, float]:
    return {"unseen": unseen, "seen": seen, "harmonic": harmonic, "zsl": zsl}


PUBLISHED: dict[tuple[str, str], dict[str, float]] = {
    ("psvma+", "cub"): figures(71.8, 77.8, 74.6, 78.8),
    ("psvma+", "sun"): figures(61.5, 49.4, 54.8, 74.5),
    ("psvma+", "awa2"): figures(74.2, 86.4, 79.8, 79.2),
    ("psvma+", "imagenet"): {"zsl": 23.0},
    ("dppn", "cub"): figures(70.2, 77.1, 73.5, 77.8),
    ("dppn", "sun"): figures(47.9, 35.8, 41.0, 61.5),
    ("dppn", "awa2"): figures(63.1, 86.8, 73.1, 73.3),
    ("dppn", "apy"): {"harmonic": 48.4},
}
"""By method and data set. All are test-tuned."""
