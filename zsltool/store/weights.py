"""Tensors in safetensors files, with notes in JSON and a checksum. Nothing is pickled."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from zsltool.store.files import damaged, write_bytes


def _crc(tensors: Mapping[str, Tensor], notes: Any) -> int:
    crc = zlib.crc32(json.dumps(notes).encode())
    for name in sorted(tensors):
        crc = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, crc)
    return crc


def write_tensors(path: Path, tensors: Mapping[str, Tensor], notes: Any) -> None:
    # Copied, because safetensors refuses strided tensors and those that share memory.
    plain = {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }
    header = json.dumps({"notes": notes, "crc32": _crc(plain, notes)})
    write_bytes(path, safetensors.torch.save(plain, {"zsltool": header}))


def read_tensors(path: Path, remedy: str) -> tuple[dict[str, Tensor], Any]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = json.loads(file.metadata()["zsltool"])
            # Copied, because Windows cannot replace a file whose pages are still mapped.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if _crc(tensors, header["notes"]) == header["crc32"]:
            return tensors, header["notes"]
    except (safetensors.SafetensorError, FileNotFoundError, ValueError, KeyError, TypeError):
        pass
    raise damaged(path, remedy)
