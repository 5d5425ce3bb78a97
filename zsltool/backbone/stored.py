"""backbone.safetensors: a network's weights, and what builds it again without a hub."""

import hashlib
import json
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from zsltool.backbone import vit
from zsltool.backbone.network import Backbone, count_stages
from zsltool.config.recipe import Recipe
from zsltool.errors import ZslError, first_line


def digest(backbone: Backbone) -> str:
    state = hashlib.sha256()
    for name, tensor in sorted(backbone.state_dict().items()):
        state.update(name.encode())
        state.update(tensor.contiguous().numpy().data)
    return state.hexdigest()


def saved(backbone: Backbone) -> bytes:
    """The file's content."""
    blueprint = backbone.blueprint | {"vit": _ordinary_shape(backbone)}
    weights = {key: tensor.contiguous() for key, tensor in backbone.state_dict().items()}
    return safetensors.torch.save(weights, {"zsltool": json.dumps(blueprint)})


def _ordinary_shape(backbone: Backbone) -> dict[str, Any] | None:
    """The shape with which `vit.py` gives this network's features, if there is one."""
    # A network of another kind lacks a part, or its weights do not fit.
    with suppress(AttributeError, IndexError, RuntimeError, TypeError), torch.no_grad():
        shape = vit.Shape.of(backbone.model)
        twin = Backbone(_unfilled(shape), backbone.preprocessing)
        twin.load_state_dict(backbone.state_dict(), assign=True)
        pixels = backbone.blank().random_(generator=torch.Generator().manual_seed(0))
        ours, theirs = (network(pixels, [network.depth])[0] for network in (twin, backbone))
        if backbone.can_resume and (ours - theirs).norm() <= 1e-6 * theirs.norm():
            return asdict(shape)
    return None


def _unfilled(shape: vit.Shape) -> vit.VisionTransformer:
    with torch.device("meta"):
        return vit.VisionTransformer(shape)


def restore_backbone(recipe: Recipe, path: Path) -> Backbone:
    """The network that made a recipe's features. Nothing is fetched."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            blueprint: dict[str, Any] = {"architecture": recipe.backbone, "arguments": {}, "vit": None}
            blueprint |= json.loads((file.metadata() or {}).get("zsltool", "{}"))
            # Copied, because Windows cannot remove a file whose pages are still mapped.
            weights = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        model = _build(blueprint, recipe.pixels.size)
        has_prefix = any(tap.prefix for tap in recipe.taps)
        backbone = Backbone(model, recipe.pixels, recipe.depth > count_stages(model), keep_registers=has_prefix)
        backbone.load_state_dict(weights, assign=bool(blueprint["vit"]))
    except (safetensors.SafetensorError, AssertionError, RuntimeError, TypeError, ValueError) as error:
        raise ZslError(
            f"{path} does not fit {recipe.backbone} as it is built here ({first_line(error)}). "
            "Install the version of timm that it was made with, or extract again."
        ) from error
    backbone.blueprint = blueprint
    return backbone


def _build(blueprint: dict[str, Any], size: int) -> torch.nn.Module:
    if blueprint["vit"]:
        return _unfilled(vit.Shape(**blueprint["vit"]))
    from zsltool.backbone.loading import create_model

    return create_model(blueprint["architecture"], blueprint["arguments"], size)
