"""The device, its precision, and the other processes under torchrun."""

import ctypes
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from zsltool.config.recipe import Precision
from zsltool.console import say
from zsltool.errors import UsageError, ZslError, first_line
from zsltool.runtime import onednn

T = TypeVar("T")
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """Stop glibc from returning each large tensor to the system, only to fault its pages in again."""
    if platform.libc_ver()[0] == "glibc":
        for option in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(option, 2**30)


def choose_device(name: str) -> torch.device:
    """The named device, once it has been seen to compute. For `auto`, the CPU stands in for a GPU that cannot."""
    device = _named_device(name)
    if device.type == "cpu" or not (fault := _fault_of(device)):
        return device
    problem = f"PyTorch {torch.__version__} cannot use the GPU {device} ({fault})."
    advice = "Update the driver, or install a build of PyTorch that suits this GPU: https://pytorch.org/get-started/."
    # Processes on different kinds of device would wait for each other for ever.
    if name != "auto" or int(os.environ.get("WORLD_SIZE", "1")) > 1:
        raise ZslError(f"{problem} Give --device cpu, or mend it. {advice}")
    say(f"{problem} Using the CPU. {advice}")
    return torch.device("cpu")


def _fault_of(device: torch.device) -> str:
    """Why the device cannot compute. torch counts GPUs that its driver is too old for, or that it has no code for."""
    # cuBLAS reads this when it starts, and is not repeatable without it.
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    try:
        with warnings.catch_warnings(action="ignore"):
            square = torch.ones(2, 2, device=device)
            (square @ square).sum().item()
    except Exception as error:  # What fails while CUDA starts comes as one of several unrelated types.
        return first_line(error)
    return ""


def _named_device(name: str) -> torch.device:
    present = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    kind, _, number = name.partition(":")
    if kind == "auto":
        kind = next(kind for kind, count in present.items() if count)
    number = number or (os.environ.get("LOCAL_RANK", "0") if kind == "cuda" else "0")
    if not number.isdigit() or int(number) >= present.get(kind, 0):
        found = ", ".join(f"{count} {kind}" for kind, count in present.items() if count)
        raise UsageError(f"There is no device {kind}:{number} here (found: {found}). Try --device auto.")
    return torch.device(kind, int(number)) if kind == "cuda" else torch.device(kind)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device has instructions for it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported() and onednn.is_usable(device, torch.bfloat16)


@dataclass(frozen=True)
class Hardware:
    device: torch.device
    precision: Precision
    rank: int = 0
    processes: int = 1

    @classmethod
    def choose(cls, device: str = "auto", precision: str = "auto") -> "Hardware":
        if precision not in ("auto", "bfloat16", "float32"):
            raise UsageError(f"--precision is auto, bfloat16 or float32, not '{precision}'.")
        keep_freed_memory()
        chosen = choose_device(device)
        narrow = has_bfloat16(chosen) if precision == "auto" else precision == "bfloat16"
        world = (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)
        if chosen.type == "cuda":
            torch.cuda.set_device(chosen)
        return cls(chosen, "bfloat16" if narrow else "float32", *world)

    @property
    def dtype(self) -> torch.dtype:
        return getattr(torch, self.precision)

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def autocast(self) -> AbstractContextManager[None]:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.precision == "bfloat16")

    def to_device(self, tensor: Tensor) -> Tensor:
        """Copy to the device. From pinned memory, the host need not wait for a GPU's queue."""
        if self.device.type == "cuda":
            return tensor.pin_memory().to(self.device, non_blocking=True)
        return tensor.to(self.device)

    def feature_budget(self) -> float:
        """How many bytes of features may stay on the device."""
        return torch.cuda.mem_get_info(self.device)[0] / 2 if self.device.type == "cuda" else 2**27

    @property
    def inference_batch(self) -> int:
        return 16 if self.device.type == "cpu" else 128

    def synchronize(self) -> None:
        if self.device.type != "cpu":
            torch.accelerator.synchronize(self.device)

    def sum_over_processes(self, tensor: Tensor) -> Tensor:
        """The sum over processes, without gradient."""
        tensor = tensor.detach().clone()
        if self.processes > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> list[T]:
        """Every process's value, in rank order. It also makes them wait for each other."""
        values = [value] * self.processes
        if self.processes > 1:
            dist.all_gather_object(values, value)
        return values

    def broadcast(self, value: T) -> T:
        """The first process's value."""
        return self.gather(value)[0]


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn running out of memory into a message that ends with `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # On a CPU and on Apple's GPU, torch raises a plain RuntimeError.
        if isinstance(error, MemoryError) or any(text in str(error) for text in ("out of memory", "allocate memory")):
            raise ZslError(f"Out of memory. {advice}") from error
        raise


@contextmanager
def _repeatable() -> Iterator[None]:
    """Make CUDA add up in a fixed order, as in `index_add_`. An operation that has no such kernel still runs."""
    if torch.are_deterministic_algorithms_enabled():
        yield
        return
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*deterministic")
            yield
    finally:
        torch.use_deterministic_algorithms(False)


@contextmanager
def open_hardware(device: str, precision: str) -> Iterator[Hardware]:
    """The hardware, joined with the other processes if torchrun started this one."""
    joining = int(os.environ.get("WORLD_SIZE", "1")) > 1 and not dist.is_initialized()
    if joining:
        # The others wait while the first process does long work alone.
        backend = "nccl" if choose_device(device).type == "cuda" else "gloo"
        dist.init_process_group(backend, timeout=timedelta(days=1))
    try:
        hardware = Hardware.choose(device, precision)
        with _repeatable() if hardware.device.type == "cuda" else nullcontext():
            yield hardware
    finally:
        if joining:
            dist.destroy_process_group()
