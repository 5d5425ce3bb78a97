"""Other people's devices, as mocks."""

import pytest
import torch

from zsltool.errors import ZslError
from zsltool.runtime.hardware import Hardware, open_hardware

FAULTS = [
    RuntimeError("The NVIDIA driver on your system is too old (found version 11040).\nPlease update it."),
    torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device"),
    torch.cuda.DeferredCudaCallError("CUDA call failed lazily at initialization"),
]


@pytest.fixture(params=FAULTS, ids=["driver", "architecture", "deferred"])
def fault(request, monkeypatch):
    """A GPU that torch counts, and cannot start."""

    def fail(*_, **__):
        raise request.param

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", fail)
    return str(request.param)[:30]


def test_auto_leaves_an_unusable_gpu_and_says_why(fault, capsys):
    assert Hardware.choose().device.type == "cpu"
    (line,) = capsys.readouterr().err.splitlines()
    assert fault in line and "Using the CPU" in line


@pytest.mark.parametrize(("device", "processes"), [("cuda", "1"), ("auto", "2")])
def test_an_unusable_gpu_is_refused_when_it_was_asked_for_or_shared(fault, monkeypatch, device, processes):
    monkeypatch.setenv("WORLD_SIZE", processes)
    with pytest.raises(ZslError, match=f"{fault}.*--device cpu"):
        Hardware.choose(device)


def test_bfloat16_is_not_chosen_where_onednn_may_not_use_it(monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", lambda: False, raising=False)
    assert Hardware.choose("cpu").precision == "float32"


def test_cuda_is_repeatable_while_a_stage_runs(monkeypatch):
    monkeypatch.setattr(Hardware, "choose", lambda *_: Hardware(torch.device("cuda"), "float32"))
    with open_hardware("cuda", "auto"):
        assert torch.are_deterministic_algorithms_enabled()
    assert not torch.are_deterministic_algorithms_enabled()
