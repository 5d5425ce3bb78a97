"""The timed cases of the stages, all on CUB's shape and at the published width."""

import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import torch

from zsltool.backbone.features import Features
from zsltool.backbone.loading import load_backbone
from zsltool.backbone.names import RANDOM
from zsltool.backbone.network import Backbone
from zsltool.bench import baselines, literal
from zsltool.bench.shape import SEEN, SMALL, UNSEEN, photographs, published_model, published_settings
from zsltool.bench.timing import Timer, Work, race, timer, timer_apart
from zsltool.config.recipe import Recipe
from zsltool.data.record import ImageRef
from zsltool.features.encoder import Encoder
from zsltool.features.extraction import extracted
from zsltool.features.sets import FeatureSet, ImageFeatures, StoredFeatures, TailFeatures
from zsltool.heads import cost
from zsltool.runtime.hardware import Hardware
from zsltool.store.keys import image_keys
from zsltool.store.shards import Rows, ShardWriter
from zsltool.training.step import Objective, Stepper

TEST_IMAGES = 4731
TAIL = 3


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
        return load_backbone(self.recipe.backbone, RANDOM, self.recipe.pixels)

    @cached_property
    def _images(self) -> list[ImageRef]:
        batches = 6 if self.hardware.device.type == "cpu" else 64
        return [ImageRef(path) for path in photographs(self.folder, batches * self.batch_size, SMALL)]

    def _encoder(self, tuned: range = range(0)) -> Encoder:
        encoder = Encoder(self._network, self.recipe, self.hardware, tuned)
        encoder.backbone.unfreeze(tuned)
        return encoder

    def _extract(self, encoder: Encoder, folder: Path) -> np.ndarray:
        shutil.rmtree(folder, ignore_errors=True)
        keys = image_keys(self._images, folder / "keys.npz")[0]
        with ShardWriter(folder, self.recipe) as writer:
            for done, arrays in extracted(encoder, self._images, np.arange(len(keys)), self.batch_size, []):
                writer.add(keys[done], arrays)
        return keys

    @cached_property
    def _rows(self) -> Rows:
        return Rows(self.folder / "cache", self.recipe, self._extract(self._encoder(), self.folder / "cache"))

    @cached_property
    def _costs(self) -> dict[str, float]:
        """One image's multiply-adds in a forward pass, with work that a batch shares spread over it."""
        size, network = self.batch_size, self._network().to("meta")
        head: Any = published_model(self.recipe, self.hardware).head.to("meta")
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
        with timer_apart(baseline, self.hardware) as theirs:
            rate, other = (images / taken for taken in race([timer(ours, self.hardware), theirs], self.rounds))
        result = {"unit": "images/s", "ours": rate, "baseline": other, "ratio": rate / other}
        result |= {"share": 100 * rate * costs[0] / self.peak, "baseline_share": 100 * other * costs[1] / self.peak}
        if self.float32 and self.hardware.precision != "float32":
            with timer_apart(baseline, replace(self.hardware, precision="float32")) as theirs:
                # On a CPU one call takes so long that warming up would change nothing.
                other = images / race([theirs], 1, warm_ups=int(self.hardware.device.type != "cpu"))[0]
        return result | ({"float32_baseline": other, "float32_ratio": rate / other} if self.float32 else {})

    def extract(self) -> dict[str, Any]:
        encoder = self._encoder()
        baseline = partial(baselines.extraction, self.recipe, [image.path for image in self._images], self.batch_size)
        costs = self._costs["backbone"], self._costs["backbone"]
        ours = partial(self._extract, encoder, self.folder / "timed")
        return {"against": "timm"} | self._compare(ours, baseline, len(self._images), costs)

    def _training(self, features: FeatureSet, backbone_share: float) -> dict[str, Any]:
        """`backbone_share` of the backbone's blocks are trained."""
        size, hardware, settings = self.batch_size, self.hardware, published_settings()
        objective = Objective(published_model(self.recipe, hardware, features.encoder), features)
        assert settings.training
        stepper = Stepper(objective.train(), settings.training, settings.finetune)
        random, labels = np.random.default_rng(0), torch.arange(size, device=hardware.device) % SEEN
        if hardware.device.type != "cpu":
            features.keep_on_device(np.arange(len(self._images)), tokens=True)
        batches = features.batches(((random.permutation(len(self._images))[:size], (n,)) for n in count()), tokens=True)
        waits: list[float] = []

        def ours() -> None:
            started = time.perf_counter()
            batch = next(batches)
            waits.append(time.perf_counter() - started)
            stepper(batch, labels, size, 1, 0)

        baseline = partial(baselines.training_step, self.recipe, bool(backbone_share), size)
        # The backward pass costs twice the forward pass.
        costs = self._costs
        own = costs["head"] + costs["backbone"] * backbone_share
        result = self._compare(
            ours, baseline, size, (3 * own, 3 * (costs["literal"] + costs["backbone"] * bool(backbone_share)))
        )
        result["waiting"] = 100 * float(np.mean(waits[1:])) * result["ours"] / size
        return {"against": "literal PSVMA+"} | result

    def train_head(self) -> dict[str, Any]:
        return self._training(StoredFeatures(self._rows, self.recipe, self.hardware), 0)

    def finetune(self) -> dict[str, Any]:
        return self._training(ImageFeatures(self._images, self._encoder(range(1, self.recipe.depth + 1)), "crop"), 1)

    def finetune_tail(self) -> dict[str, Any]:
        after = self.recipe.blocks[0]
        encoder = self._encoder(range(after + 1, self.recipe.depth + 1))
        features = TailFeatures(self._rows, self.recipe.only([after]), self.hardware, encoder)
        return self._training(features, TAIL / self.recipe.depth)

    def _command(self, *words: str) -> dict[str, Any]:
        """Beside the time that importing torch takes."""

        def python(*arguments: str) -> Timer:
            return timer(
                lambda: subprocess.run([sys.executable, *arguments], check=True, capture_output=True), self.hardware
            )

        ours, baseline = race([python("-m", "zsltool", *words), python("-c", "import torch")], self.rounds)
        rates = {"ours": 1 / ours, "baseline": 1 / baseline, "ratio": baseline / ours}
        return {"against": "import torch", "unit": "runs/s"} | rates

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
