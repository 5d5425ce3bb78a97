"""Where a head's features come from. This is all that differs between train-head and finetune."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Tap
from zsltool.data.images import open_image
from zsltool.data.record import ImageRef
from zsltool.data.transforms import augmented_pixels, centre_pixels
from zsltool.runtime.hardware import Hardware
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch
from zsltool.store.shards import Rows, row_bytes
from zsltool.store.tensors import array_names, to_features, token_map
from zsltool.training.memo import PooledMemo

if TYPE_CHECKING:  # timm takes seconds to import, and train-head does without it.
    from zsltool.backbone.network import Backbone

Batch = dict[str, Tensor]
Seed = tuple[int, ...]
POOLED_BATCH = 1024


class Source(nn.Module):
    """`load` runs ahead in a thread, and `forward` turns what it loaded into features."""

    backbone: Backbone | None

    def __init__(self, taps: Sequence[Tap], hardware: Hardware, backbone: Backbone | None = None) -> None:
        super().__init__()
        self.taps, self.hardware, self.backbone = taps, hardware, backbone
        self.memo = PooledMemo(taps)

    def train(self, mode: bool = True) -> Self:
        if mode:
            self.memo.clear()
        return super().train(mode)

    def load_backbone(self, weights: Mapping[str, Tensor]) -> None:
        """Replace some of the backbone's weights."""
        assert self.backbone
        self.memo.clear()
        self.backbone.load_state_dict(weights, strict=False)

    def keep_on_device(self, images: np.ndarray, tokens: bool) -> None:
        """Hold what is loaded for these images on the device, if it fits."""

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        """A `seed` asks for augmentation. Without `tokens`, only pooled vectors will be used."""
        raise NotImplementedError

    def batch_size(self, tokens: bool) -> int:
        return self.hardware.inference_batch

    def prefetch(self, batches: Iterable[tuple[np.ndarray, Seed | None]], tokens: bool) -> Iterator[Batch]:
        threads = loading_threads(self.hardware.device)
        return prefetch(lambda batch: self.load(batch[0], tokens, batch[1]), batches, threads)

    def features(self, images: np.ndarray, tokens: bool) -> Iterator[Features]:
        """These images' features in order, a batch at a time, unaugmented and without gradients."""
        self.eval()
        if not tokens and self.memo.holds(images):
            for part in chunks(images, POOLED_BATCH):
                yield Features([], [self.hardware.to_device(pooled) for pooled in self.memo.read(part)])
            return
        parts = list(chunks(images, self.batch_size(tokens)))
        for part, batch in zip(parts, self.prefetch(((part, None) for part in parts), tokens), strict=True):
            with torch.no_grad(), self.hardware.autocast():
                features = self(batch)
            if self.backbone:
                self.memo.write(part, features.pooled)
            yield features


class CachedSource(Source):
    def __init__(self, rows: Rows, taps: Sequence[Tap], hardware: Hardware, backbone: Backbone | None = None) -> None:
        super().__init__(taps, hardware, backbone)
        self.rows, self.stored = rows, taps
        self.resident: Batch = {}
        self.slots = np.full(len(rows), -1)

    def names(self, tokens: bool) -> list[str]:
        return array_names(self.rows.recipe, self.stored, tokens)

    def batch_size(self, tokens: bool) -> int:
        return 2 * super().batch_size(tokens) if tokens else POOLED_BATCH

    def keep_on_device(self, images: np.ndarray, tokens: bool) -> None:
        layout = {name: self.rows.layout[name] for name in self.names(tokens)}
        if len(images) * row_bytes(layout) > self.hardware.feature_budget():
            return
        resident: Batch = {}
        size = self.batch_size(tokens)
        for number, batch in enumerate(self.prefetch(((part, None) for part in chunks(images, size)), tokens)):
            for name, values in batch.items():
                if name not in resident:
                    resident[name] = values.new_empty(len(images), *values.shape[1:])
                resident[name][number * size : number * size + len(values)] = values
        self.resident = resident
        self.slots[images] = np.arange(len(images))

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        names, slots = self.names(tokens), self.slots[images]
        if (slots >= 0).all() and self.resident.keys() >= set(names):
            index = self.hardware.to_device(torch.from_numpy(slots))
            return {name: self.resident[name][index] for name in names}
        arrays = self.rows.read(images, names)
        return {name: self.hardware.to_device(torch.from_numpy(values)) for name, values in arrays.items()}

    def forward(self, batch: Batch) -> Features:
        return to_features(batch, self.taps, self.hardware.dtype)


class TailSource(CachedSource):
    """Cached tokens of the block `after`, passed through the backbone's later blocks."""

    backbone: Backbone

    def __init__(self, rows: Rows, taps: Sequence[Tap], hardware: Hardware, backbone: Backbone, after: int) -> None:
        super().__init__(rows, taps, hardware, backbone)
        self.stored = rows.recipe.select((after, *(tap.block for tap in taps if tap.block < after)))

    def names(self, tokens: bool) -> list[str]:
        return super().names(tokens=True)

    def batch_size(self, tokens: bool) -> int:
        return self.hardware.inference_batch

    def forward(self, batch: Batch) -> Features:
        maps = {tap.block: token_map(batch, tap, self.hardware.dtype) for tap in self.stored}
        after = max(maps)
        if later := [tap.block for tap in self.taps if tap.block > after]:
            maps |= zip(later, self.backbone.resume(maps[after], after, later), strict=True)
        return Features.of([maps[tap.block].to(self.hardware.dtype) for tap in self.taps], self.taps)


class ImageSource(Source):
    backbone: Backbone

    def __init__(
        self, images: Sequence[ImageRef], taps: Sequence[Tap], hardware: Hardware, backbone: Backbone, augment: str
    ) -> None:
        super().__init__(taps, hardware, backbone)
        self.images, self.augment = images, augment

    def load(self, images: np.ndarray, tokens: bool, seed: Seed | None = None) -> Batch:
        plan, pixels = self.backbone.preprocessing, []
        for i in images.tolist():
            image = open_image(self.images[i])
            if seed is None or self.augment == "none":
                pixels.append(centre_pixels(image, plan))
            else:
                pixels.append(augmented_pixels(image, plan, self.augment, np.random.default_rng([*seed, i])))
        return {"pixels": self.hardware.to_device(torch.from_numpy(np.stack(pixels)))}

    def forward(self, batch: Batch) -> Features:
        maps = self.backbone(batch["pixels"], [tap.block for tap in self.taps])
        return Features.of([whole.to(self.hardware.dtype) for whole in maps], self.taps)
