"""bench: each stage beside its baseline, in one run."""

import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from zsltool.backbone.names import RANDOM
from zsltool.bench.cases import Cases
from zsltool.bench.timing import matrix_rate
from zsltool.config.presets import BENCHMARK_BACKBONE, PAPER_METHOD
from zsltool.console import say
from zsltool.errors import UsageError
from zsltool.runtime.hardware import Hardware, memory_advice
from zsltool.workflow.recipes import feature_choices, prepare_backbone

CASES = ("extract", "train-head", "finetune", "finetune-tail", "eval", "help")


def bench(
    cases: Sequence[str] = (),
    *,
    backbone: str = BENCHMARK_BACKBONE,
    batch_size: int | None = None,
    rounds: int = 3,
    float32: bool = True,
    precision: str = "auto",
    device: str = "auto",
) -> list[dict[str, Any]]:
    """What `bench --json` prints."""
    if unknown := [case for case in cases if case not in CASES]:
        raise UsageError(f"There is no case '{unknown[0]}'. --cases takes {', '.join(CASES)}.")
    hardware = Hardware.choose(device, precision)
    choices = feature_choices(backbone, RANDOM, None, None, None, None, PAPER_METHOD, precision)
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
        for case in dict.fromkeys(cases or CASES):
            say(f"Timing {case}")
            results.append({"case": case, **getattr(timed, case.replace("-", "_"))(), "hardware": described})
    return results
