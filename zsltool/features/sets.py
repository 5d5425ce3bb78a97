"""The features of a data set's images, wherever they come from: rows that are stored, or an encoder."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from math import ceil, prod
from typing import Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Recipe
from zsltool.data.record import ImageRef
from zsltool.data.transforms import Region
from zsltool.errors import ZslError
from zsltool.features.arrays import Batch, array_names, to_features, token_map
from zsltool.features.encoder import Encoder
from zsltool.features.memo import PooledMemo
from zsltool.runtime.hardware import Hardware
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch

Seed = tuple[int, ...]
POOLED_BATCH = 1024


def partners(values: Tensor) -> Tensor:
    """Each row's partner is half a batch away, so an even split among processes keeps the pairs."""
    return values.roll(len(values) // 2, 0)


def _spliced(values: Tensor, own: float) -> Tensor:
    cut = round(own * values.shape[1])
    return torch.cat([values[:, :cut], partners(values[:, cut:])], 1)


class Rows(Protocol):
    """Named arrays with one row an image, such as the cache's shards."""

    def __len__(self) -> int: ...

    def read(self, images: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]: ...


class VectorRows:
    """Vectors in memory, (images, width), as the rows of `Recipe.of_vectors`."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.vectors = vectors

    def __len__(self) -> int:
        return len(self.vectors)

    def read(self, images: np.ndarray, names: Sequence[str]) -> dict[str, np.ndarray]:
        return {name: self.vectors[images, None].astype(np.float32, copy=False) for name in names}


class FeatureSet(nn.Module):
    """`load` runs ahead in a thread and never touches the device. `forward` turns its batch into features."""

    def __init__(self, recipe: Recipe, hardware: Hardware, encoder: Encoder | None = None) -> None:
        super().__init__()
        self.taps, self.hardware, self.encoder = recipe.taps, hardware, encoder
        self.memo = PooledMemo(self.taps)
        self.pretrained: FeatureSet | None = None
        """What the encoder gives before it is tuned, if that is stored."""
        self.training_part: int | None = None
        """How many images a training step holds at once. Twice as many fit without gradients."""

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.memo.clear()
        return super().train(mode)

    def keep_on_device(self, images: np.ndarray, tokens: bool) -> None:
        """Hold what is loaded for these images on the device, if it fits."""

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        """A `seed` asks for augmentation. Without `tokens`, only pooled vectors will be used."""
        raise NotImplementedError

    def place(self, batch: Batch, tokens: bool) -> Batch:
        """What `load` gave, on the device."""
        return {name: self.hardware.to_device(values) for name, values in batch.items()}

    def mixed(self, batch: Batch, own: float, token_share: float, randoms: Sequence[np.random.Generator]) -> Batch:
        """For tuning an encoder: each image is the share `own` of itself, and the rest is from its partner.

        Stored tokens are first thinned to `token_share`, with a generator for each image.
        """
        raise NotImplementedError

    def _within_memory(self, size: int) -> int:
        return min(size, 2 * (self.training_part or size))

    def batch_size(self, tokens: bool) -> int:
        return self._within_memory(self.hardware.inference_batch)

    def batches(self, requests: Iterable[tuple[np.ndarray, Seed | None]], tokens: bool) -> Iterator[Batch]:
        threads = loading_threads(self.hardware.device)
        for batch in prefetch(lambda request: self.load(request[0], tokens, request[1]), requests, threads):
            yield self.place(batch, tokens)

    def features(self, images: np.ndarray, tokens: bool) -> Iterator[Features]:
        """These images' features in order, a batch at a time, unaugmented and without gradients."""
        self.eval()
        if not tokens and self.memo.holds(images):
            for part in chunks(images, POOLED_BATCH):
                yield Features([], [self.hardware.to_device(pooled) for pooled in self.memo.read(part)])
            return
        parts = list(chunks(images, self.batch_size(tokens)))
        in_training = self.encoder is not None and not self.encoder.frozen
        for part, batch in zip(parts, self.batches(((part, None) for part in parts), tokens), strict=True):
            with torch.no_grad(), self.hardware.autocast() if in_training else nullcontext():
                features = self(batch)
            if in_training:
                self.memo.write(part, features.pooled)
            yield features


class StoredFeatures(FeatureSet):
    """The blocks of `recipe`, read from `rows`."""

    def __init__(self, rows: Rows, recipe: Recipe, hardware: Hardware, encoder: Encoder | None = None) -> None:
        super().__init__(encoder.recipe if encoder else recipe, hardware, encoder)
        self.rows, self.stored = rows, recipe
        self.resident: Batch = {}
        self.slots = np.full(len(rows), -1)

    def names(self, tokens: bool) -> list[str]:
        return array_names(self.stored, tokens)

    def batch_size(self, tokens: bool) -> int:
        return self._within_memory(2 * self.hardware.inference_batch) if tokens else POOLED_BATCH

    def keep_on_device(self, images: np.ndarray, tokens: bool) -> None:
        first = self.rows.read(images[:1], self.names(tokens))
        if len(images) * sum(row.nbytes for row in first.values()) > self.hardware.feature_budget():
            return
        resident: Batch = {}
        size = self.batch_size(tokens)
        for number, batch in enumerate(self.batches(((part, None) for part in chunks(images, size)), tokens)):
            for name, values in batch.items():
                if name not in resident:
                    resident[name] = values.new_empty(len(images), *values.shape[1:])
                resident[name][number * size : number * size + len(values)] = values
        self.resident = resident
        self.slots[images] = np.arange(len(images))

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        names, slots = self.names(tokens), self.slots[images]
        if (slots >= 0).all() and self.resident.keys() >= set(names):
            return {"slots": torch.from_numpy(slots)}
        return {name: torch.from_numpy(values) for name, values in self.rows.read(images, names).items()}

    def place(self, batch: Batch, tokens: bool) -> Batch:
        batch = super().place(batch, tokens)
        return {name: self.resident[name][batch["slots"]] for name in self.names(tokens)} if "slots" in batch else batch

    def forward(self, batch: Batch) -> Features:
        return to_features(batch, self.taps, self.hardware.dtype)


class TailFeatures(StoredFeatures):
    """The stored tokens of the last block of `recipe`, passed through the encoder's later blocks."""

    encoder: Encoder

    def names(self, tokens: bool) -> list[str]:
        return super().names(tokens=True)

    def batch_size(self, tokens: bool) -> int:
        return self._within_memory(self.hardware.inference_batch)

    def mixed(self, batch: Batch, own: float, token_share: float, randoms: Sequence[np.random.Generator]) -> Batch:
        last = self.stored.taps[-1]
        prefix, patches = last.prefix, prod(last.grid)
        drawn = [prefix + random.permutation(patches)[: ceil(token_share * patches)] for random in randoms]
        kept = self.hardware.to_device(torch.from_numpy(np.stack([np.r_[:prefix, places] for places in drawn])))
        images, mixed = torch.arange(len(kept), device=kept.device)[:, None], {}
        for tap in self.stored.taps:
            first, rest = token_map(batch, tap, self.hardware.dtype)[images, kept].tensor_split([prefix], 1)
            mixed[f"tokens/{tap.block}"] = torch.cat([partners(first).lerp(first, own), _spliced(rest, own)], 1)
        return mixed

    def forward(self, batch: Batch) -> Features:
        maps = {tap.block: token_map(batch, tap, self.hardware.dtype) for tap in self.stored.taps}
        after = max(maps)
        if later := [tap.block for tap in self.taps if tap.block > after]:
            maps |= zip(later, self.encoder.backbone.resume(maps[after], after, later), strict=True)
        return self.encoder.features_of([maps[tap.block] for tap in self.taps])


class ImageFeatures(FeatureSet):
    """Images through the encoder, each narrowed to its entry in `regions` if those are given."""

    encoder: Encoder

    def __init__(
        self, images: Sequence[ImageRef], encoder: Encoder, augment: str, regions: Sequence[Region] = ()
    ) -> None:
        super().__init__(encoder.recipe, encoder.hardware, encoder)
        self.images, self.augment, self.regions = images, augment, regions

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        randoms = [np.random.default_rng([*seed, i]) for i in images.tolist()] if seed else []
        photographs = [self.images[i] for i in images.tolist()]
        within = [self.regions[i] for i in images.tolist()] if self.regions else []
        decoded = self.encoder.decode(photographs, self.augment if seed else "none", randoms, within)
        if decoded.problems:
            raise ZslError(decoded.problems[0])
        return decoded.batch

    def mixed(self, batch: Batch, own: float, token_share: float, randoms: Sequence[np.random.Generator]) -> Batch:
        return {"pixels": _spliced(batch["pixels"], own)}

    def forward(self, batch: Batch) -> Features:
        return self.encoder.features_of(self.encoder(batch))
