"""extract: images, or a file of vectors → features in the cache."""

import shutil
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from zsltool.backbone.stored import restore_backbone
from zsltool.config import presets
from zsltool.config.recipe import Recipe
from zsltool.config.workspace import Location, Workspace
from zsltool.console import progress, readable_size, say
from zsltool.data.record import Dataset
from zsltool.data.sources import open_dataset
from zsltool.data.vectors import read_vectors
from zsltool.errors import UsageError, ZslError
from zsltool.features.arrays import array_names
from zsltool.features.encoder import Encoder
from zsltool.features.extraction import extracted
from zsltool.features.sets import POOLED_BATCH, VectorRows
from zsltool.runtime.hardware import memory_advice, open_hardware
from zsltool.runtime.prefetch import chunks
from zsltool.store import shards
from zsltool.store.cache import Cache, Entry, Extraction
from zsltool.store.files import locked
from zsltool.workflow.inputs import choose_source, list_problems, with_keys
from zsltool.workflow.recipes import feature_choices, prepare_backbone, store_backbone


def extract(
    dataset: Location = None,
    *,
    backbone: str | None = None,
    weights: Location = None,
    image_size: int | None = None,
    framing: str | None = None,
    blocks: Sequence[int] | str | None = None,
    storage: str | None = None,
    preset: str | None = None,
    method: str = presets.PAPER_METHOD,
    precision: str = "auto",
    unseen: Sequence[str] = (),
    class_vectors: Location = None,
    features: Location = None,
    class_column: str | None = None,
    ignore: Sequence[str] | None = None,
    merge_rows: bool | None = None,
    text_encoder: Location = None,
    device: str = "auto",
    batch_size: int | None = None,
    workspace: Workspace | None = None,
) -> dict[str, int]:
    """Extract what the cache lacks, and make it current. Returns the counts `extracted` and `reused`.

    With neither a data set nor any choice of features, it brings the current features up to date.
    """
    workspace = workspace or Workspace()
    cache = Cache(workspace.cache_dir)
    choices = feature_choices(backbone, weights, image_size, blocks, storage, preset, method, precision, framing)
    table = {"class_column": class_column, "ignore": ignore, "merge_rows": merge_rows, "text_encoder": text_encoder}
    source = choose_source(dataset, workspace, unseen=unseen, class_vectors=class_vectors, features=features, **table)
    data = open_dataset(replace(source, features=None) if any(choices.values()) and not features else source)
    if data.vectors_file:
        return _store_vectors(data, choices, workspace)

    current = cache.extractions()[0] if dataset is None and not any(choices.values()) else None
    with open_hardware(device, current.entry.recipe.precision if current else precision) as hardware:
        if current:
            recipe, choices = current.entry.recipe, current.choices
            network = restore_backbone(recipe, current.entry.backbone_file())
        else:
            network, recipe = prepare_backbone(choices, hardware, data.source.dataset)
        say(f"Features: {recipe}, in {recipe.precision} on {hardware.device}. Pretraining: {recipe.pretraining}.")
        problems: list[str] = []
        data = _announced(data, workspace, problems)
        entry = store_backbone(network, recipe, cache, hardware)
        with locked(entry.folder) if hardware.is_first else nullcontext():
            todo = hardware.broadcast(_missing(entry, data.keys) if hardware.is_first else data.keys)
            encoder = Encoder(lambda: network, recipe, hardware)
            problems += _extract(encoder, entry, data, todo, batch_size or hardware.inference_batch)
        if problems:
            raise list_problems(
                f"{len(problems)} of the images cannot be read. The others are extracted and kept: mend or "
                "remove these, then run the same command.",
                problems,
            )
        if hardware.is_first:
            cache.make_current(Extraction(data.source, entry, choices))
    return {"extracted": len(todo), "reused": len(data.keys) - len(todo)}


def _announced(data: Dataset, workspace: Workspace, problems: list[str]) -> Dataset:
    """The data set with its keys, after saying what it holds."""
    seen = data.classes.seen
    say(f"{data.name}: {len(data.labels)} images, {seen.sum()} seen classes and {(~seen).sum()} unseen")
    sources = (extraction.source for extraction in Cache(workspace.cache_dir).extractions())
    earlier = next((source for source in sources if source.dataset == data.source.dataset), None)
    if earlier and (released := sorted({*earlier.unseen} - {*data.source.unseen})):
        say(f"No longer held out, since --unseen does not name them: {', '.join(released)}")
    data = with_keys(data, workspace, problems)
    for note in data.notes:
        say(note)
    return data


def _missing(entry: Entry, keys: np.ndarray) -> np.ndarray:
    """The readable images without a row. Copies of one file share a row."""
    first = np.sort(np.unique(keys, return_index=True)[1])
    return first[(keys[first] != b"") & ~entry.rows(keys[first]).found]


def _store_vectors(data: Dataset, choices: dict[str, Any], workspace: Workspace) -> dict[str, int]:
    assert data.vectors_file
    if chosen := [f"--{name.replace('_', '-')}" for name, value in choices.items() if value]:
        raise UsageError(f"The features are those in {data.vectors_file}, so leave out {' and '.join(chosen)}.")
    vectors, cache = read_vectors(data.vectors_file, rows=len(data.labels)), Cache(workspace.cache_dir)
    recipe = Recipe.of_vectors(vectors.shape[1])
    say(f"Features: {recipe}, from {data.vectors_file}")
    data, entry = _announced(data, workspace, []), cache.entry(recipe)
    entry.create(recipe)
    with locked(entry.folder), entry.writer() as writer:
        for part in chunks(todo := _missing(entry, data.keys), POOLED_BATCH):
            writer.add(data.keys[part], VectorRows(vectors).read(part, array_names(recipe, tokens=False)))
    cache.make_current(Extraction(data.source, entry, {}))
    return {"extracted": len(todo), "reused": len(vectors) - len(todo)}


def _extract(encoder: Encoder, entry: Entry, data: Dataset, todo: np.ndarray, batch_size: int) -> list[str]:
    """Returns a message for each image that could not be decoded."""
    if not len(todo):
        return []
    hardware, problems = encoder.hardware, list[str]()
    needed, free = len(todo) * shards.row_bytes(shards.layout(entry.recipe)), shutil.disk_usage(entry.folder).free
    space = f"The new features need {readable_size(needed)} in {entry.folder}, with {readable_size(free)} free"
    if hardware.broadcast(needed > free):
        raise ZslError(f"{space}. Make room, or choose another --cache-dir, fewer --blocks or --storage int8|pooled.")
    say(space)
    # Each process takes whole batches, so that every image meets the same arithmetic as in one process.
    mine = todo[np.arange(len(todo)) // batch_size % hardware.processes == hardware.rank]
    with (
        progress("Extracting", len(mine)) as advance,
        memory_advice(f"Lower --batch-size from {batch_size}."),
        entry.writer() as writer,
    ):
        for done, arrays in extracted(encoder, data.images, mine, batch_size, problems):
            writer.add(data.keys[done], arrays)
            advance(len(done))
    return sorted(problem for found in hardware.gather(problems) for problem in found)
