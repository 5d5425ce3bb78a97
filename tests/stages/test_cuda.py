"""These run wherever there is a CUDA device."""

import pytest
import torch

from tests.support import QUICK, TINY, record, same_tensors, settings, weights, zsl
from zsltool.heads.registry import METHODS
from zsltool.runtime.hardware import Hardware
from zsltool.training.step import Stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("method", METHODS)
def test_a_run_from_a_gpu_predicts_alike_on_the_cpu(work, method):
    zsl("extract", "--dataset", "shapes", *TINY, "--precision", "float32", "--device", "cuda")
    closed = METHODS[method].is_closed_form()
    assert "on cuda" in zsl("train-head", "--method", method, *(() if closed else QUICK)).err
    if not closed:
        zsl("finetune", *settings(keep_better=False))
    on_gpu, on_cpu = (
        [item["predictions"][0]["score"] for item in zsl("predict", "shapes/images", "--device", device, "--json").json]
        for device in ("cuda", "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=0.1)


def test_streamed_features_give_the_resident_result(work, monkeypatch):
    zsl("train-head", "--method", "baseline", "--name", "resident", *QUICK)
    monkeypatch.setattr(Hardware, "feature_budget", lambda self: 0)
    zsl("train-head", "--method", "baseline", "--name", "streamed", *QUICK)
    assert same_tensors(weights("resident"), weights("streamed"))


@pytest.mark.parametrize("stage", [("train-head",), ("finetune", "--preset", "paper", *settings(steps_per_epoch=3))])
def test_no_step_waits_on_the_host(work, monkeypatch, stage):
    step = Stepper.__call__

    def watched(*arguments):
        torch.cuda.set_sync_debug_mode("error")
        try:
            return step(*arguments)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Stepper, "__call__", watched)
    zsl(*stage, "--name", "it", *QUICK)
    assert record("it")["history"]["final"]
