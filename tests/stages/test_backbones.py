"""Unusual backbones, through the real commands."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from tests.support import QUICK, ROOT, TINY, settings, weights, zsl
from zsltool.backbone import names
from zsltool.config.recipe import Recipe, Tap
from zsltool.store import shards

PHOTO = "shapes/images/plain_red_star/000.jpg"


@pytest.mark.parametrize("storage", ["float16", "int8"])
def test_features_beyond_float16_are_stored_and_used(work, storage):
    state = timm.create_model("test_vit").state_dict()
    state["blocks.1.mlp.fc2.bias"][7] = 2e5
    save_file(state, "w.safetensors")
    zsl("extract", "--dataset", "shapes", *TINY, "--weights", "w.safetensors", "--storage", storage)
    zsl("train-head", "--method", "prototype")
    assert np.isfinite(zsl("predict", PHOTO, "--json").json[0]["predictions"][0]["score"])


def test_narrow_and_wide_shards_are_read_together(tmp_path):
    taps = (Tap(block=1, grid=(1, 1), width=2, prefix=0),)
    recipe = Recipe.of_vectors(2).model_copy(update={"storage": "pooled", "taps": taps})
    keys, values = np.array([b"a", b"b"], shards.KEY), [np.float16([[[1, 0.5]]]), np.float32([[[3e5, 2]]])]
    for number, rows in enumerate(values):
        with shards.ShardWriter(tmp_path, recipe) as writer:
            writer.add(keys[[number]], {"pooled/1": rows})
    found = shards.Rows(tmp_path, recipe, keys).read(np.arange(2), ["pooled/1"])
    assert found["pooled/1"].tolist() == [[[1, 0.5]], [[3e5, 2]]]


def test_a_family_with_a_block_after_its_stages_goes_through_every_stage(work):
    zsl("extract", "--dataset", "shapes", *TINY, "--backbone", "test_efficientnet", "--precision", "float32")
    zsl("train-head", "--method", "baseline", *QUICK)
    zsl("finetune", "--name", "tuned", "--unfreeze", 1, *settings(keep_better=False, steps_per_epoch=1))
    assert {key.split(".")[2] for key in weights("tuned") if key.startswith("backbone.")} == {"conv_head", "bn2"}
    zsl("predict", PHOTO)


def test_maps_that_lie_channel_by_channel_are_stored(work):
    zsl("extract", "--dataset", "shapes", *TINY, "--backbone", "test_mambaout", "--precision", "float32")
    assert len(zsl("cache", "--json").json) == 2


def test_a_run_on_a_hub_repository_opens_from_its_folder_alone(work, monkeypatch):
    shape = {"depth": 2, "reg_tokens": 2, "act_layer": "silu"}
    config = {"architecture": "test_vit", "model_args": shape, "pretrained_cfg": {"input_size": [3, 64, 64]}}
    Path("config.json").write_text(json.dumps(config))
    torch.manual_seed(2)
    save_file(state := timm.create_model("test_vit", img_size=64, **shape).state_dict(), "model.safetensors")
    with monkeypatch.context() as hub:
        hub.setattr("timm.models._hub.hf_hub_download", lambda *given, filename=None, **_: filename or given[1])
        done = zsl("extract", "--dataset", "shapes", "--backbone", "hf-hub:some/birds@v1", "--image-size", 64)
    names.published.cache_clear()
    assert "model card of some/birds" in done.err
    assert any(entry["name"].startswith("hf-hub_some_birds_v1-") for entry in zsl("cache", "--json").json)
    zsl("train-head", "--method", "prototype", "--name", "hub")
    shutil.rmtree("cache")
    assert weights("hub", "backbone")["model.reg_token"].equal(state["reg_token"])
    assert len(zsl("predict", PHOTO, "--json").json) == 1


def test_predicting_with_an_ordinary_vit_does_not_wait_for_timm(work):
    command = [sys.executable, "-X", "importtime", "-m", "zsltool", "predict", PHOTO, "--cache-dir", "empty"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": str(ROOT)})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "torch" in imported
    assert not imported & {"timm", "torchvision", "torch._dynamo", "sympy", "sklearn", "matplotlib"}
