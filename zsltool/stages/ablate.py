"""ablate: a paper's table, a grid or a file of rows → a run for each row, data set and seed, and their summary."""

import math
import re
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import joblib
import torch
from filelock import FileLock, Timeout

from zsltool.config import ablations
from zsltool.config.grids import Design, grid_axes, read_design
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.errors import UsageError, ZslError
from zsltool.report.ablation_tables import chosen_columns
from zsltool.stages.ablation_captions import describe, note_differences, title_of
from zsltool.stages.ablation_cells import Planner, Stage, Trial
from zsltool.stages.ablation_exports import check_export, export, save
from zsltool.stages.ablation_results import dataset_headings, measure, summarize
from zsltool.store.outputs import Outputs
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.inputs import choose_source, find_extraction
from zsltool.workflow.requests import Config, Request

MOST_CELLS = 10_000


def ablate(
    table: Location = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    stage: str = "train-head",
    seeds: int = 1,
    jobs: int | None = None,
    out: Sequence[Location] = (),
    columns: Sequence[str] = (),
    run: Location = None,
    dataset: Location = None,
    backbone: str | None = None,
    method: str | None = None,
    name: str | None = None,
    preset: str | None = None,
    word_vectors: Location = None,
    config: Config = None,
    overwrite: bool = False,
    trust_code: bool = False,
    workspace: Workspace | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Train what is not yet trained of a named table or a TOML file, of a grid, or of both crossed.

    Returns the `name`, `title`, `caption`, `notes`, `rows` (each on one data set), `means` (over data sets) and
    `curves`. The cells go to joblib, so `joblib.parallel_config` can send them to a cluster that shares the folders.
    """
    workspace = workspace or Workspace()
    exports, shown = [Path(path) for path in out if path], chosen_columns(columns)
    for path in exports:
        check_export(path)
    (outputs := Outputs("ablate", overwrite)).check(*exports)
    if not (table or grid):
        raise UsageError(f"Give --grid KEY=A,B, a .toml file of rows, or one of {', '.join(ablations.TITLES)}.")
    is_file = str(table).lower().endswith(".toml")
    design, named = (read_design(Path(table)), None) if table and is_file else (Design(), str(table or ""))
    axes, request = grid_axes(grid or {}), Request.of(method, None, preset, word_vectors, config, settings)
    request = replace(request, overrides={**design.settings, **request.overrides})
    if named:
        own_method = ablations.table_method(named)
        if request.method not in (None, own_method) or "method" in axes:
            raise UsageError(f"{named} is a table of {own_method}. Leave out --method and --grid method.")
        request = replace(request, method=own_method)
    varied = list(axes)
    if "dataset" in axes and (dataset or run):
        raise UsageError("--grid dataset chooses the data sets. Leave out --dataset and --run.")
    datasets = axes.pop("dataset", None) or ([dataset] if dataset or not design.datasets else list(design.datasets))
    _require_size(math.prod(map(len, (datasets, *axes.values()))) * seeds, jobs)

    runs = Runs(workspace.runs_dir)
    parent = runs.find(run) if run else None
    planner = Planner(request, stage, backbone, seeds, parent, trust_code, workspace, named)
    trials = planner.trials(design.rows, axes, datasets)
    _require_size(sum(len(trial.requests) + len(trial.finished) for trial in trials), jobs)
    used = list(dict.fromkeys(trial.dataset for trial in trials))
    subject = Path(table).stem if table and is_file else named or "-".join(varied)
    data_names = "-".join(Path(each).name for each in used)[:60]
    name = name or re.sub(r"[^\w+-]+|^\W", "_", f"{data_names}-{subject}")[:100]
    runs.named(name)

    outcomes = _run_cells(trials, jobs, workspace)
    given = {_meant(each, workspace): heading for each, heading in design.datasets.items() if heading}
    headings = dataset_headings(used, [run for finished, _ in outcomes for run in finished]) | given
    measured = [
        measure(trial.row, headings[trial.dataset], *found, seed=used.index(trial.dataset))
        for trial, found in zip(trials, outcomes, strict=True)
    ]
    if named:
        note_differences(named, measured)
    title = design.title or title_of(named, varied, [headings[each] for each in used])
    results: dict[str, Any] = {"name": name, "title": title, "columns": shown} | summarize(measured)
    results |= describe(results["rows"], request)
    save(results, workspace)
    for path in exports:
        export(results, path, outputs)
    return results


def _require_size(cells: int, jobs: int | None) -> None:
    if not 1 <= cells <= MOST_CELLS or jobs == 0:
        raise UsageError(
            f"An ablation has 1 to {MOST_CELLS:,} cells and at least one job. Check --seeds, --grid and --jobs."
        )


def _meant(dataset: str, workspace: Workspace) -> str:
    found = find_extraction(dataset, None, workspace)
    return (found.source if found else choose_source(dataset, workspace)).dataset


def _fingerprints(runs: Runs) -> dict[str, str]:
    """Each run's name by its fingerprint. Of equal runs, a finished one is chosen."""
    found = {}
    for run in sorted(runs.all(), key=lambda run: run.finished):
        with suppress(ZslError):
            found[run.plan.fingerprint] = run.name
    return found


def _run_cells(
    trials: Sequence[Trial], jobs: int | None, workspace: Workspace
) -> list[tuple[list[RunFolder], list[str]]]:
    """Each trial's finished runs, and the errors of its other cells."""
    existing = _fingerprints(runs := Runs(workspace.runs_dir))
    cells = [(at, trial, request) for at, trial in enumerate(trials) for request in trial.requests]
    outcomes: list[tuple[list[RunFolder], list[str]]] = [(list(trial.finished), []) for trial in trials]
    parallel = joblib.Parallel(jobs or torch.cuda.device_count() or None, return_as="generator")
    work = parallel(
        joblib.delayed(_attempt)(trial.make, replace(request, existing=dict(existing)), workspace)
        for _, trial, request in cells
    )
    for number, ((at, trial, request), outcome) in enumerate(zip(cells, work, strict=True), 1):
        finished, errors = outcomes[at]
        if isinstance(outcome, str):
            errors.append(outcome)
        else:
            finished.append(outcome)
            trained = runs.exactly(outcome.plan.parent) if trial.row.transductive else outcome
            existing[trained.plan.fingerprint] = trained.name
        seed = f", seed {request.overrides['seed']}" if "seed" in request.overrides else ""
        state = f"failed: {outcome}" if isinstance(outcome, str) else outcome.name
        say(f"Cell {number}/{len(cells)} ({trial.row.name} on {Path(trial.dataset).name}{seed}): {state}")
    return outcomes


@contextmanager
def _own_gpu(runs_dir: Path) -> Iterator[str]:
    """A GPU that no other cell on this machine has, or the least shared."""
    runs_dir.mkdir(parents=True, exist_ok=True)
    for slot in count():
        lock = FileLock(runs_dir / f".zsltool-gpu-{socket.gethostname()}-{slot}")
        with suppress(Timeout):
            lock.acquire(timeout=0)
            break
    try:
        yield f"cuda:{slot % torch.cuda.device_count()}"
    finally:
        lock.release()


def _attempt(make: Stage, cell: Request, workspace: Workspace) -> RunFolder | str:
    """A cell's run, or why there is none."""
    try:
        if torch.cuda.device_count() < 2 or cell.overrides.get("device", "auto") not in ("auto", "cuda"):
            return make(cell, workspace)
        with _own_gpu(workspace.runs_dir) as device:
            return make(replace(cell, overrides={**cell.overrides, "device": device}), workspace)
    except Exception as error:
        return str(error) if isinstance(error, ZslError) else f"{type(error).__name__}: {error}"
