"""Whatever stops a stage, the same command finishes it with the undisturbed result.

KILLS=50 pytest -s tests/stages/test_kills.py stops each stage that many times.
"""

import json
import os
import random
import shutil
import signal
import time
from itertools import cycle
from pathlib import Path

import pytest
from safetensors.numpy import load_file

from tests.processes import Running
from tests.support import TINY, cached_rows, settings, zsl

KILLS = int(os.environ.get("KILLS", "4"))
OFTEN = settings(checkpoint_seconds=0, folds=1)
STAGES = {
    "extract": ("extract", "--dataset", "shapes", *TINY, "--image-size", 160),
    "train-head": ("train-head", "--epochs", 5, *OFTEN),
    "dropout": ("train-head", "--method", "dppn-hybrid", "--epochs", 8, *OFTEN, *settings(attention_dropout=0.2)),
    "finetune": ("finetune", "--run", "base", "--epochs", 2, "--unfreeze", "all", *OFTEN, *settings(keep_better=False)),
    "ablate": ("ablate", "--grid", "lr=0.01,0.001", "--method", "baseline", "--seeds", 2, "--epochs", 12, *OFTEN),
}


def results(folder):
    """Every cached row and every finished run's weights and figures."""
    found = cached_rows(folder / "cache")
    for path in folder.glob("runs/*/run.json"):
        record = json.loads(path.read_text())
        found[path.parent.name] = [record[key] for key in ("gamma", "test", "validation")]
        for file in path.parent.glob("[cf]*.safetensors"):
            found[path.parent.name, file.name] = {name: t.tobytes() for name, t in load_file(file).items()}
    return found


class Trial:
    """A stage's undisturbed result, and the folder as it was before."""

    def __init__(self, work, words):
        self.work, self.before = work, work.with_name(f"{work.name}-before")
        shutil.copytree(work, self.before)
        running, started = Running(*words), time.monotonic()
        running.finish()
        self.seconds, self.expected = time.monotonic() - started, results(work)
        self.reset()
        assert results(work) != self.expected

    def reset(self):
        for name in ("cache", "runs"):
            shutil.rmtree(self.work / name)
            shutil.copytree(self.before / name, self.work / name)


@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_that_is_killed_resumes_to_the_same_result(work, stage):
    trial, chance = Trial(work, STAGES[stage]), random.Random(stage)
    signals, kills = cycle([signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT]), 0
    while kills < KILLS:
        trial.reset()
        for _ in range(4):
            running = Running(*STAGES[stage])
            kills += running.signal_after(trial.seconds * chance.uniform(0.05, 0.6), next(signals))
            assert all(trial.expected[key] == value for key, value in results(work).items())
        Running(*STAGES[stage]).finish()
        assert results(work) == trial.expected
    print(f"{stage}: {kills} kills")


@pytest.mark.parametrize("stage", ["extract", "train-head"])
def test_a_full_disk_loses_nothing(work, stage):
    trial = Trial(work, STAGES[stage])
    output = Running(*STAGES[stage], largest_file=100_000).finish(status=1)
    assert "The disk is full" in output and "Traceback" not in output
    assert not list(work.rglob(".zsltool-partial*"))
    Running(*STAGES[stage]).finish()
    assert results(work) == trial.expected


def test_training_goes_on_from_its_checkpoint_and_is_not_taken_for_finished(work):
    words = ("train-head", "--name", "long", "--epochs", 30, "--no-calibration", *OFTEN)
    running = Running(*words)
    while not Path("runs/long/checkpoint.safetensors").exists():
        assert running.process.is_alive()
        time.sleep(0.01)
    running.signal_after(0, signal.SIGINT)
    assert "Stopped." in running.finish(status=130) and "Traceback" not in running.output
    assert "unfinished" in zsl("eval", "--run", "long", status=1).err
    assert zsl("eval", "--json").json["run"] == "base"
    assert "Resuming the final fit at step" in zsl(*words).err


@pytest.mark.parametrize("stage", ["extract", "train-head"])
def test_two_commands_at_once_do_the_work_once(work, stage):
    trial = Trial(work, STAGES[stage])
    outputs = [running.finish() for running in [Running(*STAGES[stage]) for _ in range(2)]]
    assert results(work) == trial.expected
    assert sum("Extracted 0 images" in output or "finished already" in output for output in outputs) == 1
