"""predict: a run folder, and nothing else → the classes of any images."""

import os
from collections.abc import Iterable, Iterator
from copy import copy
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from zsltool.backbone.features import Features
from zsltool.backbone.loading import restore_backbone
from zsltool.backbone.network import Backbone
from zsltool.backbone.tuning import for_inference
from zsltool.config.workspace import Location, Workspace
from zsltool.data.classes import add_classes
from zsltool.data.images import find_images, open_image, upright_rgb
from zsltool.data.record import ClassTable, ImageRef
from zsltool.data.transforms import centre_pixels
from zsltool.errors import UsageError, ZslError
from zsltool.heads.evidence import AttributeReader
from zsltool.runtime.hardware import Hardware, memory_advice
from zsltool.runtime.prefetch import loading_threads, prefetch
from zsltool.stages.inputs import list_problems
from zsltool.stages.jobs import Method
from zsltool.store.run import BACKBONE, FINAL, RunFolder, Runs
from zsltool.store.weights import read_tensors, strip_prefix
from zsltool.training.fits import make_task
from zsltool.training.scoring import class_vectors, embed, score

Picture = str | os.PathLike[str] | Image.Image | np.ndarray
ATTRIBUTES_NAMED = 3


class Classifier:
    """A trained run, ready for new images."""

    def __init__(self, run: RunFolder, device: str = "auto", trust_code: bool = False) -> None:
        self.run, self.gamma, self.recipe = run, run.record.gamma, run.plan.recipe
        self.hardware = Hardware.choose(device, "auto" if self.recipe.precision == "bfloat16" else "float32")
        method, table = Method.of(run, trust_code), run.classes
        settings = method.head_type.Settings.parse(run.record.settings, method.name)
        self.taps = self.recipe.select(settings.blocks)
        task = make_task(self.taps, table, int(table.seen.sum()), run.class_arrays.get("word_vectors"))
        self.weights = read_tensors(run.weights_file(FINAL), run.remedy)[0]
        self.head = method.head_type(settings, task).eval()
        self.head.load_state_dict(strip_prefix("head", self.weights))
        self.head.to(self.hardware.device)
        self._set_classes(table)

    def _set_classes(self, table: ClassTable) -> None:
        self.classes = table
        self.attributes = class_vectors(table.attributes, self.hardware)
        self.reader = AttributeReader(table.attributes)

    @cached_property
    def backbone(self) -> Backbone:
        network = restore_backbone(self.recipe, self.run.verified(BACKBONE))
        network.load_state_dict(strip_prefix("backbone", self.weights), strict=False)
        return for_inference(network, self.hardware.device, self.hardware.dtype)

    def add_classes(self, table: str | os.PathLike[str]) -> Self:
        """Also recognise the classes of this .csv or .xlsx table. The run folder is not changed."""
        self._set_classes(add_classes(self.classes, Path(table)))
        return self

    def pixels(self, photo: Image.Image) -> np.ndarray:
        return centre_pixels(photo, self.recipe.preprocessing)

    @torch.no_grad()
    def features(self, pixels: list[np.ndarray]) -> Features:
        batch = self.hardware.to_device(torch.from_numpy(np.stack(pixels)))
        return Features.of(self.backbone(batch, [tap.block for tap in self.taps]), self.taps)

    def scores(self, embedding: Tensor) -> np.ndarray:
        """(B, C), before γ."""
        return score(self.head, embedding.to(self.hardware.device), self.attributes)

    def calibrated(self, scores: np.ndarray) -> np.ndarray:
        return scores - self.gamma * self.classes.seen

    def predict(
        self, images: Picture | Iterable[Picture], top: int = 5, add_classes: Location = None
    ) -> list[dict[str, Any]]:
        """What `predict --json` prints, for files, folders, PIL images and arrays. `add_classes` is for this call."""
        return list((copy(self).add_classes(add_classes) if add_classes else self).stream(images, top))

    def stream(self, images: Picture | Iterable[Picture], top: int = 5) -> Iterator[dict[str, Any]]:
        """As `predict`, an image at a time. Unreadable files raise one error, after all the others are done."""
        if top < 1:
            raise UsageError(f"--top is at least 1, not {top}.")
        pictures = _pictures([images] if isinstance(images, str | os.PathLike | Image.Image | np.ndarray) else images)
        batches = iter(lambda: list(islice(pictures, self.hardware.inference_batch)), [])
        problems: list[str] = []

        def decode(batch: list[tuple[str, Path | Image.Image]]) -> list[tuple[str, np.ndarray]]:
            decoded = []
            for name, picture in batch:
                try:
                    photo = open_image(ImageRef(picture)) if isinstance(picture, Path) else upright_rgb(picture)
                    decoded.append((name, self.pixels(photo)))
                except ZslError as error:
                    problems.append(str(error))
            return decoded

        count = 0
        for decoded in filter(None, prefetch(decode, batches, loading_threads(self.hardware.device))):
            with memory_advice("Try --device cpu."):
                scores = self.scores(embed(self.head, self.features([pixels for _, pixels in decoded]), self.hardware))
            rows = zip(decoded, self.calibrated(scores), self.reader.directions(scores), strict=True)
            for (name, _), calibrated, direction in rows:
                best = np.argsort(-calibrated, kind="stable")[:top]
                yield {"image": name, "predictions": [self._prediction(c, calibrated[c], direction) for c in best]}
            count += len(decoded)
        if problems:
            raise list_problems(f"{len(problems)} of {count + len(problems)} images cannot be read.", sorted(problems))
        if not count:
            raise ZslError("There is no image in what was given. Give image files, or folders that hold some.")

    def _prediction(self, row: int, value: float, direction: np.ndarray) -> dict[str, Any]:
        # An attribute speaks for a class if the class has more of it than most, and so has the image.
        support = direction * self.reader.deviations[row].clip(0)
        names = [self.classes.attribute_names[a] for a in np.argsort(-support)[:ATTRIBUTES_NAMED] if support[a] > 0]
        seen = bool(self.classes.seen[row])
        return {"class": self.classes.names[row], "score": float(value), "seen": seen, "attributes": names}


def _pictures(images: Iterable[Picture]) -> Iterator[tuple[str, Path | Image.Image]]:
    for number, image in enumerate(images):
        if isinstance(image, np.ndarray):
            if image.dtype != np.uint8 or image.shape[2:] not in ((), (3,), (4,)) or image.ndim < 2:
                raise UsageError(f"An image array is uint8, height × width × 3, and not {image.dtype} {image.shape}.")
            yield f"<image {number}>", Image.fromarray(image)
        elif isinstance(image, Image.Image):
            yield getattr(image, "filename", "") or f"<image {number}>", image
        else:
            yield from ((str(path), path) for path in find_images([Path(image)]))


def load(
    run: Location = None,
    *,
    add_classes: Location = None,
    device: str = "auto",
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> Classifier:
    """A run, by its name or folder, as a classifier. Without `run`, the current one."""
    classifier = Classifier(Runs((workspace or Workspace()).runs_dir).find(run), device, trust_code)
    return classifier.add_classes(add_classes) if add_classes else classifier
