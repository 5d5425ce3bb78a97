"""A timm model on the runtimes that a user could pick instead of zsltool. Only PyTorch's must be installed."""

import logging
import warnings
from collections.abc import Callable
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import timm
import torch
from torch import Tensor

from zsltool.runtime.hardware import Hardware

TIMM, OPENVINO, ONNX_RUNTIME = "timm", "OpenVINO", "ONNX Runtime"
SIDE = 224
Network = Callable[[Tensor], object]


def plain_model(name: str, hardware: Hardware) -> Any:
    return timm.create_model(name, num_classes=0, img_size=SIDE).to(hardware.device)


def installed(hardware: Hardware) -> list[str]:
    """Those that can compute in the hardware's precision. ONNX Runtime has no bfloat16."""
    if hardware.device.type != "cpu" or not find_spec("onnxscript"):
        return [TIMM]
    has_onnx_runtime = hardware.precision == "float32" and find_spec("onnxruntime") is not None
    offered = {TIMM: True, OPENVINO: find_spec("openvino") is not None, ONNX_RUNTIME: has_onnx_runtime}
    return [runtime for runtime, is_offered in offered.items() if is_offered]


@cache
def onnx_file(name: str, batch_size: int, folder: Path) -> Path:
    path, model = folder / f"{name}.onnx", plain_model(name, Hardware.choose("cpu")).eval()
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (torch.zeros(batch_size, 3, SIDE, SIDE),), path, input_names=["images"], verbose=False)
    return path


def network(runtime: str, name: str, file: Path | None, hardware: Hardware) -> Network:
    """Normalised images, (B, 3, SIDE, SIDE) → their vectors, in the host's memory. All get torch's threads."""
    threads = torch.get_num_threads()
    if runtime == OPENVINO:
        import openvino

        precision = "bf16" if hardware.precision == "bfloat16" else "f32"
        options = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": threads}
        compiled = openvino.Core().compile_model(file, "CPU", options | {"ENABLE_HYPER_THREADING": True})
        return lambda images: compiled(images.numpy())
    if runtime == ONNX_RUNTIME:
        import onnxruntime

        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(file, settings, ["CPUExecutionProvider"])
        return lambda images: session.run(None, {"images": images.numpy()})
    model = plain_model(name, hardware).eval()

    def run(images: Tensor) -> Tensor:
        with torch.inference_mode(), hardware.autocast():
            return model(images.to(hardware.device)).cpu()

    return run
