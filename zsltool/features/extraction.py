"""Running an encoder over a data set's images."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from zsltool.console import progress
from zsltool.data.record import ImageRef
from zsltool.data.transforms import WHOLE, Region
from zsltool.errors import ZslError
from zsltool.features.arrays import to_arrays
from zsltool.features.encoder import Decoded, Encoder
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch


def extracted(
    encoder: Encoder, images: Sequence[ImageRef], todo: np.ndarray, batch_size: int, problems: list[str]
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """Batches of the images at `todo`, with their arrays. Those that cannot be decoded are added to `problems`."""

    loaders = loading_threads(encoder.hardware.device)

    def decode(part: np.ndarray) -> tuple[np.ndarray, Decoded]:
        return part, encoder.decode([images[i] for i in part.tolist()], threads=torch.get_num_threads() // loaders)

    for part, decoded in prefetch(decode, chunks(todo, batch_size), loaders):
        problems += decoded.problems
        if not len(done := part[decoded.readable]):
            continue
        with torch.inference_mode():
            look = encoder.look(decoded)
            arrays = to_arrays(look.maps, encoder.recipe)
        for name, rows in arrays.items():
            largest = torch.maximum(rows.flatten(1).amax(1), -rows.flatten(1).amin(1)).cpu()
            if not (finite := largest.isfinite()).all():
                raise ZslError(
                    f"The features of {images[done[int(finite.byte().argmin())]].path} at block "
                    f"{name.partition('/')[2]} are not finite. The weights may be damaged: check "
                    "--weights, or try other --blocks."
                )
            if rows.is_floating_point() and "scales" not in name and largest.max() <= torch.finfo(torch.float16).max:
                arrays[name] = rows.half()
        if encoder.recipe.pixels.search:
            arrays["regions"] = torch.tensor(look.regions, dtype=torch.float64)
        yield done, {name: rows.cpu().numpy() for name, rows in arrays.items()}


def subject_regions(encoder: Encoder, images: Sequence[ImageRef]) -> list[Region]:
    """The part of each image that its features come from."""
    regions, hardware = [WHOLE] * len(images), encoder.hardware
    if encoder.recipe.pixels.search is None:
        return regions
    parts = list(chunks(np.arange(len(images)), hardware.inference_batch))
    batches = prefetch(lambda part: encoder.decode([images[i] for i in part]), parts, loading_threads(hardware.device))
    with progress("Finding subjects", len(images)) as advance:
        for part, decoded in zip(parts, batches, strict=True):
            for image, region in zip(part[decoded.readable], encoder.regions(decoded), strict=True):
                regions[image] = region
            advance(len(part))
    return regions
