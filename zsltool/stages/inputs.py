"""Finding a stage's input: the data set and features that the user means."""

import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config.recipe import Recipe
from zsltool.config.settings import as_list
from zsltool.config.workspace import Location, Workspace
from zsltool.data.record import Dataset, DataSource
from zsltool.data.sources import BENCHMARKS, leaks, make_source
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
    return {
        "dataset": source.dataset,
        "data_root": source.data_root if source.dataset in BENCHMARKS else None,
        "unseen": source.unseen or None,
        "class_vectors": source.class_vectors,
    }


def extract_command(extraction: Extraction, **changes: Any) -> str:
    """The command that made these features, with some options changed."""
    choices = extraction.choices | changes
    choices["blocks"] = tuple(choices["blocks"] or ()) or None
    return command_line("extract", source_options(extraction.source) | choices)


def choose_source(
    dataset: Location, unseen: Sequence[str], class_vectors: Location, workspace: Workspace
) -> DataSource:
    """The data set named, or else the current one."""
    vectors, unseen = Path(class_vectors) if class_vectors else None, as_list(unseen)
    if dataset is not None:
        return make_source(str(dataset), workspace.data_root, unseen, vectors)
    extractions = Cache(workspace.cache_dir).extractions()
    if not extractions:
        raise UsageError(f"Name the data: --dataset {'|'.join(BENCHMARKS)}|FOLDER.")
    current = extractions[0].source
    root = workspace.data_root if workspace.data_root_given else Path(current.data_root)
    earlier_vectors = Path(current.class_vectors) if current.class_vectors else None
    return make_source(current.dataset, root, unseen or current.unseen, vectors or earlier_vectors)


def run_source(run: RunFolder, dataset: Location, workspace: Workspace) -> DataSource:
    """The data set that a run was trained on, which --dataset or --data-root finds after a move."""
    source = run.plan.source
    root = workspace.data_root if workspace.data_root_given else Path(source.data_root)
    named = source.dataset if dataset is None or str(dataset) == run.plan.dataset else str(dataset)
    return make_source(named, root, source.unseen, Path(source.class_vectors) if source.class_vectors else None)


def find_extraction(dataset: Location, backbone: str | None, workspace: Workspace) -> Extraction | None:
    """The latest extraction of this data set with this backbone; either may be left open."""

    def matches(extraction: Extraction) -> bool:
        source, name = extraction.source, extraction.entry.recipe.backbone
        folder = Path(source.dataset)
        named = dataset is None or str(dataset).lower() == source.dataset
        if not named and folder.is_absolute():
            named = folder == Path(str(dataset)).resolve() or folder.name == str(dataset)
        moved = workspace.data_root_given and source.dataset in BENCHMARKS
        moved = moved and Path(source.data_root) != workspace.data_root.resolve()
        return named and not moved and backbone in (None, name, name.partition(".")[0])

    return next(filter(matches, Cache(workspace.cache_dir).extractions()), None)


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


def with_blocks(extraction: Extraction, blocks: Sequence[int], tokens: bool, workspace: Workspace) -> Extraction:
    """This extraction, or another of the same images and network, that holds what a head reads."""
    recipe = extraction.entry.recipe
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
    enough = set(blocks) <= set(offered.blocks) and not (tokens and offered.storage == "pooled")
    return enough and offered.same_network(wanted)


def list_problems(heading: str, problems: Sequence[str]) -> ZslError:
    return ZslError("\n  ".join([heading, *problems]))


def readable_keys(dataset: Dataset, workspace: Workspace) -> np.ndarray:
    keys, problems = Cache(workspace.cache_dir).keys(dataset)
    if problems:
        raise list_problems("Some images cannot be read. Mend them, then run `zsltool extract`.", problems)
    refuse_leaks(dataset, keys)
    return keys


def refuse_leaks(dataset: Dataset, keys: np.ndarray, problems: Sequence[str] = ()) -> None:
    """A benchmark is used as published, its few duplicates included: `check` counts them."""
    if dataset.source.dataset not in BENCHMARKS and (leaked := leaks(dataset, keys)):
        raise list_problems("Some images are in both train and test.", [*leaked, *problems])


def complete_rows(extraction: Extraction, keys: np.ndarray) -> Rows:
    rows = extraction.entry.rows(keys)
    if missing := np.count_nonzero(~rows.found):
        raise ZslError(
            f"{missing} of {len(keys)} images are new, changed or not yet extracted. "
            f"Run `{extract_command(extraction)}`, which does only those."
        )
    return rows
