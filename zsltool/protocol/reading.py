"""Fitting the reader of traits to some training photographs, and finding which traits it can read.

Shapes: n images, N patches, P places, A attributes, K colours. The constants were chosen on training images.
"""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from zsltool.config.recipe import Recipe
from zsltool.console import progress
from zsltool.data.colour_names import COLOURS, SAMPLES, named_colours, part_named
from zsltool.data.encoding import readable
from zsltool.data.images import open_image
from zsltool.data.record import Dataset
from zsltool.data.transforms import WHOLE, Region, choose_region, side_needed, square_pixels
from zsltool.features.sets import FeatureSet, ImageFeatures, StoredFeatures
from zsltool.heads.statistics import regularized
from zsltool.model.reader import Patches, Reader
from zsltool.protocol.places import PlaceFinder
from zsltool.protocol.splits import final_split
from zsltool.runtime.prefetch import chunks, loading_threads, prefetch
from zsltool.store.shards import Rows

MOST_IMAGES, MOST_VALUES = 1000, 2**27
"""The sample is cut to this many images, and to this many values of their tokens."""
FOLDS, FEWEST_CLASSES, RIDGE = 3, 3, 1.0
COLOUR_SKILL, OTHER_SKILL = 0.5, 0.6
"""What a reliable trait needs. One that is read from tokens can score by telling kinds apart, so it needs more."""
SKILL_BY_CHANCE = 1.5
"""Over the root of the number of classes, it is what a trait may reach by luck."""
_IMAGES_AT_ONCE = 64


