"""Timing rivals in turns, so that a busy moment on the machine touches all of them."""

import statistics
import time
from collections.abc import Callable, Sequence

import torch

from zsltool.training.hardware import Hardware

LEAST_SECONDS = 0.5


def seconds(work: Callable[[], object], hardware: Hardware) -> float:
    """The time of one call. Quick work is repeated."""
    calls, started = 0, time.perf_counter()
    while not calls or time.perf_counter() - started < LEAST_SECONDS:
        for _ in range(max(calls, 1)):
            work()
        calls += max(calls, 1)
        hardware.synchronize()
    return (time.perf_counter() - started) / calls


def race(rivals: Sequence[Callable[[], object]], rounds: int, hardware: Hardware) -> list[float]:
    """Each rival's median time, after one call to warm up."""
    for work in rivals:
        work()
    hardware.synchronize()
    times = [[seconds(work, hardware) for work in rivals] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def matrix_rate(hardware: Hardware) -> float:
    """Multiply-adds a second in a large matrix product."""
    side = 2048 if hardware.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=hardware.device, dtype=hardware.dtype)
    return side**3 / race([lambda: matrix @ matrix.T], 3, hardware)[0]
