"""Finding a stage's input: the data set and features that the user means."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.overrides import as_list
from zsltool.config.recipe import Recipe
from zsltool.config.workspace import Location, Workspace
from zsltool.data.copies import find_originals, without_leaks
from zsltool.data.record import TABLE_OPTIONS, Dataset, DataSource
from zsltool.data.sources import BENCHMARKS, make_source
from zsltool.errors import UsageError, ZslError
from zsltool.store.cache import Cache, Extraction
from zsltool.store.run import RunFolder
from zsltool.store.shards import Rows


def command_line(command: str, options: Mapping[str, Any]) -> str:
    """A command that can be pasted into a shell. A list repeats its option, and None leaves it out."""
    words = ["zsltool", command]
    for name, value in options.items():
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                text = ",".join(map(str, each)) if isinstance(each, tuple) else str(each)
                words += [f"--{name.replace('_', '-')}", *([] if each is True else [text])]
    return shlex.join(words)


def source_options(source: DataSource) -> dict[str, Any]:
    options = {name: value or None for name, value in asdict(source).items()}
    return options | {"data_root": source.data_root if source.dataset in BENCHMARKS else None}


def extract_command(extraction: Extraction, **changes: Any) -> str:
    """The command that made these features, with some options changed."""
    choices = extraction.choices
    if choices and "framing" not in choices:  # Format 1 had other defaults.
        choices = choices | {"backbone": choices["backbone"] or extraction.entry.recipe.backbone, "framing": "centre"}
    choices = choices | changes
    choices["blocks"] = tuple(choices.get("blocks") or ()) or None
    return command_line("extract", source_options(extraction.source) | choices)


def choose_source(dataset: Location, workspace: Workspace, **given: Any) -> DataSource:
    """The data set named, or else the current one. `given` are the options that say how to read it.

    How to read a folder's class table is remembered from its latest extraction, until an option says otherwise.
    """
    given = {
        name: as_list(value) if name in ("unseen", "ignore") else value
        for name, value in given.items()
        if value or (name in TABLE_OPTIONS and value is not None)
    }
    extractions = Cache(workspace.cache_dir).extractions()
    if dataset is not None:
        named = make_source(str(dataset), workspace.data_root)
        earlier = next((e.source for e in extractions if e.source.dataset == named.dataset), named)
        remembered = {name: getattr(earlier, name) for name in TABLE_OPTIONS}
        return make_source(str(dataset), workspace.data_root, **remembered | given)
    if not extractions:
        raise UsageError(f"Name the data: --dataset {'|'.join(BENCHMARKS)}|FOLDER.")
    return _moved(extractions[0].source, None, workspace, **given)


def _moved(source: DataSource, dataset: Location, workspace: Workspace, **given: Any) -> DataSource:
    root = workspace.data_root if workspace.data_root_given else Path(source.data_root)
    options: dict[str, Any] = asdict(source) | given | {"dataset": str(dataset or source.dataset), "data_root": root}
    return make_source(**options)


def run_source(run: RunFolder, dataset: Location, workspace: Workspace) -> DataSource:
    """The data set that a run was trained on, which --dataset or --data-root finds after a move."""
    is_its_name = str(dataset) == run.plan.dataset and not Path(run.plan.dataset).is_dir()
    return _moved(run.plan.source, None if is_its_name else dataset, workspace)


def _dataset_meant(dataset: str, extractions: Sequence[Extraction]) -> str:
    """A benchmark or a path. Where no such folder is here, the one extracted folder that has this name."""
    if dataset.lower() in BENCHMARKS:
        return dataset.lower()
    path = Path(dataset).expanduser()
    namesakes = sorted({e.source.dataset for e in extractions if Path(e.source.dataset).name == dataset})
    if path.is_dir() or not namesakes:
        return str(path.resolve())
    if len(namesakes) > 1:
        raise UsageError(f"Several data sets are named {dataset}: {', '.join(namesakes)}. Give --dataset the path.")
    return namesakes[0]


def find_extraction(dataset: Location, backbone: str | None, workspace: Workspace) -> Extraction | None:
    """The latest extraction of this data set with this backbone; either may be left open."""
    extractions = Cache(workspace.cache_dir).extractions()
    meant = None if dataset is None else _dataset_meant(str(dataset), extractions)

    def matches(extraction: Extraction) -> bool:
        source, name = extraction.source, extraction.entry.recipe.backbone
        moved = workspace.data_root_given and source.dataset in BENCHMARKS
        moved = moved and Path(source.data_root) != workspace.data_root.resolve()
        return meant in (None, source.dataset) and not moved and backbone in (None, name, name.partition(".")[0])

    return next(filter(matches, extractions), None)


def choose_extraction(dataset: Location, backbone: str | None, workspace: Workspace) -> Extraction:
    if (found := find_extraction(dataset, backbone, workspace)) is None:
        root = workspace.data_root if workspace.data_root_given else None
        mend = command_line("extract", {"dataset": dataset or "NAME", "data_root": root, "backbone": backbone})
        for earlier in Cache(workspace.cache_dir).extractions()[:1]:
            gone = earlier.source.dataset not in BENCHMARKS and not Path(earlier.source.dataset).exists()
            if gone and dataset and not backbone and Path(dataset).is_dir():  # It has moved, most likely.
                mend = extract_command(replace(earlier, source=replace(earlier.source, dataset=str(dataset))))
        which = "such " if dataset or backbone or root else ""
        raise ZslError(f"There are no {which}features in {workspace.cache_dir} yet. Run `{mend}` first.")
    return found


def with_blocks(
    extraction: Extraction, blocks: Sequence[int], method: str, tokens: bool, workspace: Workspace
) -> Extraction:
    """This extraction, or another of the same images and network, that holds what a head reads."""
    recipe = extraction.entry.recipe
    if tokens and not recipe.has_backbone:
        raise ZslError(
            f"{method} reads token maps, and these features are one given vector an image. Choose a method that "
            "reads pooled vectors, such as --method prototype, or run `zsltool extract` on the images."
        )
    if max(blocks) > recipe.depth:
        raise UsageError(f"{recipe.backbone} has blocks 1 to {recipe.depth}, and no block {max(blocks)}.")
    for other in (extraction, *Cache(workspace.cache_dir).extractions()):
        offered = other.entry.recipe
        if other.source == extraction.source and serves(offered, recipe, blocks, tokens):
            return other
    storage = {"storage": None} if tokens and recipe.storage == "pooled" else {}
    mend = extract_command(extraction, blocks=sorted({*blocks, *recipe.blocks}), **storage)
    raise ZslError(
        f"The cache ({recipe}) lacks {'token maps' if tokens else 'vectors'} of blocks "
        f"{','.join(map(str, blocks))}. Run `{mend}` first."
    )


def serves(offered: Recipe, wanted: Recipe, blocks: Sequence[int], tokens: bool) -> bool:
    enough = set(blocks) <= set(offered.blocks) and not (tokens and not offered.has_tokens)
    return enough and offered.same_backbone(wanted)


def list_problems(heading: str, problems: Sequence[str]) -> ZslError:
    return ZslError("\n  ".join([heading, *problems]))


def with_keys(data: Dataset, workspace: Workspace, problems: list[str] | None = None) -> Dataset:
    """The data set with its images' keys, and no copy of a training image in its test.

    Files that cannot be read are added to `problems`. Without that list, they are an error.
    """
    cache = Cache(workspace.cache_dir)
    keys, unreadable = cache.keys(data)
    if problems is not None:
        problems += unreadable
    elif unreadable:
        raise list_problems("Some images cannot be read. Mend them, then run `zsltool extract`.", unreadable)
    data = replace(data, keys=keys)
    if data.split == "published":
        return data
    return without_leaks(data, find_originals(keys, cache.thumbnails(data) if data.images else None))


def complete_rows(extraction: Extraction, keys: np.ndarray) -> Rows:
    rows = extraction.entry.rows(keys)
    if missing := np.count_nonzero(~rows.found):
        raise ZslError(
            f"{missing} of {len(keys)} images are new, changed or not yet extracted. "
            f"Run `{extract_command(extraction)}`, which does only those."
        )
    return rows
