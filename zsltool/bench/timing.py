"""Timing rivals in turns, so that a busy moment on the machine touches all of them."""

import multiprocessing
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager

import torch

from zsltool.runtime.hardware import Hardware, keep_freed_memory

LEAST_SECONDS = 0.5
Work = Callable[[], object]
Timer = Callable[[], float]
"""Does some work, and returns the seconds that one call of it took."""


def timer(work: Work, hardware: Hardware) -> Timer:
    """Quick work is repeated."""

    def seconds() -> float:
        calls, started = 0, time.perf_counter()
        while not calls or time.perf_counter() - started < LEAST_SECONDS:
            for _ in range(max(calls, 1)):
                work()
            calls += max(calls, 1)
            hardware.synchronize()
        return (time.perf_counter() - started) / calls

    return seconds


_own_timer: Timer


def _prepare(build: Callable[[Hardware], Work], hardware: Hardware) -> None:
    global _own_timer
    keep_freed_memory()
    _own_timer = timer(build(hardware), hardware)


def _take_turn() -> float:
    return _own_timer()


@contextmanager
def timer_apart(build: Callable[[Hardware], Work], hardware: Hardware) -> Iterator[Timer]:
    """Work built and timed in a fresh process, with the same tuning of the allocator as zsltool's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        process.submit(_prepare, build, hardware).result()
        yield lambda: process.submit(_take_turn).result()


def race(rivals: Sequence[Timer], rounds: int, warm_ups: int = 2) -> list[float]:
    """Each rival's median time. A process's memory stops growing only after its second turn."""
    warm_ups = min(warm_ups, rounds)
    times = [[seconds() for seconds in rivals] for _ in range(warm_ups + rounds)]
    return [statistics.median(column) for column in zip(*times[warm_ups:], strict=True)]


def matrix_rate(hardware: Hardware) -> float:
    """Multiply-adds a second in a large matrix product."""
    side = 2048 if hardware.device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=hardware.device, dtype=hardware.dtype)
    return side**3 / race([timer(lambda: matrix @ matrix.T, hardware)], 3)[0]
