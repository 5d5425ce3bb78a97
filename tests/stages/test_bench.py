from contextlib import nullcontext

import pytest

from tests.support import zsl
from zsltool.bench import timing

OPTIONS = ("--backbone", "test_vit", "--batch-size", 2, "--rounds", 1, "--no-float32", "--json")


@pytest.fixture(autouse=True)
def _brief(monkeypatch):
    """The baselines run in this process: each fresh one would import torch again."""
    monkeypatch.setattr(timing, "LEAST_SECONDS", 0)
    for module in ("cases", "inference"):
        apart = f"zsltool.bench.{module}.timer_apart"
        monkeypatch.setattr(apart, lambda build, hardware: nullcontext(timing.timer(build(hardware), hardware)))


def test_each_stage_is_timed_beside_its_baseline(empty):
    cases = ["extract", "train-head", "finetune", "finetune-tail", "eval"]
    items = zsl("bench", "--cases", ",".join(cases), *OPTIONS).json
    assert [item["case"] for item in items] == cases
    assert all(item["ratio"] == pytest.approx(item["ours"] / item["baseline"]) for item in items)


def test_predicting_is_timed_beside_each_installed_runtime(empty, monkeypatch):
    monkeypatch.setattr("zsltool.bench.inference.BATCHES", 1)
    items = zsl("bench", "--cases", "backbone,predict", "--precision", "float32", *OPTIONS).json
    rivals = {(case, runtime) for case in ("backbone", "predict") for runtime in ("timm", "ONNX Runtime")}
    assert {(item["case"], item["against"]) for item in items} >= rivals | {("predict", "small files")}


def test_a_baseline_works_in_a_process_of_its_own(empty, monkeypatch):
    monkeypatch.setattr("zsltool.bench.cases.timer_apart", timing.timer_apart)
    (item,) = zsl("bench", "--cases", "extract", *OPTIONS).json
    assert item["against"] == "timm" and item["baseline"] > 0
