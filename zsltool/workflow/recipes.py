"""From a user's choices to a backbone and its recipe."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from zsltool.backbone import loading, names, stored
from zsltool.backbone.network import Backbone
from zsltool.config import presets
from zsltool.config.framings import Framing, framed
from zsltool.config.recipe import Preprocessing, Recipe, Storage
from zsltool.config.settings import parse_blocks
from zsltool.config.workspace import Location
from zsltool.data.sources import BENCHMARKS
from zsltool.errors import UsageError
from zsltool.runtime.hardware import Hardware
from zsltool.store.cache import Cache, Entry

IMAGE_SIZES = range(16, 2049)


def feature_choices(
    backbone: str | None,
    weights: Location,
    image_size: int | None,
    blocks: Sequence[int] | str | None,
    storage: str | None,
    preset: str | None,
    method: str,
    precision: str,
    framing: str | None = None,
) -> dict[str, Any]:
    """The options of `extract` that choose a recipe, as plain JSON. What was not chosen is None."""
    return {
        "backbone": backbone,
        "weights": weights and (str(weights) if weights == names.RANDOM else str(Path(weights).absolute())),
        "image_size": image_size,
        "blocks": _check_blocks(blocks),
        "storage": storage,
        "preset": preset,
        "method": method if preset else None,
        "precision": None if precision == "auto" else precision,
        "framing": framing,
    }


def _check_blocks(blocks: Sequence[int] | str | None) -> list[int] | None:
    try:
        return None if blocks is None else list(parse_blocks(blocks))
    except ValueError as error:
        raise UsageError(f"--blocks {blocks}: {error}.") from None


def prepare_backbone(choices: dict[str, Any], hardware: Hardware, dataset: str = "") -> tuple[Backbone, Recipe]:
    """The network and recipe that the user's choices amount to, for a benchmark's name or a folder."""
    storage = choices["storage"] or "float16"
    if storage not in get_args(Storage):
        raise UsageError(f"--storage is one of {', '.join(get_args(Storage))}, not '{storage}'.")
    paper = presets.paper_images(choices["method"]) if presets.check_preset(choices["preset"]) else None
    framing = choices.get("framing") or ("centre" if paper else "subject")
    if framing not in get_args(Framing):
        raise UsageError(f"--framing is one of {', '.join(get_args(Framing))}, not '{framing}'.")
    usual = presets.BENCHMARK_BACKBONE if dataset in BENCHMARKS else presets.FOLDER_BACKBONE
    name = names.full_name(choices["backbone"] or (paper.backbone if paper else usual))
    size = choices["image_size"]
    size = (paper.size if paper else 224) if size is None else size
    if size not in IMAGE_SIZES:
        raise UsageError(f"--image-size is between {IMAGE_SIZES[0]} and {IMAGE_SIZES[-1]}, not {size}.")
    preprocessing = Preprocessing(**(paper.preprocessing(size) if paper else loading.own_preprocessing(name, size)))
    network = loading.load_backbone(name, choices["weights"], preprocessing)
    blocks = choices["blocks"] or network.default_blocks
    if blocks[0] < 1 or blocks[-1] > network.depth:
        raise UsageError(f"{name} has blocks 1 to {network.depth}. Choose --blocks among them.")
    try:
        taps, (last,) = network.taps(blocks), network.taps([network.depth])
    except (RuntimeError, AssertionError) as error:
        raise UsageError(f"{name} cannot run at {size} px ({error}). Choose another --image-size.") from error
    return network, Recipe(
        backbone=name,
        weights=stored.digest(network),
        pretraining=names.pretraining(name, choices["weights"]),
        depth=network.depth,
        preprocessing=framed(preprocessing, framing, name, last.grid),  # type: ignore[arg-type]
        taps=taps,
        precision=hardware.precision,
        storage=storage,  # type: ignore[arg-type]
    )


def store_backbone(network: Backbone, recipe: Recipe, cache: Cache, hardware: Hardware) -> Entry:
    """The recipe's cache entry, made if need be."""
    entry = cache.entry(recipe)
    if hardware.is_first:
        entry.create(recipe, lambda: stored.saved(network))
    return hardware.broadcast(entry)
