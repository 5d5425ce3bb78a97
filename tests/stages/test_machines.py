"""What only GPUs, several processes or Windows would show, with stand-ins for them."""

import io
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from tests.backbone.building import backbone, noise
from tests.support import QUICK, TINY, settings, zsl
from zsltool.backbone.network import Backbone
from zsltool.report.tables import csv_writer
from zsltool.runtime.hardware import Hardware
from zsltool.store.weights import read_tensors, write_tensors
from zsltool.training import step

FROM_IMAGES = ("finetune", "--no-calibration", *settings(augment="crop", steps_per_epoch=1, batch_size=8))


def test_only_the_main_thread_touches_the_device(work, monkeypatch):
    """PyTorch does not survive Apple's GPU being driven from several threads."""
    threads, move = set(), torch.Tensor.to

    def watched(tensor, *arguments, **options):
        threads.add(threading.current_thread())
        return move(tensor, *arguments, **options)

    monkeypatch.setattr(torch.Tensor, "to", watched)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: watched(tensor, "cpu"))
    zsl("extract", "--dataset", "shapes", *TINY, "--storage", "int8")
    zsl("train-head", "--method", "baseline", *QUICK)
    zsl(*FROM_IMAGES)
    zsl("predict", "shapes/images/plain_red_star")
    assert threads == {threading.main_thread()}


def test_accumulate_also_limits_the_batches_that_are_only_scored(work, monkeypatch):
    sizes, forward = set(), Backbone.forward
    monkeypatch.setattr(Hardware, "inference_batch", 128)
    monkeypatch.setattr(Backbone, "forward", lambda self, x, blocks: sizes.add(len(x)) or forward(self, x, blocks))
    zsl(*FROM_IMAGES, *settings(accumulate=2))
    assert max(sizes) == 8


def stepper(monkeypatch, objective, device, accumulate=1):
    """One of two processes."""
    monkeypatch.setattr(step, "make_optimizer", lambda *_: None)
    monkeypatch.setattr(step, "DistributedDataParallel", lambda *_, **__: None)
    hardware = Hardware(torch.device(device), "float32", processes=2)
    objective.model.hardware, objective.model.head = hardware, SimpleNamespace(has_weighted_mean=False)
    return step.Stepper(objective, SimpleNamespace(accumulate=accumulate, compile=False), None)


def test_shared_batch_norm_keeps_efficientnets_activations(monkeypatch):
    network = backbone("test_efficientnet")
    (before,) = network(noise(), [network.depth])
    stepper(monkeypatch, network, "cuda")
    assert any(isinstance(module, torch.nn.SyncBatchNorm) for module in network.modules())
    assert network.eval()(noise(), [network.depth])[0].equal(before)


@pytest.mark.parametrize(("shares", "accumulate"), [((5, 4), 3), ((7, 6), 4), ((2, 1), 2)])
def test_processes_with_unequal_shares_make_equally_many_parts(monkeypatch, shares, accumulate):
    counts = set()
    for share in shares:
        parts = []

        def objective(batch, labels, parts=parts):
            parts.append(labels.tolist())
            return {"loss": torch.ones((), requires_grad=True)}

        objective.model = SimpleNamespace()
        stepper(monkeypatch, objective, "cpu", accumulate).backward({}, torch.arange(share), sum(shares), seed=0)
        assert all(parts) and [label for part in parts for label in part] == list(range(share))
        counts.add(len(parts))
    assert len(counts) == 1


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mapped files")
def test_a_checkpoint_that_was_read_is_no_longer_mapped(tmp_path):
    """Windows cannot replace a mapped file."""
    write_tensors(path := tmp_path / "checkpoint.safetensors", {"moment": torch.ones(9999)}, None)
    tensors, _ = read_tensors(path, "")
    assert str(path) not in Path("/proc/self/maps").read_text() and tensors["moment"].sum() == 9999


def test_csv_lines_end_once_on_windows():
    stream = io.TextIOWrapper(io.BytesIO(), newline="\r\n", write_through=True)
    csv_writer(stream)(["wren", 1])
    assert stream.buffer.getvalue() == b"wren,1\r\n"
