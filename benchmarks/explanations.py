"""Whether a run's explanations of CUB's birds are true. docs/explanations.md defines the three measures.

    python benchmarks/explanations.py PARTS.csv [--run NAME] [--images 300] [--training]

PARTS.csv has a row an image: `image` (class folder and file), then `back x`, `back y` and so on, in pixels.
"""

import argparse
import csv
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

import zsltool
from zsltool.data.images import open_image
from zsltool.data.sources import open_dataset
from zsltool.model.reader import Patches
from zsltool.report.overlay import peak
from zsltool.stages.predict import Classifier

PARTS = {name: [name] for name in ("back", "belly", "breast", "crown", "forehead", "nape", "throat")}
PARTS |= {name: [f"left {name}", f"right {name}"] for name in ("eye", "leg", "wing")}
PARTS |= {"bill": ["beak"], "upper_tail": ["tail"]}
HUES = ("red", "yellow", "blue", "green", "orange")
REACH, HIDDEN_SHARE, HIDING_EVERY, GREY = 0.15, 0.1, 8, 124


@torch.no_grad()
def look(classifier: Classifier, photos: Sequence[Image.Image]) -> tuple[Patches, torch.Tensor, np.ndarray]:
    """Each photograph's patches, its pixels, and its two best classes."""
    model, encoder = classifier.model, classifier.model.encoder
    assert encoder
    found = encoder.look(encoder.decode(photos))
    features = encoder.features_of(found.maps)
    best = np.argsort(-model.answers(model.embed(features)).scores, axis=1)[:, :2]
    return model.patches(features, found.pixels), found.pixels, best


def hidden(pixels: torch.Tensor, heat: np.ndarray) -> Image.Image:
    """With the map's top tenth painted grey."""
    is_top = heat >= np.quantile(heat, 1 - HIDDEN_SHARE)
    mask = Image.fromarray(is_top).resize(pixels.shape[:2], Image.Resampling.NEAREST)
    return Image.fromarray(np.where(np.asarray(mask)[..., None], np.uint8(GREY), pixels.numpy()))


def measures(
    classifier: Classifier, photo: Image.Image, label: int, places: dict[str, str], random: np.random.Generator
) -> Iterator[tuple[str, float]]:
    reader, traits, table = classifier.model.reader, classifier.traits, classifier.classes
    assert reader and traits
    grid, names = classifier.model.head.task.taps[-1].grid, table.attribute_names
    patches, pixels, best = look(classifier, [photo, ImageOps.grayscale(photo)])
    observed = reader.observe(patches).numpy()

    def hits(attribute: int) -> Iterator[tuple[str, float]]:
        part = names[attribute].partition("::")[0].removeprefix("has_").removesuffix("_color")
        known = [[float(places[f"{p} {axis}"]) for axis in "xy"] for p in PARTS.get(part, ()) if places[f"{p} x"]]
        if known:
            found = peak(reader.maps(patches, [attribute], grid)[0, 0].numpy(), (0, 0, *photo.size))
            yield part, 100 * (np.linalg.norm(np.subtract(known, found), axis=1).min() <= REACH * max(photo.size))

    for part in PARTS:
        colours = [at for at, name in enumerate(names) if name.startswith(f"has_{part}_color::")]
        for _, hit in hits(colours[table.attributes[label, colours].argmax()]):
            yield from (("pointing", hit), (f"pointing: {part}", hit))
    shown = [traits.telling(values, *pair, 4)[0] for values, pair in zip(observed, best, strict=True)]
    yield from (("pointing of the colours shown", hit) for at in shown[0] for _, hit in hits(at))
    for kind, values, pair, telling in zip(("colour", "grey"), observed, best, shown, strict=True):
        for command, reasons in (("predict", traits.reasons(values, pair[0], 3)), ("explain", telling)):
            yield f"hue reasons of {command}: {kind}", sum(names[at].rpartition("::")[2] in HUES for at in reasons)

    for at in shown[0] if random.integers(HIDING_EVERY) == 0 else ():
        heats = reader.maps(patches, [at], grid)[0, 0].numpy(), random.random(grid)
        after = reader.observe(look(classifier, [hidden(pixels[0], heat) for heat in heats])[0]).numpy()
        drops = (traits.within_range(observed[0]) - traits.within_range(after))[:, at]
        for where, drop in zip(("top", "random"), drops, strict=True):
            yield f"drop in {'a colour' if traits.is_colour[at] else 'another trait'}: {where} tenth", drop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", type=Path)
    parser.add_argument("--run")
    parser.add_argument("--images", type=int, help="A random sample. Default: all.")
    parser.add_argument("--training", action="store_true", help="Use training images, and not the unseen classes.")
    options = parser.parse_args()
    classifier, random = zsltool.load(options.run), np.random.default_rng(0)
    data = open_dataset(classifier.run.plan.source)
    with options.parts.open(encoding="utf-8") as file:
        places = {row["image"]: row for row in csv.DictReader(file)}
    images = data.train if options.training else data.test[~data.classes.seen[data.labels[data.test]]]
    found = defaultdict(list)
    for image in random.permutation(images)[: options.images].tolist():
        ref = data.images[image]
        own = places["/".join(ref.path.parts[-2:])]
        for name, value in measures(classifier, open_image(ref), data.labels[image], own, random):
            found[name].append(value)
    for name, values in sorted(found.items()):
        print(f"{name:45} {np.mean(values):8.3f}  (n = {len(values)})")


if __name__ == "__main__":
    main()
