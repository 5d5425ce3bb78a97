"""The timed cases, all on CUB's shape and at the published width."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from zsltool.backbone.features import Features
from zsltool.backbone.loading import RANDOM, load_backbone
from zsltool.backbone.network import Backbone
from zsltool.backbone.tuning import for_inference, for_training
from zsltool.bench import baselines, literal
from zsltool.bench.timing import race, seconds
from zsltool.config import presets
from zsltool.config.recipe import Recipe
from zsltool.data.record import ImageRef
from zsltool.heads import cost
from zsltool.heads.base import Classes, Task
from zsltool.heads.psvma.head import PSVMA
from zsltool.store.keys import image_keys
from zsltool.store.shards import Rows
from zsltool.training.extraction import write_features
from zsltool.training.hardware import Hardware
from zsltool.training.sources import CachedSource, ImageSource, Source, TailSource
from zsltool.training.step import Model, Stepper

ATTRIBUTES, GROUPS, SEEN, UNSEEN, TEST_IMAGES, PHOTO = 312, 28, 150, 50, 4731, (500, 375)
TAIL = 3
Work = Callable[[], object]


@dataclass
class Cases:
    folder: Path
    recipe: Recipe
    hardware: Hardware
    batch_size: int
    rounds: int
    float32: bool
    peak: float
    """Multiply-adds a second in a large matrix product."""

    def _network(self) -> Backbone:
        return load_backbone(self.recipe.backbone, RANDOM, self.recipe.preprocessing)

    @cached_property
    def _images(self) -> list[ImageRef]:
        """JPEG files of about a photograph's size in pixels and in bytes."""
        random = np.random.default_rng(0)
        batches = 6 if self.hardware.device.type == "cpu" else 64
        paths = [self.folder / f"{number}.jpg" for number in range(batches * self.batch_size)]
        for path in paths:
            Image.fromarray(random.integers(0, 256, (PHOTO[1] // 4, PHOTO[0] // 4, 3), np.uint8)).resize(PHOTO).save(
                path, quality=90
            )
        return [ImageRef(path) for path in paths]

    def _extract(self, network: Backbone, folder: Path) -> np.ndarray:
        shutil.rmtree(folder, ignore_errors=True)
        keys = image_keys(self._images, folder / "keys.npz")[0]
        todo = np.arange(len(keys))
        write_features(network, self.recipe, self._images, keys, todo, folder, self.hardware, self.batch_size, _silent)
        return keys

    @cached_property
    def _rows(self) -> Rows:
        keys = self._extract(
            for_inference(self._network(), self.hardware.device, self.hardware.dtype), self.folder / "cache"
        )
        return Rows(self.folder / "cache", self.recipe, keys)

    @cached_property
    def _classes(self) -> Classes:
        return Classes(*F.normalize(torch.rand(SEEN + UNSEEN, ATTRIBUTES, device=self.hardware.device)).split(SEEN))

    def _head(self) -> PSVMA:
        torch.manual_seed(0)
        settings = PSVMA.Settings.parse(presets.paper_settings("psvma+", "cub"), "psvma+")
        task = Task(self.recipe.taps, ATTRIBUTES, GROUPS, SEEN, torch.randn(ATTRIBUTES, 300))
        return PSVMA(settings, task).to(self.hardware.device)

    @cached_property
    def _costs(self) -> dict[str, float]:
        """One image's multiply-adds in a forward pass, with work that a batch shares spread over it."""
        size, network, head = self.batch_size, self._network().to("meta"), self._head().to("meta")
        pixels = torch.zeros(size, 224, 224, 3, dtype=torch.uint8, device="meta")
        features = Features.of(network(pixels, self.recipe.blocks), self.recipe.taps)
        return {
            "backbone": cost.count(lambda: network(pixels, self.recipe.blocks)) / size,
            "head": cost.count(lambda: head(features)) / size,
            "literal": cost.count(lambda: literal.granularities(head, features.tokens)) / size,
        }

    def _compare(
        self, ours: Work, baseline: Callable[[Hardware], Work], images: int, costs: tuple[float, float]
    ) -> dict[str, Any]:
        rates = [images / taken for taken in race([ours, baseline(self.hardware)], self.rounds, self.hardware)]
        result = {"unit": "images/s", "ours": rates[0], "baseline": rates[1], "ratio": rates[0] / rates[1]}
        return result | {
            key: 100 * rate * c / self.peak
            for key, rate, c in zip(("share", "baseline_share"), rates, costs, strict=True)
        }

    def _in_float32(self, result: dict[str, Any], baseline: Callable[[Hardware], Work], images: int) -> dict[str, Any]:
        """On a CPU one call takes so long that warming up would change nothing."""
        if not self.float32:
            return result
        rate = result["baseline"]
        if self.hardware.precision != "float32":
            wide = replace(self.hardware, precision="float32")
            work = baseline(wide)
            rate = images / (seconds(work, wide) if wide.device.type == "cpu" else race([work], 1, wide)[0])
        return result | {"float32_baseline": rate, "float32_ratio": result["ours"] / rate}

    def extract(self) -> dict[str, Any]:
        network = for_inference(self._network(), self.hardware.device, self.hardware.dtype)
        model, paths = (
            baselines.plain_model(self.recipe.backbone, self.hardware),
            [image.path for image in self._images],
        )

        def baseline(hardware: Hardware) -> Work:
            return baselines.extraction(model, paths, self.recipe.blocks, self.batch_size, hardware)

        costs = self._costs["backbone"], self._costs["backbone"]
        result = self._compare(lambda: self._extract(network, self.folder / "timed"), baseline, len(paths), costs)
        return self._in_float32(result, baseline, len(paths))

    def _training(self, source: Source, backbone_share: float) -> dict[str, Any]:
        """`backbone_share` of the backbone's blocks are trained."""
        head, size, hardware = self._head(), self.batch_size, self.hardware
        stepper = Stepper(Model(source, head).train(), self._classes, head.settings)
        random, labels = np.random.default_rng(0), torch.arange(size, device=hardware.device) % SEEN
        source.keep_on_device(np.arange(len(self._images)), tokens=True) if hardware.device.type != "cpu" else None
        batches = source.ahead(((random.permutation(len(self._images))[:size], (n,)) for n in count()), tokens=True)
        waits: list[float] = []

        def ours() -> None:
            started = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - started)
            stepper(batch, labels, size, 1, 0)

        def baseline(hardware: Hardware) -> Work:
            model = baselines.plain_model(self.recipe.backbone, hardware) if backbone_share else None
            return baselines.training_step(self._head(), model, self._classes, size, hardware)

        # The backward pass costs twice the forward pass.
        costs = self._costs
        own = costs["head"] + costs["backbone"] * backbone_share
        result = self._compare(
            ours, baseline, size, (3 * own, 3 * (costs["literal"] + costs["backbone"] * bool(backbone_share)))
        )
        result["waiting"] = 100 * float(np.mean(waits[1:])) * result["ours"] / size
        return self._in_float32(result, baseline, size)

    def _trainable(self, blocks: range) -> Backbone:
        network = for_training(self._network(), self.hardware.device, self.hardware.dtype)
        network.unfreeze(blocks)
        return network

    def train_head(self) -> dict[str, Any]:
        return self._training(CachedSource(self._rows, self.recipe.taps, self.hardware), 0)

    def finetune(self) -> dict[str, Any]:
        network = self._trainable(range(1, self.recipe.depth + 1))
        return self._training(ImageSource(self._images, self.recipe.taps, self.hardware, network, "crop"), 1)

    def finetune_tail(self) -> dict[str, Any]:
        after = self.recipe.blocks[0]
        network = self._trainable(range(after + 1, self.recipe.depth + 1))
        return self._training(
            TailSource(self._rows, self.recipe.taps, self.hardware, network, after), TAIL / self.recipe.depth
        )

    def _command(self, *words: str) -> dict[str, Any]:
        """Beside the time that importing torch takes."""

        def python(*arguments: str) -> Work:
            return lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True)

        ours, baseline = race(
            [python("-m", "zsltool", *words), python("-c", "import torch")], self.rounds, self.hardware
        )
        return {"unit": "runs/s", "ours": 1 / ours, "baseline": 1 / baseline, "ratio": baseline / ours}

    def eval(self) -> dict[str, Any]:
        random, path = np.random.default_rng(0), self.folder / "scores.npz"
        labels = random.integers(0, SEEN + UNSEEN, TEST_IMAGES)
        scores = random.normal(size=(TEST_IMAGES, SEEN + UNSEEN)) + 3 * np.eye(SEEN + UNSEEN)[labels]
        np.savez(path, scores=scores.astype(np.float32), labels=labels, seen=np.arange(SEEN + UNSEEN) < SEEN)
        return self._command(
            "eval", "--scores", str(path), "--sweep-gamma", "--json", "--out", str(self.folder / "sweep.csv")
        )

    def help(self) -> dict[str, Any]:
        return self._command("--help")


def _silent(count: int, status: str = "") -> None:
    pass
