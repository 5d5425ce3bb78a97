"""Photographs or vectors → a run's embeddings of them. Those of files are kept in the cache, and used again."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.config.recipe import Recipe
from zsltool.console import say
from zsltool.data import vectors
from zsltool.data.copies import image_key
from zsltool.data.images import find_images
from zsltool.data.record import ImageRef
from zsltool.errors import UsageError, ZslError
from zsltool.features.arrays import array_names
from zsltool.features.encoder import Decoded, Encoder, Photograph
from zsltool.features.sets import POOLED_BATCH
from zsltool.model.model import Model
from zsltool.runtime.hardware import memory_advice
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch
from zsltool.store.cache import Cache
from zsltool.store.run import RunFolder
from zsltool.store.shards import KEY, Rows

Input = str | os.PathLike[str] | ImageRef | Image.Image | np.ndarray
"""A file or folder, a picture that is open already, or an array: pixels, or vectors for a run on given vectors."""


class Embedded(NamedTuple):
    """A batch of those inputs that could be read."""

    places: list[int]
    """Among all the inputs, a folder's images counted one by one."""
    names: list[str]
    keys: np.ndarray
    """Content keys. Empty for a picture that came from no file."""
    embeddings: Tensor
    observed: np.ndarray
    """What the run's reader saw of each attribute, (B, A). Without a reader it has no columns."""


def as_inputs(given: Input | Iterable[Input]) -> Iterable[Input]:
    return [given] if isinstance(given, str | os.PathLike | ImageRef | Image.Image | np.ndarray) else given


def embed_inputs(
    model: Model, run: RunFolder, inputs: Iterable[Input], cache: Cache | None, problems: list[str]
) -> Iterator[Embedded]:
    """Each input that cannot be read adds a message to `problems`."""
    if model.encoder is None:
        return _embed_vectors(model, inputs)
    return _embed_photographs(model, run, _photographs(inputs), cache, problems)


def _is_vectors(given: Input) -> bool:
    if isinstance(given, str | os.PathLike):
        return Path(given).suffix.lower() in vectors.SUFFIXES and not Path(given).is_dir()
    return isinstance(given, np.ndarray | list) and np.ndim(given) < 3


def _embed_vectors(model: Model, inputs: Iterable[Input]) -> Iterator[Embedded]:
    width, start = model.head.task.taps[0].width, 0
    for given in inputs:
        if not _is_vectors(given):
            raise UsageError(
                "This run was trained on given vectors, so it cannot read photographs. "
                f"Give vectors of {width} values, in a {' or '.join(vectors.SUFFIXES)} file."
            )
        if isinstance(given, str | os.PathLike):
            matrix, name, first = vectors.read_vectors(Path(given), width=width), f"{given}:{{}}", 0
        else:
            matrix, name, first = (
                vectors.checked_vectors(np.asarray(given), "The array", width=width),
                "<vector {}>",
                start,
            )
        for part in chunks(np.arange(len(matrix)), POOLED_BATCH):
            features = Features([], [model.hardware.to_device(torch.from_numpy(matrix[part, None]))])
            names = [str(first + row).join(name.rsplit("{}", 1)) for row in part.tolist()]
            keys, embeddings = vectors.row_keys(matrix[part]), model.embed(features).cpu()
            yield Embedded((start + part).tolist(), names, keys, embeddings, np.zeros((len(part), 0)))
        start += len(matrix)


def _photographs(inputs: Iterable[Input]) -> Iterator[tuple[str, Photograph]]:
    for number, given in enumerate(inputs):
        if isinstance(given, np.ndarray):
            if given.dtype != np.uint8 or given.shape[2:] not in ((), (3,), (4,)) or given.ndim < 2:
                raise UsageError(f"An image array is uint8, height × width × 3, and not {given.dtype} {given.shape}.")
            yield f"<image {number}>", Image.fromarray(given)
        elif isinstance(given, Image.Image):
            yield getattr(given, "filename", "") or f"<image {number}>", given
        elif isinstance(given, ImageRef):
            yield str(given.path), given
        elif _is_vectors(given):
            raise UsageError(f"{given} holds vectors, and this run reads photographs. Give image files or folders.")
        else:
            yield from ((str(path), ImageRef(path)) for path in find_images([Path(given)]))


def _key(photograph: Photograph) -> bytes:
    with suppress(ZslError):  # Decoding reports the file.
        return image_key(photograph) if isinstance(photograph, ImageRef) else b""
    return b""


def _embedded_and_observed(model: Model, encoder: Encoder, decoded: Decoded) -> Tensor:
    look = encoder.look(decoded)
    embeddings = model.embed(features := encoder.features_of(look.maps))
    observed = [model.reader.observe(model.patches(features, look.pixels))] if model.reader else []
    return torch.cat([embeddings, *observed], 1).cpu()


def _embed_photographs(
    model: Model,
    run: RunFolder,
    photographs: Iterator[tuple[str, Photograph]],
    cache: Cache | None,
    problems: list[str],
) -> Iterator[Embedded]:
    encoder, hardware = model.encoder, model.hardware
    assert encoder
    # An image's row in the cache is its embedding, then the traits observed in it.
    size, traits = model.embedding_size, len(model.reader.places) if model.reader else 0
    recipe = Recipe.of_vectors(size + traits, "embeddings", f"{run.embedding_key}-{hardware.precision}")
    (array,), entry = array_names(recipe, tokens=False), cache.entry(recipe) if cache else None
    stored = Rows(entry.folder, recipe, np.zeros(0, KEY)) if entry else None

    def load(batch: list[tuple[str, Photograph]]) -> tuple[list[str], np.ndarray, np.ndarray, Tensor, list[Photograph]]:
        keys = np.array([_key(photograph) for _, photograph in batch], KEY)
        embeddings, known = torch.zeros(len(batch), recipe.taps[0].width), np.zeros(len(batch), bool)
        if stored is not None and (known := (rows := stored.of(keys)).found).any():
            embeddings[known] = torch.from_numpy(rows.read(np.flatnonzero(known), [array])[array][:, 0])
        todo = [photograph for (_, photograph), have in zip(batch, known, strict=True) if not have]
        return [name for name, _ in batch], keys, known, embeddings, todo

    batches = iter(lambda: list(islice(photographs, hardware.inference_batch)), [])
    start, reused, writer = 0, 0, None
    with ExitStack() as stack, memory_advice("Try --device cpu."):
        for names, keys, known, embeddings, todo in prefetch(load, batches, loading_threads(hardware.device)):
            # A large file takes as long to decode as to look at, and the two are quicker in turns than side by side.
            decoded = encoder.decode(todo, threads=torch.get_num_threads())
            problems += decoded.problems
            if len(new := np.flatnonzero(~known)[decoded.readable]):
                embeddings[new] = _embedded_and_observed(model, encoder, decoded)
            if entry and len(kept := new[keys[new] != b""]):
                with suppress(PermissionError):  # A cache that cannot be written costs only time.
                    entry.create(recipe)
                    writer = writer or stack.enter_context(entry.writer())
                    writer.add(keys[kept], {array: embeddings[kept, None].numpy()})
            if len(good := np.union1d(np.flatnonzero(known), new)):
                places, observed = (start + good).tolist(), embeddings[good, size:].numpy()
                yield Embedded(places, [names[i] for i in good], keys[good], embeddings[good, :size], observed)
            start, reused = start + len(names), reused + int(known.sum())
    if reused:
        say(f"Reused the features of {reused} of {start} photographs.")
