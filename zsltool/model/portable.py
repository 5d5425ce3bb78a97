"""A model as plain tensor operations, from one photograph's pixels to the classes' probabilities, for ONNX."""

import torch
from torch import Tensor, nn

from zsltool.backbone.features import Features
from zsltool.config.recipe import Preprocessing
from zsltool.features import subject
from zsltool.model.model import Model


def _cubic(distance: Tensor) -> Tensor:
    near, far = (1.5 * distance - 2.5) * distance**2 + 1, -0.5 * (distance - 1) * (distance - 2) ** 2
    return torch.where(distance < 1, near, far * (distance < 2))


def _resampling(length: int, start: Tensor, end: Tensor, preprocessing: Preprocessing) -> Tensor:
    """The matrix by which Pillow resizes the pixels from `start` to `end` of one side, (size, length)."""
    step = (end - start) / preprocessing.size
    centres = start + (torch.arange(preprocessing.size) + 0.5) * step
    distance = (torch.arange(length) + 0.5 - centres[:, None]).abs() / step.clamp_min(1)
    weights = _cubic(distance) if preprocessing.interpolation == "bicubic" else (1 - distance).clamp_min(0)
    return weights / weights.sum(1, keepdim=True)


def square_pixels(photograph: Tensor, region: Tensor, preprocessing: Preprocessing) -> Tensor:
    """(3, height, width) and a region in pixels → (1, size, size, 3)."""
    down = _resampling(photograph.shape[1], region[1], region[3], preprocessing)
    across = _resampling(photograph.shape[2], region[0], region[2], preprocessing)
    return (down @ photograph @ across.T).round().clamp(0, 255).permute(1, 2, 0)[None]


def first_region(size: Tensor, preprocessing: Preprocessing) -> Tensor:
    """What the first look sees of a photograph of this width and height: all of it, or its centre crop."""
    resized = torch.full_like(size, preprocessing.resize)
    resized = resized if preprocessing.squash else (resized * size / size.amin(0)).floor()
    start = ((resized - preprocessing.size) / 2).round()
    return torch.cat([start * size / resized, (start + preprocessing.size) * size / resized])


class Portable(nn.Module):
    """uint8 (height, width, 3), or one vector for a model without an encoder → probabilities (C,) and "is none"."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.head, self.decision, self.rows = model.head, model.decision, nn.Buffer(model.rows)
        self.score, self.familiarity = model.score_tensor, model.familiarity
        self.handicaps = nn.Buffer(model.decision.gamma * torch.from_numpy(model.classes.seen).float())
        self.recipe = model.encoder.recipe if model.encoder else None
        if encoder := model.encoder:
            self.backbone = encoder.load()
            self.finder = encoder.finder.load() if encoder.finder else None

    def _maps(self, photograph: Tensor) -> list[Tensor]:
        """`Encoder.look`, for one photograph."""
        assert self.recipe
        recipe, preprocessing, search = self.recipe, self.recipe.pixels, self.recipe.pixels.search
        size = torch.stack(
            [torch.ones_like(line, dtype=torch.float32).sum() for line in (photograph[0, :, 0], photograph[:, 0, 0])]
        )
        photograph = photograph.permute(2, 0, 1).float()
        first = square_pixels(photograph, first_region(size, preprocessing), preprocessing)
        if search is None:
            return self.backbone(first, recipe.blocks)
        finder, blocks = self.finder or self.backbone, sorted({*recipe.blocks, recipe.depth})
        maps = finder(first, blocks)
        candidate = subject.propose(maps[-1], size[None], search)

        def look_again() -> tuple[Tensor, ...]:
            second = square_pixels(photograph, candidate.regions[0] * size.repeat(2), preprocessing)
            closer = finder(second, blocks)
            is_kept = subject.shows_subject(closer[-1], candidate, search)
            pairs = zip((second, *closer), (first, *maps), strict=True)
            return tuple(torch.where(is_kept, *pair).contiguous() for pair in pairs)

        def stay() -> tuple[Tensor, ...]:
            return tuple(value.clone(memory_format=torch.contiguous_format) for value in (first, *maps))

        is_worth_it = candidate.is_promising & subject.can_gain(size[None], preprocessing.size, search)
        pixels, *maps = torch.cond(is_worth_it, look_again, stay)
        return self.backbone(pixels, recipe.blocks) if self.finder else maps[: len(recipe.taps)]

    def forward(self, given: Tensor) -> tuple[Tensor, Tensor]:
        features = (
            Features.of(self._maps(given), self.recipe.taps) if self.recipe else Features([], [given[None, None]])
        )
        embedding = self.head.embed(features)
        scores = self.score(embedding)
        familiarity = self.familiarity(embedding, scores.argmax(1))
        scores = scores[0] - self.handicaps
        familiarity = scores.amax(0) if familiarity is None else familiarity[0]
        temperature, threshold = self.decision.temperature or scores.std(correction=0) / 2, self.decision.threshold
        return (scores / temperature).softmax(0), familiarity < (-torch.inf if threshold is None else threshold)
