"""The one training loop, with checkpoints from which it resumes exactly."""

import time
from collections.abc import Callable
from itertools import tee

import numpy as np
import torch
from torch import Tensor

from zsltool.config.settings import RunSettings
from zsltool.console import progress, say
from zsltool.errors import UsageError, ZslError
from zsltool.model.model import add_prefix, strip_prefix
from zsltool.store.fits import Checkpoint
from zsltool.store.records import History
from zsltool.training.board import board
from zsltool.training.schedule import Schedule
from zsltool.training.step import Objective, Stepper

LOOK_SECONDS = 1
"""Reading a loss makes the host wait for a GPU, so it is done about this often and not at each step."""


def _save(checkpoint: Checkpoint, stepper: Stepper, step: int, history: History, sums: dict[str, float]) -> None:
    """Weights, optimiser and losses. The sampler, schedule and random state follow from the step."""
    tensors = stepper.model.trained_state()
    for number, state in stepper.optimizer.state_dict()["state"].items():
        tensors |= add_prefix(f"optimizer.{number}", {k: v for k, v in state.items() if v is not None})
    checkpoint.write(tensors, {"step": step, "history": history, "sums": sums})


def _restore(checkpoint: Checkpoint, stepper: Stepper) -> tuple[int, History, dict[str, float]]:
    if (found := checkpoint.read()) is None:
        return 0, [], {}
    tensors, notes = found
    stepper.model.load_trained_state(tensors)
    states: dict[int, dict[str, Tensor]] = {}
    for name, tensor in strip_prefix("optimizer", tensors).items():
        number, key = name.split(".")
        states.setdefault(int(number), {})[key] = tensor
    stepper.optimizer.load_state_dict(stepper.optimizer.state_dict() | {"state": states})
    say(f"Resuming the {checkpoint.fit} fit at step {notes['step']}")
    return notes["step"], notes["history"], notes["sums"]


def _require_finite(values: dict[str, float], step: int) -> None:
    if bad := [name for name, value in values.items() if not np.isfinite(value)]:
        raise ZslError(
            f"Training diverged: {', '.join(bad)} stopped being finite by step {step}. The last good checkpoint "
            "is kept. Lower the rate (--set lr=…, or backbone_lr), or try --set precision=float32."
        )


def train(
    objective: Objective,
    images: np.ndarray,
    labels: np.ndarray,
    run_settings: RunSettings,
    checkpoint: Checkpoint,
    after_epoch: Callable[[], dict[str, float]],
) -> History:
    """Take the schedule's gradient steps. `after_epoch` may add values to each epoch's losses."""
    settings, seed, model = run_settings.training, run_settings.protocol.seed, objective.model
    assert settings
    hardware, schedule = model.hardware, Schedule(settings, labels, seed)
    if schedule.batch_size < hardware.processes:
        raise UsageError(
            f"A batch of {schedule.batch_size} is too small for {hardware.processes} processes. Raise batch_size."
        )
    stepper = Stepper(objective, settings, run_settings.finetune)
    start, history, sums = _restore(checkpoint, stepper)
    shares, labelled = tee(batch[hardware.rank :: hardware.processes] for batch in schedule.batches(start))
    requests = ((images[share], (seed, step)) for step, share in enumerate(shares, start))
    batches = zip(objective.batches(requests), labelled, strict=True)
    running = {name: torch.tensor(value, device=hardware.device) * hardware.is_first for name, value in sums.items()}
    saved = looked = time.monotonic()
    next_look, last_look, size = start + 1, start, schedule.batch_size

    with (
        progress(f"Training, {checkpoint.fit} fit", schedule.steps * size, done=start * size) as advance,
        board(checkpoint.log_folder if settings.tensorboard and hardware.is_first else None, start) as log,
    ):
        for step, (batch, share) in enumerate(batches, start + 1):
            if step == start + 1 or not model.head.training:
                objective.train()
            model.head.before_step(step - 1, schedule.steps)
            truth = hardware.to_device(torch.from_numpy(labels[share]))
            step_seed = int(np.random.SeedSequence([seed, step, hardware.rank]).generate_state(1)[0])
            for name, loss in stepper(batch, truth, size, schedule.rate(step - 1), step_seed).items():
                running[name] = running.get(name, 0) + loss
            within = (step - 1) % schedule.per_epoch + 1
            if step < next_look and within < schedule.per_epoch:
                continue

            sums = dict(
                zip(running, hardware.sum_over_processes(torch.stack(list(running.values()))).tolist(), strict=True)
            )
            _require_finite({f"the loss '{name}'": value for name, value in sums.items()}, step)
            means = {name: value / within for name, value in sums.items()}
            status = ", ".join(f"{name} {value:.3g}" for name, value in means.items())
            advance((step - last_look) * size, f"epoch {len(history) + 1}/{schedule.epochs}, {status}")
            log(step, {"lr": settings.lr * schedule.rate(step - 1)} | {f"running/{k}": v for k, v in means.items()})
            if within == schedule.per_epoch:
                history.append(means | after_epoch())
                log(step, {f"epoch/{name}": value for name, value in history[-1].items()})
                running, sums = {}, {}
            now = time.monotonic()
            if now - saved >= settings.checkpoint_seconds and hardware.is_first:
                _require_finite({"a weight": objective.largest_weight()}, step)
                _save(checkpoint, stepper, step, history, sums)
                saved = time.monotonic()
            pause = min(LOOK_SECONDS, settings.checkpoint_seconds)
            next_look = hardware.broadcast(step + int(pause * (step - last_look) / (now - looked)))
            last_look, looked = step, now
    _require_finite({"a weight": objective.largest_weight()}, schedule.steps)
    return history
