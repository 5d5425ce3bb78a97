"""The one way from photographs to features, for extracting, fine-tuning, predicting and explaining."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Recipe, Search
from zsltool.data.images import open_image, upright_rgb
from zsltool.data.record import ImageRef
from zsltool.data.transforms import WHOLE, Region, choose_region, side_needed, square_pixels
from zsltool.errors import ZslError
from zsltool.features import subject
from zsltool.features.arrays import Batch, to_arrays, to_features
from zsltool.runtime.hardware import Hardware
from zsltool.runtime.prefetch import in_parallel

if TYPE_CHECKING:  # timm takes seconds to import, and cached features do without it.
    from zsltool.backbone.network import Backbone

Photograph = ImageRef | Image.Image


class View(NamedTuple):
    """What the network is shown of one photograph."""

    photograph: Photograph
    size: tuple[int, int]
    """Of the photograph as it was decoded."""
    region: Region
    """In shares of the photograph."""
    pixels: np.ndarray


def _stacked(views: Iterable[View]) -> Tensor:
    return torch.from_numpy(np.stack([view.pixels for view in views]))


def _places(flags: Tensor) -> list[int]:
    return flags.nonzero()[:, 0].tolist()


class Decoded(NamedTuple):
    readable: list[int]
    """The places, among the photographs given, of those in `batch`."""
    batch: Batch
    problems: list[str]
    """A message for each of the others."""
    views: list[View]
    """One for each row of `batch`."""


class Look(NamedTuple):
    maps: list[Tensor]
    """The whole token map of each of the recipe's blocks."""
    regions: list[Region]
    """The part of each photograph that its maps cover, in shares of its width and height."""
    pixels: Tensor
    """Those that gave the maps, in the host's memory."""


class Encoder(nn.Module):
    """A backbone under a recipe. `tuned` are the blocks whose weights may differ from the pretrained ones.

    A fine-tuned backbone leaves the search for subjects to `finder`, the encoder that extracted its features.
    """

    def __init__(
        self,
        load: Callable[[], Backbone],
        recipe: Recipe,
        hardware: Hardware,
        tuned: range = range(0),
        finder: Encoder | None = None,
    ) -> None:
        super().__init__()
        self.finder = finder
        self.load, self.recipe, self.hardware, self.tuned = load, recipe, hardware, tuned
        self.frozen = not tuned
        self._backbone: Backbone | None = None

    @property
    def backbone(self) -> Backbone:
        """Loaded when it is first needed."""
        if self._backbone is None:
            from zsltool.backbone.tuning import for_inference, for_training

            prepare = for_inference if self.frozen else for_training
            self._backbone = prepare(self.load(), self.hardware.device, self.hardware.dtype)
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
        self,
        photographs: Sequence[Photograph],
        augment: str = "none",
        randoms: Sequence[np.random.Generator] = (),
        within: Sequence[Region] = (),
        threads: int = 1,
    ) -> Decoded:
        """What `forward` needs, in the host's memory. Safe in a loading thread.

        Augmenting takes a generator each. `within` narrows each photograph to a region that `look` found.
        """

        def attempt(place: int) -> View | str:
            random = None if augment == "none" else randoms[place]
            try:
                return self._view(photographs[place], within[place] if within else WHOLE, augment, random)
            except ZslError as error:
                return str(error)

        # An open picture may be given twice, and Pillow cannot load one from two threads.
        are_files = all(isinstance(photograph, ImageRef) for photograph in photographs)
        found = in_parallel(attempt, range(len(photographs)), threads if are_files else 1)
        views = {place: view for place, view in enumerate(found) if isinstance(view, View)}
        problems = [problem for problem in found if isinstance(problem, str)]
        batch = {"pixels": _stacked(views.values())} if views else {}
        return Decoded(list(views), batch, problems, list(views.values()))

    def _view(
        self,
        photograph: Photograph,
        within: Region,
        augment: str = "none",
        random: np.random.Generator | None = None,
    ) -> View:
        preprocessing = self.recipe.pixels
        if isinstance(photograph, ImageRef):
            image = open_image(photograph, side_needed(preprocessing, within, augment))
        else:
            image = upright_rgb(photograph)
        left, top, right, bottom = region = choose_region(image.size, preprocessing, within, augment, random)
        pixels, (width, height) = square_pixels(image, preprocessing, region), image.size
        shares = left / width, top / height, right / width, bottom / height
        return View(photograph, image.size, shares, pixels[:, ::-1] if random and random.random() < 0.5 else pixels)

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
    def look(self, decoded: Decoded) -> Look:
        """Look at each photograph, and again at its subject where the recipe's search finds one."""
        views, search = decoded.views, self.recipe.pixels.search
        regions = self.finder.regions(decoded) if self.finder else [view.region for view in views]
        if self.finder:
            found = zip(views, regions, strict=True)
            views = [view if region == view.region else self._view(view.photograph, region) for view, region in found]
        elif search and (rows := self._searched_rows(views, search)):
            return self._look_twice(views, rows, search)
        return Look(self({"pixels": (pixels := _stacked(views))}), regions, pixels)

    @torch.no_grad()
    def regions(self, decoded: Decoded) -> list[Region]:
        """Those of `look`. The network runs only on the photographs that it may narrow."""
        regions, search = [view.region for view in decoded.views], self.recipe.pixels.search
        if search and (rows := self._searched_rows(decoded.views, search)):
            found = self._look_twice([decoded.views[row] for row in rows], list(range(len(rows))), search)
            for row, region in zip(rows, found.regions, strict=True):
                regions[row] = region
        return regions

    def _look_twice(self, views: Sequence[View], rows: list[int], search: Search) -> Look:
        """Only the views at `rows` may get a second look."""
        maps, regions, pixels = self._maps_to_the_end(views), [view.region for view in views], _stacked(views)
        sizes = self.hardware.to_device(torch.tensor([views[row].size for row in rows], dtype=torch.float32))
        candidate = subject.propose(maps[-1][rows], sizes, search)
        if tried := _places(candidate.is_promising):
            squares = [(views[rows[at]].photograph, tuple(candidate.regions[at].tolist())) for at in tried]
            closer = in_parallel(lambda square: self._view(*square), squares, torch.get_num_threads())
            second_maps = self._maps_to_the_end(closer)
            for at in _places(subject.shows_subject(second_maps[-1], candidate.only(tried), search)):
                row = rows[tried[at]]
                regions[row], pixels[row] = squares[at][1], torch.tensor(closer[at].pixels)
                for first, second in zip(maps, second_maps, strict=True):
                    first[row] = second[at]
        return Look(maps[: len(self.recipe.taps)], regions, pixels)

    def _searched_rows(self, views: Sequence[View], search: Search) -> list[int]:
        sizes = torch.tensor([view.size for view in views]).reshape(-1, 2)
        return _places(subject.can_gain(sizes, self.recipe.pixels.size, search))

    def _maps_to_the_end(self, views: Sequence[View]) -> list[Tensor]:
        """The recipe's maps, then that of the backbone's last block if it is not among them."""
        blocks = sorted({*self.recipe.blocks, self.recipe.depth})
        return self.backbone(self.hardware.to_device(_stacked(views)), blocks)

    @torch.no_grad()
    def features(self, decoded: Decoded) -> Features:
        return self.features_of(self.look(decoded).maps)
