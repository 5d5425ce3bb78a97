"""The one way from photographs to features, for extracting, fine-tuning, predicting and explaining."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Recipe
from zsltool.data.images import open_image, upright_rgb
from zsltool.data.record import ImageRef
from zsltool.data.transforms import augmented_pixels, centre_pixels
from zsltool.errors import ZslError
from zsltool.features.arrays import Batch, to_arrays, to_features
from zsltool.runtime.hardware import Hardware

if TYPE_CHECKING:  # timm takes seconds to import, and cached features do without it.
    from zsltool.backbone.network import Backbone

Photograph = ImageRef | Image.Image


class Decoded(NamedTuple):
    readable: list[int]
    """The places, among the photographs given, of those in `batch`."""
    batch: Batch
    problems: list[str]
    """A message for each of the others."""


class Encoder(nn.Module):
    """A backbone under a recipe. `tuned` are the blocks whose weights may differ from the pretrained ones."""

    def __init__(self, load: Callable[[], Backbone], recipe: Recipe, hardware: Hardware, tuned: range = range(0)):
        super().__init__()
        self._load, self.recipe, self.hardware, self.tuned = load, recipe, hardware, tuned
        self.frozen = not tuned
        self._backbone: Backbone | None = None

    @property
    def backbone(self) -> Backbone:
        """Loaded when it is first needed."""
        if self._backbone is None:
            from zsltool.backbone.tuning import for_inference, for_training

            prepare = for_inference if self.frozen else for_training
            self._backbone = prepare(self._load(), self.hardware.device, self.hardware.dtype)
        return self._backbone

    def freeze(self) -> Self:
        """From now on compute exactly as `predict` does. The weights can then be neither trained nor saved."""
        from zsltool.backbone.tuning import for_inference

        if not self.frozen:
            self._backbone = for_inference(self.backbone, self.hardware.device, self.hardware.dtype)
            self.frozen = True
        return self

    def tuned_state(self) -> dict[str, Tensor]:
        return self.backbone.state_of(self.tuned) if self.tuned else {}

    def load_tuned_state(self, weights: Mapping[str, Tensor]) -> None:
        self.backbone.load_state_dict(weights, strict=False)

    def decode(
        self, photographs: Sequence[Photograph], augment: str = "none", randoms: Sequence[np.random.Generator] = ()
    ) -> Decoded:
        """What `forward` needs, in the host's memory. Safe in a loading thread. Augmenting takes a generator each."""
        preprocessing, pixels, problems = self.recipe.pixels, {}, []
        for place, photograph in enumerate(photographs):
            try:
                image = open_image(photograph) if isinstance(photograph, ImageRef) else upright_rgb(photograph)
            except ZslError as error:
                problems.append(str(error))
                continue
            if augment == "none":
                pixels[place] = centre_pixels(image, preprocessing)
            else:
                pixels[place] = augmented_pixels(image, preprocessing, augment, randoms[place])
        return Decoded(
            list(pixels), {"pixels": torch.from_numpy(np.stack([*pixels.values()]))} if pixels else {}, problems
        )

    def forward(self, batch: Batch) -> list[Tensor]:
        """The whole token map of each of the recipe's blocks."""
        return self.backbone(self.hardware.to_device(batch["pixels"]), self.recipe.blocks)

    def features_of(self, maps: Sequence[Tensor]) -> Features:
        """A frozen encoder rounds as the cache does, so that a photograph gets one answer by either way."""
        taps, dtype = self.recipe.taps, self.hardware.dtype
        if self.frozen:
            return to_features(to_arrays(maps, self.recipe), taps, dtype)
        return Features.of([whole.to(dtype) for whole in maps], taps)

    @torch.no_grad()
    def features(self, batch: Batch) -> Features:
        return self.features_of(self(batch))
