"""Running a backbone over images and writing the shards."""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from zsltool.backbone.network import Backbone
from zsltool.config.recipe import Recipe
from zsltool.console import Advance
from zsltool.data.images import open_image
from zsltool.data.record import ImageRef
from zsltool.data.transforms import centre_pixels
from zsltool.errors import ZslError
from zsltool.runtime.hardware import Hardware
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch
from zsltool.store import shards
from zsltool.store.tensors import to_arrays

SHARD_BYTES, SHARD_IMAGES = 2**27, 1024
"""A shard's greatest size: what a kill can cost, and what extraction holds in memory."""


def write_features(
    backbone: Backbone,
    recipe: Recipe,
    images: Sequence[ImageRef],
    keys: np.ndarray,
    todo: np.ndarray,
    folder: Path,
    hardware: Hardware,
    batch_size: int,
    advance: Advance,
) -> list[str]:
    """Extract the images at `todo`. Returns a message for each that could not be decoded."""
    layout = shards.layout(recipe)
    per_shard = min(SHARD_BYTES // shards.row_bytes(layout), SHARD_IMAGES)
    problems: list[str] = []

    def decode(batch: np.ndarray) -> tuple[list[int], torch.Tensor | None]:
        pixels = {}
        for i in batch.tolist():
            try:
                pixels[i] = centre_pixels(open_image(images[i]), recipe.preprocessing)
            except ZslError as error:
                problems.append(str(error))
        stacked = hardware.to_device(torch.from_numpy(np.stack(list(pixels.values())))) if pixels else None
        return list(pixels), stacked

    def commit(done: list[int], batches: list[dict[str, torch.Tensor]]) -> None:
        arrays = {name: np.concatenate([batch[name].cpu().numpy() for batch in batches]) for name in layout}
        batches.clear()
        for name, rows in arrays.items():
            if rows.dtype != np.int8 and len(bad := np.flatnonzero(~_finite_rows(rows))):
                raise ZslError(
                    f"The features of {images[done[bad[0]]].path} at block {name.partition('/')[2]} are not "
                    "finite in float16. The weights may be damaged: check --weights, or try other --blocks."
                )
        shards.write_shard(folder, keys[done], arrays)

    done: list[int] = []
    batches: list[dict[str, torch.Tensor]] = []
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer, torch.inference_mode():
        for decoded, pixels in prefetch(decode, chunks(todo, batch_size), loading_threads(hardware.device)):
            if pixels is not None:
                done += decoded
                batches.append(to_arrays(backbone(pixels, recipe.blocks), recipe))
            advance(len(decoded))
            if len(done) + batch_size > per_shard and done:
                if writing:
                    writing.result()
                writing, done, batches = writer.submit(commit, done, batches), [], []
        if writing:
            writing.result()
    if done:
        commit(done, batches)
    return sorted(problems)


def _finite_rows(rows: np.ndarray) -> np.ndarray:
    flat = torch.from_numpy(rows).flatten(1)
    return (flat.amax(1).isfinite() & flat.amin(1).isfinite()).numpy()
