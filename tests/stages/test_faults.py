"""Stale, damaged and foreign things are never taken for good ones."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

from tests.support import QUICK, TINY, cached_rows, record, settings, zsl
from zsltool.heads.psvma.hybrid import PSVMAHybrid

EXTRACT = ("extract", "--dataset", "shapes", *TINY, "--json")
IMAGE = Path("shapes/images/plain_red_star/000.jpg")


def flip_a_byte(path, at=0.5):
    content = bytearray(path.read_bytes())
    content[int(len(content) * at)] ^= 0xFF
    path.write_bytes(content)


def checkpoint_file(name, change=lambda state: None):
    torch.manual_seed(1)
    state = timm.create_model("test_vit").state_dict()
    change(state)
    save_file(state, name)
    return ("extract", "--dataset", "shapes", *TINY, "--weights", name, "--json")


def test_a_changed_image_is_not_answered_from_old_features(work):
    Image.open(IMAGE).rotate(90).save(IMAGE)
    assert "1 of 135 images are new, changed" in zsl("train-head", *QUICK, status=1).err
    assert zsl(*EXTRACT).json == {"extracted": 1, "reused": 134}
    assert "not those that base was trained on" in zsl("finetune", status=1).err


def test_added_images_and_changed_boxes_cost_only_themselves(work):
    Image.open(IMAGE).rotate(90).save(IMAGE.with_name("new.jpg"))
    header, first, *rest = Path("shapes/images.csv").read_text().split()
    rows = [f"{row},,,," for row in (*rest, "images/plain_red_star/new.jpg,plain_red_star,train")]
    for width, extracted in ((30, 2), (31, 1)):
        Path("shapes/images.csv").write_text(
            "\n".join([f"{header},x,y,width,height", f"{first},2,2,{width},30", *rows])
        )
        assert zsl(*EXTRACT).json == {"extracted": extracted, "reused": 136 - extracted}


def test_a_moved_folder_costs_nothing(work):
    Path("shapes").rename("moved")
    assert "If it has moved" in zsl("train-head", status=1).err
    advice = zsl("train-head", "--dataset", "moved", status=1).err.split("`")[1]
    assert zsl(*advice.split()[1:], "--json").json == {"extracted": 0, "reused": 135}
    assert "from cached tokens" in zsl("finetune", "--dataset", "moved").err


def test_other_weights_or_preprocessing_get_their_own_features(work):
    for options in (("--image-size", 80), ("--preset", "paper")):
        assert zsl(*EXTRACT, *options).json["extracted"] == 135
    assert zsl(*checkpoint_file("w.safetensors")).json["extracted"] == 135
    assert zsl(*checkpoint_file("same.safetensors")).json["extracted"] == 0
    assert zsl(*checkpoint_file("w.safetensors", lambda state: state["cls_token"].add_(1))).json["extracted"] == 135


def test_a_run_uses_no_features_but_its_own(work):
    zsl(*checkpoint_file("w.safetensors"))
    zsl("cache", "remove", next(entry["name"] for entry in zsl("cache", "--json").json if not entry["current"]))
    assert "from images" in zsl("finetune", "--name", "tuned").err
    assert record("tuned")["plan"]["recipe"] == record("base")["plan"]["recipe"]
    assert "fixes the method" in zsl("finetune", "--backbone", "test_vit2", status=2).err


def test_broken_images_are_listed_together_and_the_rest_is_kept(work):
    shutil.rmtree("cache")
    broken = {path: path.read_bytes() for path in (IMAGE, IMAGE.with_name("002.jpg"))}
    for number, (path, content) in enumerate(broken.items()):
        path.write_bytes(content[: 700 * number + 1])
    message = zsl(*EXTRACT, status=1).err
    assert all(str(path) in message for path in broken)
    assert "Run `zsltool extract" in zsl("train-head", status=1).err
    for path, content in broken.items():
        path.write_bytes(content)
    assert zsl(*EXTRACT).json == {"extracted": 2, "reused": 133}


@pytest.mark.parametrize("damage", [flip_a_byte, lambda path: path.write_bytes(path.read_bytes()[:5000])])
def test_a_damaged_shard_is_named_and_its_remedy_works(work, damage):
    before, shard = cached_rows("cache"), next(Path("cache").glob("*/shard-*"))
    damage(shard)
    assert f"{shard} is damaged" in zsl("train-head", *QUICK, status=1).err
    shard.unlink()
    zsl(*EXTRACT)
    assert cached_rows("cache") == before


@pytest.mark.parametrize(
    ("name", "command"),
    [("run.json", "eval"), ("test-outcomes.npz", "eval"), ("classes.npz", "eval")]
    + [(name, f"predict {IMAGE}") for name in ("final.safetensors", "backbone.safetensors")],
)
def test_a_damaged_run_is_named(work, name, command):
    flip_a_byte(Path("runs/base", name))
    assert f"{name} is damaged" in zsl(*command.split(), status=1).err
    zsl("runs", "remove", "base")
    assert not Path("runs/base").exists()


@pytest.mark.parametrize(
    ("pattern", "command"), [("runs/base/run.json", "eval"), ("cache/*/recipe.json", "train-head")]
)
def test_a_newer_format_is_refused(work, pattern, command):
    path = next(work.glob(pattern))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    assert "Upgrade zsltool" in zsl(command, status=1).err


def test_a_finished_run_or_a_users_folder_is_never_overwritten(work):
    before = {path: path.read_bytes() for path in Path("runs/base").iterdir()}
    assert "Choose another --name" in zsl("train-head", "--name", "base", "--seed", 5, status=1).err
    assert {path: path.read_bytes() for path in Path("runs/base").iterdir()} == before
    Path("runs/mine").mkdir()
    Path("runs/mine/final.safetensors").write_text("mine")
    assert "is not a run" in zsl("train-head", "--name", "mine", status=1).err
    zsl("runs", "remove", "mine", status=1)
    assert Path("runs/mine/final.safetensors").read_text() == "mine"


def test_removing_touches_only_what_zsltool_wrote(work):
    entry = Path("cache", zsl("cache", "--json").json[0]["name"])
    mine = [
        Path("cache/notes.txt"),
        Path("cache/mine-0123456789abcdef/shard-1.h5"),
        entry / "a.h5",
        Path("runs/base/a"),
    ]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    zsl("cache", "remove", "--all")
    assert len(zsl("predict", IMAGE, "--json").json) == 1
    zsl("runs", "remove", "base")
    assert [*entry.iterdir(), *Path("runs/base").iterdir()] == mine[2:] and all(path.exists() for path in mine)
    assert zsl("cache", "--json").json == zsl("runs", "--json").json == []


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_checkpoint(work):
    rate = settings(lr=1e5, optimizer="sgd", checkpoint_seconds=0)
    assert "stopped being finite" in zsl("train-head", "--name", "wild", "--epochs", 20, *rate, status=1).err
    assert all(tensor.isfinite().all() for tensor in load_file("runs/wild/checkpoint.safetensors").values())
    assert not Path("runs/wild/run.json").exists()


def test_features_that_are_not_finite_are_never_stored(work):
    before = cached_rows("cache")
    words = checkpoint_file("w.safetensors", lambda state: state["blocks.0.mlp.fc2.bias"].fill_(torch.inf))
    assert "not finite" in zsl(*words, status=1).err
    assert cached_rows("cache") == before


def test_running_out_of_memory_names_a_setting_with_which_the_run_resumes(work, monkeypatch):
    losses = PSVMAHybrid.losses

    def greedy(self, features, labels, classes):
        torch.empty(2**50 if len(labels) > 16 else 1)
        return losses(self, features, labels, classes)

    monkeypatch.setattr(PSVMAHybrid, "losses", greedy)
    assert "--set accumulate=4" in zsl("train-head", "--name", "it", *QUICK, status=1).err
    zsl("train-head", "--name", "it", *QUICK, *settings(accumulate=4))
