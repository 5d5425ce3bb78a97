"""Splitting the work changes nothing. With plain SGD, equal changes of the weights mean equal gradients."""

import os
import subprocess
import sys

import pytest
import torch

from tests.support import TINY, cached_rows, record, settings, weights, zsl

# An odd batch gives the processes unequal shares, and the large λ makes L_KL's normaliser count.
STEPS = settings(
    optimizer="sgd", momentum=0, steps_per_epoch=2, epochs=1, decay_every=1, batch_size=7, folds=1, width=8,
    lambda_kl=50, precision="float32", device="cpu",
)  # fmt: skip
COMMANDS = {
    "head": ("train-head",),
    "tuned": ("finetune", "--fresh-head", "--unfreeze", "all", *settings(backbone_loss="head")),
}


def torchrun(*words):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--standalone"]
    launch += ["--local-addr", "127.0.0.1", "-m", "zsltool"]
    environment = os.environ | {"OMP_NUM_THREADS": str(torch.get_num_threads())}
    done = subprocess.run([*launch, *map(str, words)], capture_output=True, text=True, env=environment, timeout=300)
    assert done.returncode == 0, done.stderr
    return done.stdout


def rates(command, rate):
    return settings(lr=rate, backbone_lr=rate) if command[0] == "finetune" else settings(lr=rate)


def assert_same_steps(command):
    """The run `split` moved as the run `whole` did."""
    for name, rate in (("start", 1e-30), ("whole", 0.01)):
        zsl(*command, *STEPS, "--name", name, *rates(command, rate))
    start, whole, split = map(weights, ("start", "whole", "split"))
    trained = [name for name in start if "prototype" not in name]
    wanted, found = (torch.cat([(run[name] - start[name]).flatten() for name in trained]) for run in (whole, split))
    assert (found - wanted).norm() < 1e-3 * wanted.norm()
    assert record("split")["history"]["final"][0] == pytest.approx(record("whole")["history"]["final"][0], rel=1e-3)


def test_two_processes_give_the_same_cache(work):
    words = ("extract", "--dataset", "shapes", *TINY, "--device", "cpu", "--json")
    assert torchrun(*words, "--cache-dir", "two") == zsl(*words, "--cache-dir", "one").out
    assert len(list(work.glob("two/*/shard-*"))) == 2
    assert cached_rows("two") == cached_rows("one")


@pytest.mark.parametrize("stage", COMMANDS)
def test_two_processes_give_the_same_gradients(work, stage):
    torchrun(*COMMANDS[stage], *STEPS, "--name", "split", *rates(COMMANDS[stage], 0.01))
    assert_same_steps(COMMANDS[stage])


def test_accumulation_and_checkpointing_give_the_same_gradients(work):
    saving = settings(lr=0.01, backbone_lr=0.01, accumulate=3, checkpointing=True)
    zsl(*COMMANDS["tuned"], *STEPS, "--name", "split", *saving)
    assert_same_steps(COMMANDS["tuned"])
