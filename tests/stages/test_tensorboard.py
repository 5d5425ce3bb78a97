import sys
from pathlib import Path

import pytest

from tests.support import record, same_tensors, settings, weights, zsl

TRAIN = ("train-head", "--method", "baseline", "--epochs", 2, *settings(folds=1))


def test_the_losses_are_logged_and_the_run_is_the_same(work):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    name = zsl(*TRAIN, "--tensorboard", "--json").json["run"]
    history = record(name)["history"]["final"]
    logged = events.EventAccumulator(f"runs/{name}/tensorboard/final").Reload()
    for loss in history[0]:
        assert [event.value for event in logged.Scalars(f"epoch/{loss}")] == pytest.approx([e[loss] for e in history])

    assert f"{name} is finished already" in zsl(*TRAIN).err
    zsl(*TRAIN, "--name", "plain")
    assert same_tensors(weights(name), weights("plain")) and not Path("runs/plain/tensorboard").exists()
    zsl("runs", "remove", name)
    assert not Path("runs", name).exists()


def test_without_it_a_message_names_the_extra_before_any_work(work, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert "zsltool[tensorboard]" in zsl(*TRAIN, "--tensorboard", status=1).err
    assert [run["name"] for run in zsl("runs", "--json").json] == ["base"]
