"""Loading ahead of the network. Decoding and reading release the interpreter's lock, so threads suffice."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import torch

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")


def loading_threads(device: torch.device) -> int:
    """On a CPU the cores belong to the network; beside a GPU they are there to feed it."""
    cores = os.cpu_count() or 1
    return max(cores // 8, 1) if device.type == "cpu" else min(cores, 16)


def prefetch(load: Callable[[Item], Loaded], items: Iterable[Item], threads: int) -> Iterator[Loaded]:
    """`map(load, items)`, kept a few items ahead."""
    pool = ThreadPoolExecutor(threads)
    pending: deque[Future[Loaded]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(load, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def in_parallel(load: Callable[[Item], Loaded], items: Iterable[Item], threads: int) -> list[Loaded]:
    """`map(load, items)`, all at once."""
    if threads < 2:
        return list(map(load, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(load, items))


def chunks(items: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (items[start : start + size] for start in range(0, len(items), size))