@torch.no_grad()
def fit_reader(data: Dataset, features: FeatureSet, recipe: Recipe) -> Reader | None:
    """None without token maps, without traits that a person could look for, or with too few classes to check it."""
    table, tap = data.classes, features.taps[-1]
    images = _sample(data, min(MOST_IMAGES, MOST_VALUES // (tap.patches * tap.width)))
    classes, ranks = np.unique(data.labels[images], return_inverse=True)
    is_trait = readable(table.encoding)
    has_tokens = not isinstance(features, StoredFeatures) or features.stored.has_tokens
    if not (has_tokens and data.images and is_trait.any() and len(classes) >= FEWEST_CLASSES):
        return None
    targets, folds = torch.from_numpy(table.attributes[data.labels[images]]), torch.from_numpy(ranks % FOLDS)
    colours = torch.from_numpy(named_colours(table.attribute_names) & is_trait[:, None]).float()
    is_colour = colours.any(1)
    places = _places(table.attribute_names, is_colour.tolist())
    sample = _patches(data, features, recipe, images, with_pixels=bool(is_colour.any()))

    finder = PlaceFinder(sample, places[is_colour], colours[is_colour], targets[:, is_colour])
    keys, held_out = finder.keys(torch.arange(len(images))), torch.zeros_like(targets)
    for fold in range(FOLDS):
        rows = (folds == fold).nonzero()[:, 0]
        held_out[rows[:, None], is_colour] = finder.shares(rows, fitted_on=(folds != fold).nonzero()[:, 0])
    # As large as the table's values. There is no offset, so no red in the pixels is no red observed.
    scales = (targets.square().mean(0) / held_out.square().mean(0).clamp_min(1e-4)).sqrt()
    colour_weights, held_out = colours * scales[:, None], held_out * scales

    token_weights, offsets = torch.zeros(len(places), tap.width), torch.zeros(len(places))
    pooled = torch.cat([part.attention(keys) @ part.tokens for part in _in_parts(sample)])
    is_estimated = torch.from_numpy(is_trait) & ~is_colour
    for place in places[is_estimated].unique().tolist():
        here, vectors = is_estimated & (places == place), pooled[:, place]
        token_weights[here], offsets[here] = _ridge(vectors, targets[:, here])
        for fold in range(FOLDS):
            rows, others = (folds == fold).nonzero()[:, 0], folds != fold
            weights, offset = _ridge(vectors[others], targets[others][:, here])
            held_out[rows[:, None], here] = vectors[rows] @ weights.T + offset

    skill = F.cosine_similarity(held_out - held_out.mean(0), targets - targets.mean(0), dim=0)
    skill[~torch.from_numpy(is_trait) | (targets == targets[0]).all(0)] = torch.nan
    is_reliable = skill > torch.where(is_colour, COLOUR_SKILL, OTHER_SKILL).clamp_min(
        SKILL_BY_CHANCE / len(classes) ** 0.5
    )
    return Reader(keys, places, colour_weights, token_weights, offsets, skill, is_reliable)


def _sample(data: Dataset, count: int) -> np.ndarray:
    """Training images of the described classes: the first of each class, then the second of each, and so on."""
    images = final_split(data).train
    images = images[np.isin(data.labels[images], np.flatnonzero(data.classes.attributes.any(1)))]
    labels = data.labels[images]
    order = labels.argsort(kind="stable")
    turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return images[order[turns.argsort(kind="stable")][:count]]


def _places(names: tuple[str, ...], is_colour: list[bool]) -> Tensor:
    """Each part that has colours gets a place, which its other traits share. The rest get the whole subject."""
    parts = [part_named(name) for name in names]
    coloured = dict.fromkeys(part for part, flag in zip(parts, is_colour, strict=True) if flag)
    numbers = {part: number for number, part in enumerate(coloured)}
    found = (numbers.get(part) if part or flag else None for part, flag in zip(parts, is_colour, strict=True))
    return torch.tensor([len(numbers) if number is None else number for number in found])


def _regions(features: FeatureSet, images: np.ndarray) -> list[Region]:
    """The part of each image that its features come from."""
    if isinstance(features, StoredFeatures) and isinstance(features.rows, Rows):
        return features.rows.regions(images)
    found = features.regions if isinstance(features, ImageFeatures) else ()
    return [found[image] if found else WHOLE for image in images.tolist()]


def _patches(data: Dataset, features: FeatureSet, recipe: Recipe, images: np.ndarray, with_pixels: bool) -> Patches:
    """On the CPU, with the tokens in half precision."""
    tap, preprocessing = features.taps[-1], recipe.pixels
    quick = preprocessing.model_copy(update={"size": SAMPLES * max(tap.grid), "interpolation": "nearest"})
    regions = dict(zip(images.tolist(), _regions(features, images), strict=True))

    def pixels(image: int) -> np.ndarray:
        if not with_pixels:
            return np.zeros((1, 1, 3), np.uint8)
        picture = open_image(data.images[image], side_needed(quick, regions[image]))
        region = choose_region(picture.size, preprocessing, regions[image])
        return square_pixels(picture, quick, region)

    pictures, start = prefetch(pixels, images.tolist(), loading_threads(features.hardware.device)), 0
    shape = (len(images), tap.patches)
    sample = Patches(torch.empty(*shape, tap.width).half(), torch.empty(shape), torch.empty(*shape, len(COLOURS)))
    with progress("Reading traits", len(images)) as advance:
        for batch in features.features(images, tokens=True):
            count = len(batch.pooled[0])
            found = Patches.of(batch, np.stack([next(pictures) for _ in range(count)]), tap.grid)
            for whole, part in zip(sample, found, strict=True):
                whole[start : start + count] = part
            start += count
            advance(count)
    return sample


def _in_parts(sample: Patches) -> Iterator[Patches]:
    for rows in chunks(np.arange(len(sample.tokens)), _IMAGES_AT_ONCE):
        yield Patches(*(tensor[rows[0] : rows[-1] + 1].float() for tensor in sample))


def _ridge(vectors: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Weights, (targets, D), and offsets."""
    centred = vectors - vectors.mean(0)
    products = centred.T @ centred
    moments = centred.T @ (targets - targets.mean(0)) / products.diagonal().mean().clamp_min(1e-6)
    weights = torch.linalg.solve(regularized(products, RIDGE), moments).T
    return weights, targets.mean(0) - weights @ vectors.mean(0)
