"""extract: images → features in the cache."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from zsltool.backbone import loading
from zsltool.backbone.network import Backbone
from zsltool.backbone.tuning import for_inference
from zsltool.config import presets
from zsltool.config.workspace import Location, Workspace
from zsltool.console import progress, readable_size, say
from zsltool.data.record import Dataset
from zsltool.data.sources import open_dataset
from zsltool.errors import ZslError
from zsltool.runtime.hardware import Hardware, memory_advice, open_hardware
from zsltool.stages.inputs import choose_source, list_problems, refuse_leaks
from zsltool.stages.networks import feature_choices, prepare_network, store_network
from zsltool.store import shards
from zsltool.store.cache import Cache, Entry, Extraction
from zsltool.store.files import locked
from zsltool.training.extraction import write_features


def extract(
    dataset: Location = None,
    *,
    backbone: str | None = None,
    weights: Location = None,
    image_size: int | None = None,
    blocks: Sequence[int] | str | None = None,
    storage: str | None = None,
    preset: str | None = None,
    method: str = presets.DEFAULT_METHOD,
    precision: str = "auto",
    unseen: Sequence[str] = (),
    class_vectors: Location = None,
    device: str = "auto",
    batch_size: int | None = None,
    workspace: Workspace | None = None,
) -> dict[str, int]:
    """Extract what the cache lacks, and make it current. Returns the counts `extracted` and `reused`.

    With neither a data set nor any choice of features, it brings the current features up to date.
    """
    workspace = workspace or Workspace()
    cache = Cache(workspace.cache_dir)
    data = open_dataset(choose_source(dataset, unseen, class_vectors, workspace))
    choices = feature_choices(backbone, weights, image_size, blocks, storage, preset, method, precision)
    current = cache.extractions()[0] if dataset is None and not any(choices.values()) else None
    with open_hardware(device, current.entry.recipe.precision if current else precision) as hardware:
        if current:
            recipe, choices = current.entry.recipe, current.choices
            network = loading.restore_backbone(recipe, current.entry.backbone_file())
        else:
            network, recipe = prepare_network(choices, hardware)
        seen = data.classes.seen
        say(f"{data.name}: {len(data.images)} images, {seen.sum()} seen classes and {(~seen).sum()} unseen")
        say(f"Features: {recipe}, in {recipe.precision} on {hardware.device}. Pretraining: {recipe.pretraining}.")
        earlier = next((e.source for e in cache.extractions() if e.source.dataset == data.source.dataset), None)
        if earlier and (released := sorted({*earlier.unseen} - {*data.source.unseen})):
            say(f"No longer held out, since --unseen does not name them: {', '.join(released)}")
        for note in data.notes:
            say(note)
        keys, problems = cache.keys(data)
        refuse_leaks(data, keys, problems)
        entry = store_network(network, recipe, cache, hardware)
        with locked(entry.folder) if hardware.is_first else nullcontext():
            todo = hardware.broadcast(_missing(entry, keys) if hardware.is_first else keys)
            problems += _extract(network, entry, data, keys, todo, hardware, batch_size or hardware.inference_batch)
        if problems:
            raise list_problems(
                f"{len(problems)} of the images cannot be read. The others are extracted and kept: mend or "
                "remove these, then run the same command.",
                problems,
            )
        if hardware.is_first:
            cache.make_current(Extraction(data.source, entry, choices))
    return {"extracted": len(todo), "reused": len(keys) - len(todo)}


def _missing(entry: Entry, keys: np.ndarray) -> np.ndarray:
    """The readable images without a row. Copies of one image share a row."""
    first = np.sort(np.unique(keys, return_index=True)[1])
    return first[(keys[first] != b"") & ~entry.rows(keys[first]).found]


def _extract(
    network: Backbone,
    entry: Entry,
    data: Dataset,
    keys: np.ndarray,
    todo: np.ndarray,
    hardware: Hardware,
    batch_size: int,
) -> list[str]:
    if not len(todo):
        return []
    recipe = entry.recipe
    needed, free = len(todo) * shards.row_bytes(shards.layout(recipe)), shutil.disk_usage(entry.folder).free
    space = (
        f"{len(todo)} images to extract need {readable_size(needed)} in {entry.folder}, with {readable_size(free)} free"
    )
    if hardware.broadcast(needed > free):
        raise ZslError(f"{space}. Make room, or choose another --cache-dir, fewer --blocks or --storage int8|pooled.")
    say(space)
    # Each process takes whole batches, so that every image meets the same arithmetic as in one process.
    mine = todo[np.arange(len(todo)) // batch_size % hardware.processes == hardware.rank]
    network = for_inference(network, hardware.device, hardware.dtype)
    with progress("Extracting", len(mine)) as advance, memory_advice(f"Lower --batch-size from {batch_size}."):
        problems = write_features(network, recipe, data.images, keys, mine, entry.folder, hardware, batch_size, advance)
    return [problem for found in hardware.gather(problems) for problem in found]
