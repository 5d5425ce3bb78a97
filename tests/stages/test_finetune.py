"""finetune, through the command line."""

import re
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file

import zsltool
from tests.support import QUICK, TINY, record, same_tensors, settings, weights, zsl
from zsltool.protocol.comparison import Comparison


def moved(run, name="model.blocks.5.mlp.fc2.weight"):
    """How far a weight of the backbone is from the pretrained one."""
    return weights(run)[f"backbone.{name}"] - load_file(f"runs/{run}/backbone.safetensors")[name]


@pytest.mark.parametrize("method", ["psvma+", "dppn"])
def test_the_papers_recipe_runs_from_a_fresh_head(work, method):
    small = settings(steps_per_epoch=2, batch_size=6, width=16)
    zsl(
        "finetune",
        "--preset",
        "paper",
        "--method",
        method,
        "--name",
        "paper",
        "--epochs",
        2,
        *small,
        "--no-calibration",
    )
    result = zsl("eval", "--json").json
    assert (result["gamma_source"], result["gamma"]) == (("preset", 2) if method == "psvma+" else ("uncalibrated", 0))
    assert result["test_tuned_epoch"]["epoch"] in range(1, 5)
    assert "backbone.model.patch_embed.proj.weight" in weights("paper")
    assert record("paper")["plan"]["recipe"]["preprocessing"]["mean"] == [0.485, 0.456, 0.406]


def test_the_default_brings_images_nearer_their_classes_and_update_still_works(work):
    zsl("finetune", "--name", "tuned", *settings(keep_better=False, mix=False, backbone_lr=1e-3))
    tuned = record("tuned")
    losses = [epoch["means"] for epoch in tuned["history"]["final"] if "means" in epoch]
    assert len(losses) == 4 and losses[-1] < 0.8 * losses[0]
    assert not weights("tuned")["head.readout.0.weight"].equal(weights("base")["head.readout.0.weight"])
    assert tuned["gamma_source"] == "validation" and not list(Path("runs/tuned").glob("*calibration-*"))
    shutil.copytree("shapes/images/plain_red_star", "more/plain_red_star")
    zsl("update", "--examples", "more", "--name", "updated")
    assert zsl("predict", "more", "--json").json[0]["predictions"][0]["class"] == "plain_red_star"


@pytest.mark.parametrize(("wins", "folds", "kept"), [(0.2, 1, True), (0.8, 3, True), (0.99, 1, False)])
def test_only_a_clear_gain_replaces_the_parent_and_a_clear_case_takes_one_fold(work, monkeypatch, wins, folds, kept):
    zsl("train-head", "--method", "prototype", "--name", "parent")
    monkeypatch.setattr(Comparison, "wins", wins)
    assert ("keeps the weights" in zsl("finetune", "--name", "tuned", "--epochs", 1).out) == kept
    parent, tuned = record("parent"), record("tuned")
    assert len([fit for fit in tuned["history"] if fit.startswith("calibration")]) == folds
    assert same_tensors(weights("parent"), weights("tuned")) == kept
    assert (tuned["gamma"] == parent["gamma"]) == kept
    assert tuned["folds"] == ([1, 2, 3] if kept else [1])
    again = zsl("finetune", "--run", "tuned", "--name", "again", "--epochs", 1)
    assert ("nothing is validated" in again.err) != kept
    assert record("again")["settings"]["backbone_lr"] == pytest.approx(1e-4 if kept else 1e-5)


def test_a_ruinous_rate_costs_nothing(work):
    assert "keeps the weights" in zsl("finetune", "--name", "tuned", "--epochs", 1, *settings(backbone_lr=3)).out
    assert same_tensors(weights("base"), weights("tuned"))


def test_the_parent_is_judged_alike_from_the_cache_and_from_images(work):
    def before(name):
        zsl("finetune", "--run", "base", "--name", name, "--epochs", 1, *settings(augment="none"))
        return float(re.search(r"H was (\S+) before", " ".join(record(name)["notes"]))[1])

    cached = before("cached")
    assert cached == pytest.approx(record("base")["validation"]["harmonic"], abs=10)
    shutil.rmtree("cache")
    assert before("uncached") == pytest.approx(cached, abs=5)


def test_accumulation_keeps_the_mixtures(work):
    options = settings(optimizer="sgd", backbone_lr=0.01, precision="float32", calibration=False)
    for parts in (1, 3):
        zsl("finetune", "--run", "base", "--name", f"in{parts}", "--epochs", 1, *options, *settings(accumulate=parts))
    whole, split = (moved(run) for run in ("in1", "in3"))
    assert (whole - split).norm() < 1e-2 * whole.norm()


def test_the_loss_follows_the_method(work):
    zsl("finetune", "--name", "own", "--no-calibration", *settings(backbone_loss="head"))
    assert "means" not in record("own")["history"]["final"][0] and moved("own").any()
    assert (record("own")["settings"]["backbone_lr"], record("own")["settings"]["epochs"]) == (1e-5, 1)
    refused = zsl("finetune", "--fresh-head", "--method", "eszsl", *settings(backbone_loss="head"), status=2)
    assert "no loss of its own" in refused.err


def test_finetune_continues_each_fit_from_its_own_head(work):
    zsl("finetune", "--name", "still", *settings(lr=1e-12, backbone_lr=1e-12, keep_better=False))
    name = "head.readout.0.weight"
    assert weights("still")[name].allclose(weights("base")[name], atol=1e-6)
    assert record("still")["validation"]["zsl"] == pytest.approx(record("base")["validation"]["zsl"], abs=7)
    assert not list(Path("runs/still").glob("calibration-*"))
    assert not weights("base", "calibration-1")[name].allclose(weights("base")[name], atol=1e-4)
    zsl("finetune", "--run", "still", "--name", "again", "--unfreeze", 1)
    assert (record("again")["gamma_source"], record("again")["gamma"]) == ("parent", record("still")["gamma"])
    assert weights("again").keys() == weights("still").keys()


def test_cached_tokens_stand_in_for_the_frozen_blocks(work):
    zsl("extract", "--dataset", "shapes", *TINY, "--precision", "float32")
    options = (
        "--fresh-head",
        *QUICK,
        "--no-calibration",
        *settings(precision="float32", optimizer="sgd", lr=0.1, backbone_lr=0.1, token_share=1, mix=False),
    )
    assert "from cached tokens" in zsl("finetune", "--name", "tail", *options).err
    for shard in Path("cache").glob("*/shard-*"):
        shard.unlink()
    assert "from images" in zsl("finetune", "--name", "whole", *options, *settings(checkpointing=True)).err
    tail, whole = moved("tail"), moved("whole")
    assert (tail - whole).norm() < 0.02 * whole.norm()


def test_a_resnet_keeps_the_statistics_of_its_frozen_stages(work):
    zsl("extract", "--dataset", "shapes", "--backbone", "test_resnet", "--weights", "random", "--image-size", 64)
    zsl("train-head", "--method", "dppn-hybrid", *QUICK)
    zsl("finetune", "--name", "tuned", "--unfreeze", 1, *settings(keep_better=False))
    state = weights("tuned")
    assert {name.split(".")[2] for name in state if name.startswith("backbone.")} == {"layer4"}
    assert state["backbone.model.layer4.0.bn1.running_mean"].any()
    network = zsltool.load("tuned").model.encoder.backbone
    network.unfreeze(range(5, 6))
    assert not network.train().model.layer3[0].bn1.training and network.model.layer4[0].bn1.training
