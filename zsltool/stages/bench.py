"""bench: each stage beside its baseline, in one run."""

import platform
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from zsltool.backbone.names import RANDOM, full_name
from zsltool.bench.cases import Cases
from zsltool.bench.inference import Inference
from zsltool.bench.timing import matrix_rate
from zsltool.config.presets import BENCHMARK_BACKBONE, FOLDER_BACKBONE, PAPER_METHOD
from zsltool.config.workspace import Workspace
from zsltool.console import quiet, say
from zsltool.data.shapes import draw_shapes
from zsltool.errors import UsageError
from zsltool.runtime.hardware import Hardware, memory_advice
from zsltool.stages.extract import extract
from zsltool.stages.predict import load
from zsltool.stages.train import train_head
from zsltool.store.cache import Cache
from zsltool.workflow.recipes import feature_choices, prepare_backbone

CASES = ("backbone", "predict", "extract", "train-head", "finetune", "finetune-tail", "eval", "help")


def bench(
    cases: Sequence[str] = (),
    *,
    backbone: str | None = None,
    batch_size: int | None = None,
    rounds: int = 3,
    float32: bool = True,
    precision: str = "auto",
    device: str = "auto",
) -> list[dict[str, Any]]:
    """What `bench --json` prints. The first two cases default to a folder's backbone, the rest to a benchmark's."""
    if unknown := [case for case in cases if case not in CASES]:
        raise UsageError(f"There is no case '{unknown[0]}'. --cases takes {', '.join(CASES)}.")
    hardware = Hardware.choose(device, precision)
    choices = feature_choices(backbone or BENCHMARK_BACKBONE, RANDOM, None, None, None, None, PAPER_METHOD, precision)
    network, recipe = prepare_backbone(choices, hardware)
    if not network.can_resume or len(recipe.taps) < 3:
        raise UsageError(
            f"bench needs a plain ViT of at least four blocks, which {backbone} is not. Change --backbone."
        )
    del network
    size, peak = batch_size or (16 if hardware.device.type == "cpu" else 48), matrix_rate(hardware)
    name = f"{platform.machine()} {hardware.device}, {torch.get_num_threads()} threads"
    name = torch.cuda.get_device_name(hardware.device) if hardware.device.type == "cuda" else name
    described = f"{name}, {hardware.precision}, torch {torch.__version__}, batch {size}. "
    described += f"Peak: {2 * peak / 1e9:.0f} GFLOP/s in a large matrix product."
    results = []
    with tempfile.TemporaryDirectory() as folder, memory_advice(f"Lower --batch-size from {size}."):
        timed = Cases(Path(folder), recipe, hardware, size, rounds, float32, peak)
        inference = Inference(Path(folder), full_name(backbone or FOLDER_BACKBONE), hardware, size, rounds)
        for case in dict.fromkeys(cases or CASES):
            say(f"Timing {case}")
            if case == "backbone":
                found = inference.backbone()
            elif case == "predict":
                found = inference.predict(_predictor(inference))
            else:
                found = [getattr(timed, case.replace("-", "_"))()]
            results += [{"case": case, **each, "hardware": described} for each in found]
    return results


def _predictor(inference: Inference) -> Callable[[Sequence[Path]], object]:
    """`predict`, for a default run on a few drawn shapes. Each call starts with an empty cache.

    It takes one look at each file, as the baselines do. With random weights, second looks would come by chance.
    """
    folder, hardware = inference.folder / "shapes", inference.hardware
    options: dict[str, Any] = {
        "device": str(hardware.device),
        "workspace": Workspace(folder / "cache", folder / "runs"),
    }
    with quiet():
        draw_shapes(folder / "data", images_per_class=3, size=64)
        extract(
            folder / "data",
            backbone=inference.name,
            weights=RANDOM,
            framing="whole",
            precision=hardware.precision,
            **options,
        )
        classifier = load(train_head(epochs=1, folds=1, precision=hardware.precision, **options).name, **options)

    def predict(paths: Sequence[Path]) -> object:
        classifier.cache = Cache(Path(tempfile.mkdtemp(dir=folder)))
        return classifier.predict(paths)

    return predict
