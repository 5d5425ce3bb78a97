"""The timed cases of a trained model, each beside every runtime that is installed."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from zsltool.backbone.loading import load_backbone, own_preprocessing
from zsltool.backbone.names import RANDOM
from zsltool.backbone.tuning import for_inference
from zsltool.bench import baselines, runtimes
from zsltool.bench.shape import PHONE, SMALL, photographs
from zsltool.bench.timing import Work, race, timer, timer_apart
from zsltool.config.recipe import Preprocessing
from zsltool.runtime.hardware import Hardware

BATCHES = 6


@dataclass
class Inference:
    folder: Path
    name: str
    """The backbone's."""
    hardware: Hardware
    batch_size: int
    rounds: int

    def _compare(
        self, ours: Work, baseline: Callable[..., Work], images: int, *others: tuple[str, Work]
    ) -> list[dict[str, Any]]:
        """`baseline` is given what builds a runtime's network, and then the hardware."""
        hardware, timers = self.hardware, {}
        with ExitStack() as stack:
            for runtime in runtimes.installed(hardware):
                file = None if runtime == runtimes.TIMM else runtimes.onnx_file(self.name, self.batch_size, self.folder)
                build = partial(baseline, partial(runtimes.network, runtime, self.name, file))
                timers[runtime] = stack.enter_context(timer_apart(build, hardware))
            timers |= {name: timer(work, hardware) for name, work in others}
            rate, *rates = (images / taken for taken in race([timer(ours, hardware), *timers.values()], self.rounds))
        return [
            {"against": name, "unit": "images/s", "ours": rate, "baseline": other, "ratio": rate / other}
            for name, other in zip(timers, rates, strict=True)
        ]

    def backbone(self) -> list[dict[str, Any]]:
        """The network alone, on pixels in the host's memory."""
        hardware, preprocessing = self.hardware, Preprocessing(**own_preprocessing(self.name, runtimes.SIDE))
        network = for_inference(load_backbone(self.name, RANDOM, preprocessing), hardware.device, hardware.dtype)
        pixels = torch.randint(256, (self.batch_size, runtimes.SIDE, runtimes.SIDE, 3), dtype=torch.uint8)

        @torch.inference_mode()
        def ours() -> object:
            return network(hardware.to_device(pixels), [network.depth])[0][:, 0].cpu()

        return self._compare(ours, partial(baselines.backbone, self.batch_size), self.batch_size)

    def predict(self, predict: Callable[[Sequence[Path]], object]) -> list[dict[str, Any]]:
        """A phone's 12-megapixel files, and also beside our own rate on small ones."""
        big, small = (photographs(self.folder, BATCHES * self.batch_size, size) for size in (PHONE, SMALL))
        baseline = partial(baselines.prediction, self.name, big, self.batch_size)
        return self._compare(partial(predict, big), baseline, len(big), ("small files", partial(predict, small)))
