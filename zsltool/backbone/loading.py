"""Building a backbone: from a hub, from a file, at random, or again from a recipe."""

import difflib
import hashlib
import logging
import re
from pathlib import Path
from typing import Any

import safetensors.torch
import timm
import torch
from timm.models import get_pretrained_cfg, split_model_name_tag
from torch import nn

from zsltool.backbone.network import Backbone, has_token_blocks
from zsltool.config.recipe import Preprocessing, Recipe
from zsltool.errors import UsageError, ZslError

RANDOM = "random"
_OVERLAP = "which may include the unseen classes"
_CORPORA = {
    "in21k": f"ImageNet-21k, {_OVERLAP}",
    "in22k": f"ImageNet-21k, {_OVERLAP}",
    "in12k": f"ImageNet-12k, {_OVERLAP}",
    "lvd": f"LVD, web-scale, {_OVERLAP}",
    **dict.fromkeys(("laion", "openai", "webli", "dfn", "datacomp", "swag", "ig1b"), f"web-scale data, {_OVERLAP}"),
}


def full_name(name: str) -> str:
    """The timm name with its pretraining tag."""
    architecture, tag = split_model_name_tag(name.removeprefix("timm/"))
    known = timm.list_pretrained(f"{architecture}.*") if timm.is_model(architecture) else None
    if known is None or (tag and f"{architecture}.{tag}" not in known):
        names = known or timm.list_pretrained()
        alike = [other for other in names if all(word in other for word in re.split(r"[\W_]+", name.lower()))]
        close = alike[:3] or difflib.get_close_matches(name, names, 3)
        raise UsageError(
            f"timm has no backbone '{name}'. Give --backbone a name from timm.list_pretrained()"
            + (f", such as {', '.join(close)}." if close else ".")
        )
    config = get_pretrained_cfg(architecture)
    tag = tag or (config.tag if config else "") or ""
    return f"{architecture}.{tag}" if tag else architecture


def pretraining(name: str, weights: str | None) -> str:
    """What the weights were trained on, as far as their timm tag tells."""
    if weights is not None:
        return "none (random weights)" if weights == RANDOM else f"unknown (weights from {Path(weights).name})"
    tag = split_model_name_tag(name)[1]
    found = next((text for mark, text in _CORPORA.items() if mark in tag), None)
    only_1k = tag.endswith("in1k") and "_ft_" not in tag
    return f"{found or ('ImageNet-1k' if only_1k else f'see the model card, {_OVERLAP}')} ({tag})"


def own_preprocessing(name: str, size: int) -> dict[str, Any]:
    """The preprocessing that the weights came with, at this size."""
    config = get_pretrained_cfg(name) or timm.models.PretrainedCfg()
    return {
        "size": size,
        "resize": max(int(size / config.crop_pct), size),
        "squash": config.crop_mode == "squash",
        "interpolation": config.interpolation,
        "mean": config.mean,
        "std": config.std,
    }


def _create(name: str, size: int, **options: Any) -> nn.Module:
    with torch.device("meta"):
        outline = timm.create_model(name)
    if not hasattr(outline, "forward_intermediates") or not (
        has_token_blocks(outline) or hasattr(outline, "feature_info")
    ):
        raise UsageError(f"timm gives no intermediate features for {name}. Choose another --backbone.")
    if hasattr(getattr(outline, "patch_embed", None), "img_size"):
        options["img_size"] = size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return timm.create_model(name, num_classes=0, **options)


def load_backbone(name: str, weights: str | None, preprocessing: Preprocessing) -> Backbone:
    """`weights` is a file, "random", or None for the published ones."""
    options: dict[str, Any] = {"pretrained": weights != RANDOM}
    if weights not in (None, RANDOM):
        if not Path(weights).is_file():
            raise ZslError(f"--weights {weights}: no such file. Give a checkpoint of {name}, or 'random'.")
        options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": weights.endswith(".npz")}
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return Backbone(_create(name, preprocessing.size, **options), preprocessing)
    except ZslError:
        raise
    except Exception as error:  # timm passes on whatever its hub client or the file's reader raises.
        cause = f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:200]}"
        if weights is not None:
            raise ZslError(f"--weights {weights} does not fit {name} ({cause}). Check --backbone.") from error
        raise ZslError(
            f"Could not download the weights of {name} from huggingface.co ({cause}). Connect to the network, "
            f"or fetch model.safetensors elsewhere and run `zsltool extract --backbone {name} --weights FILE`."
        ) from error


def restore_backbone(recipe: Recipe, weights: Path) -> Backbone:
    backbone = Backbone(_create(recipe.backbone, recipe.preprocessing.size), recipe.preprocessing)
    backbone.load_state_dict(safetensors.torch.load_file(weights))
    return backbone


def digest(backbone: Backbone) -> str:
    state = hashlib.sha256()
    for name, tensor in sorted(backbone.state_dict().items()):
        state.update(name.encode())
        state.update(tensor.contiguous().numpy().data)
    return state.hexdigest()
