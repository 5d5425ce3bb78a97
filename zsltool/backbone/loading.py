"""Building a backbone with timm: from a hub, from a file, or at random."""

import logging
import re
from functools import partial
from pathlib import Path
from typing import Any

import timm
import torch
from torch import nn

from zsltool.backbone.checkpoints import Mismatch, read_weights, watch_loading
from zsltool.backbone.names import HUB, RANDOM, published
from zsltool.backbone.network import Backbone, has_token_blocks
from zsltool.config.recipe import Preprocessing
from zsltool.data.problems import short_list
from zsltool.errors import UsageError, ZslError, first_line


def own_preprocessing(name: str, size: int) -> dict[str, Any]:
    """The preprocessing that the weights came with, at this size."""
    config = published(name).config
    return {
        "size": size,
        "resize": max(int(size / config.crop_pct), size),
        "squash": config.crop_mode == "squash",
        "interpolation": config.interpolation,
        "mean": config.mean,
        "std": config.std,
    }


def _is_plain(argument: Any) -> bool:
    if isinstance(argument, list):
        return all(map(_is_plain, argument))
    return bool(re.fullmatch(r"\w*", argument)) if isinstance(argument, str) else not isinstance(argument, dict)


def create_model(architecture: str, arguments: dict[str, Any], size: int, **loading: Any) -> nn.Module:
    """Only timm's own code runs, and only `loading` can make it read or fetch: the rest may come from a stranger."""
    if not timm.is_model(architecture):
        raise ZslError(f"timm {timm.__version__} has no architecture '{architecture}'. Upgrade timm.")
    if odd := [key for key, value in arguments.items() if not _is_plain(value) or re.match("pretrained|cache", key)]:
        raise ZslError(f"The backbone gives {architecture} arguments that are no part of its shape: {short_list(odd)}.")
    name, tag = timm.models.split_model_name_tag(architecture)
    build, options = timm.model_entrypoint(name), {"pretrained_cfg": tag or None, **arguments, "num_classes": 0}
    with torch.device("meta"):
        outline = build(**options)
    if not hasattr(outline, "forward_intermediates") or not (
        has_token_blocks(outline) or hasattr(outline, "feature_info")
    ):
        raise UsageError(f"timm gives no intermediate features for {architecture}. Choose another --backbone.")
    if hasattr(getattr(outline, "patch_embed", None), "img_size"):
        options["img_size"] = size
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return build(**options | loading)


def _filled(name: str, weights: str | None, size: int) -> tuple[nn.Module, Mismatch]:
    """The model with its weights, and the names that the two do not share."""
    source = published(name)
    create = partial(create_model, source.architecture, source.arguments, size)
    if weights == RANDOM:
        return create(), Mismatch()
    # Told of a classifier of another size, timm loads leniently, and leaves it to us to judge what is missing.
    overlay: dict[str, Any] = {"classifier": source.config.classifier or "head", "num_classes": 1}
    loading: dict[str, Any] = {"pretrained": True, "pretrained_cfg_overlay": overlay}
    if name.startswith(HUB):
        loading["pretrained_cfg"] = source.config
    if weights is not None:
        is_jax = weights.endswith(".npz")
        with torch.device("meta"):
            outline = create()
        found = {"file": weights} if is_jax else {"state_dict": read_weights(weights, outline)}
        overlay |= {**found, "custom_load": is_jax, "source": None}
    with watch_loading() as mismatch:
        model: Any = create(**loading)
    model.pretrained_cfg.pop("state_dict", None)
    return model, mismatch


def _wrapped(name: str, model: nn.Module, preprocessing: Preprocessing) -> Backbone:
    """The model as a backbone whose last block is what timm itself calls its features."""
    try:
        backbone = Backbone(model, preprocessing)
        if not backbone.ends_as_timm_does():
            backbone = Backbone(model, preprocessing, final_block=True)
            backbone.taps([backbone.depth])
    except Exception as error:  # Each family fails in its own way.
        own_size = published(name).config.input_size[-1]
        advice = "" if own_size == preprocessing.size else f"Try --image-size {own_size}, which it was made for. "
        raise UsageError(
            f"{name} gives no features at {preprocessing.size} px ({first_line(error)}). "
            f"{advice}Another --backbone may serve."
        ) from error
    return backbone


def load_backbone(name: str, weights: str | None, preprocessing: Preprocessing) -> Backbone:
    """`weights` is a file, "random", or None for the published ones."""
    if weights not in (None, RANDOM) and not Path(weights).is_file():
        raise ZslError(f"--weights {weights}: no such file. Give a checkpoint of {name}, or 'random'.")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    logging.getLogger("timm").setLevel(logging.ERROR)
    try:
        model, mismatch = _filled(name, weights, preprocessing.size)
    except ZslError:
        raise
    except Exception as error:  # timm passes on whatever its hub client or the file's reader raises.
        if weights is not None:
            raise _misfit(name, weights, first_line(error).removeprefix("ValueError: ")) from error
        raise ZslError(
            f"Could not download the weights of {name} from huggingface.co ({first_line(error)}). Connect to the "
            f"network, or fetch model.safetensors elsewhere and run `zsltool extract --backbone {name} --weights FILE`."
        ) from error
    backbone = _wrapped(name, model, preprocessing)
    backbone.blueprint = {"architecture": published(name).architecture, "arguments": published(name).arguments}
    if mismatch.missing and (unfilled := _needed(mismatch.missing, backbone)):
        raise _misfit(name, weights, f"it has nothing for {short_list(unfilled, 3)}")
    # Some of timm's own checkpoints carry parts that it has dropped on purpose.
    if (weights is not None or name.startswith(HUB)) and (surplus := mismatch.surplus(model)):
        raise _misfit(name, weights, f"the network has no place for its {short_list(surplus, 3)}")
    return backbone


def _needed(keys: list[str], backbone: Backbone) -> list[str]:
    """Those of the model's weights and BatchNorm statistics that shape its features."""
    owners = {name.rpartition(".")[0] for name in backbone.block_of}
    return [
        key for key in keys if key in backbone.block_of or (".running_" in key and key.rpartition(".")[0] in owners)
    ]


def _misfit(name: str, weights: str | None, cause: str) -> ZslError:
    subject = "The published checkpoint" if weights is None else f"--weights {weights}"
    return ZslError(f"{subject} does not fit {name} ({cause}). Check --backbone.")
