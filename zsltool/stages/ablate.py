"""ablate: a paper's table or a grid → a run for each row and seed, and their summary."""

import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import joblib
import torch
from filelock import FileLock, Timeout

from zsltool.config import ablations
from zsltool.config.ablations import Row
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.errors import UsageError, ZslError
from zsltool.heads.registry import Method
from zsltool.stages.ablation_results import SUFFIXES, check_export, export, summarize_row
from zsltool.stages.inputs import choose_extraction
from zsltool.stages.requests import Config, Request
from zsltool.stages.train import train_on
from zsltool.store.ablations import Ablations
from zsltool.store.models import run_method, users_method
from zsltool.store.outputs import Outputs
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs

Stage = Callable[..., RunFolder]
MOST_CELLS = 10_000


def ablate(
    table: str | None = None,
    *,
    grid: Mapping[str, Sequence[Any]] | None = None,
    stage: str = "train-head",
    seeds: int = 1,
    jobs: int | None = None,
    out: Sequence[Location] = (),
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
    """Train what is not yet trained of a named table or a grid. Returns its `name`, `title`, `notes` and `rows`.

    The cells go to joblib, so `joblib.parallel_config` can send them to a cluster that shares the folders.
    """
    workspace = workspace or Workspace()
    exports = [Path(path) for path in out if path]
    for path in exports:
        check_export(path)
    (outputs := Outputs("ablate", overwrite)).check(*exports)
    if (table is None) == (not grid):
        raise UsageError(f"Give either --grid KEY=A,B or one of {', '.join(ablations.TITLES)}.")
    if stage not in ("train-head", "finetune") or (run and stage != "finetune"):
        raise UsageError("--stage is train-head or finetune, and --run is for finetune.")
    request = Request.of(method, None, preset, word_vectors, config, settings)
    if table and request.method not in (None, ablations.table_method(table)):
        raise UsageError(f"{table} is a table of {ablations.table_method(table)}. Leave out --method.")

    if run:
        parent = Runs(workspace.runs_dir).find(run)
        recipe, data_name, usual = parent.plan.recipe, parent.plan.source.dataset, run_method(parent, trust_code)
    else:
        extraction = choose_extraction(dataset, backbone, workspace)
        recipe, data_name = extraction.entry.recipe, extraction.source.dataset
        usual = replace(request, method=ablations.table_method(table) if table else request.method).chosen_method(
            recipe.has_tokens
        )
    if stage == "train-head":
        make: Stage = partial(train_on, extraction)
    else:
        from zsltool.stages.finetune import finetune_fresh, finetune_run

        make = (
            partial(finetune_run, parent, dataset, backbone, trust_code=trust_code)
            if run
            else partial(finetune_fresh, data_name, recipe.backbone)
        )

    rows = ablations.table_rows(table, data_name, recipe.depth) if table else ablations.grid_rows(grid or {})
    if table:
        base = {} if preset else ablations.base_settings(table, data_name)
        request = replace(request, method=ablations.table_method(table), overrides=base | dict(request.overrides))
    if not 1 <= len(rows) * seeds <= MOST_CELLS or jobs == 0:
        raise UsageError(
            f"An ablation has 1 to {MOST_CELLS:,} cells and at least one job. Check --seeds, --grid and --jobs."
        )
    name = name or re.sub(r"[^\w+-]+|^\W", "_", f"{Path(data_name).name}-{table or '-'.join(grid or ())}")[:100]
    Runs(workspace.runs_dir).named(name)
    finetunes = stage == "finetune"
    cells = [
        (at, cell) for at, row in enumerate(rows) for cell in _cells(row, request, usual, data_name, seeds, finetunes)
    ]

    parallel = joblib.Parallel(jobs or torch.cuda.device_count() or None, return_as="generator")
    outcomes: list[list[RunFolder | str]] = [[] for _ in rows]
    work = parallel(joblib.delayed(_attempt)(make, cell, workspace) for _, cell in cells)
    for number, ((at, cell), outcome) in enumerate(zip(cells, work, strict=True), 1):
        state = f"failed: {outcome}" if isinstance(outcome, str) else outcome.name
        say(f"Cell {number}/{len(cells)} ({rows[at].name}, seed {cell.overrides['seed']}): {state}")
        outcomes[at].append(outcome)

    summaries = [
        summarize_row(row, [o for o in found if isinstance(o, RunFolder)], [o for o in found if isinstance(o, str)])
        for row, found in zip(rows, outcomes, strict=True)
    ]
    notes = [*dict.fromkeys(note for summary in summaries for note in summary["notes"])]
    notes.append(f"{stage} with {recipe.backbone}, pretrained on {recipe.pretraining}. Seeds: {seeds}.")
    if any(row.paper for row in rows):
        notes.append("The paper's figures are test-tuned, end to end, at full width and on the whole data set.")
    title = f"{ablations.TITLES[table] if table else 'Grid of ' + ', '.join(grid or ())}, on {Path(data_name).name}"
    results = {"name": name, "title": title, "notes": notes, "rows": summaries}
    store = Ablations(workspace.runs_dir)
    store.write(results)
    for path in (store.file(name).with_suffix(suffix) for suffix in SUFFIXES if suffix != ".json"):
        export(results, path, Outputs("ablate", overwrite=True))
    for path in exports:
        export(results, path, outputs)
    return results


def _cells(row: Row, request: Request, method: Method, dataset: str, seeds: int, finetunes: bool) -> list[Request]:
    """A row's request for each seed. A setting that nothing would read is refused before any work."""
    overrides, own = dict(request.overrides), users_method(row.method) if row.method else method
    if row.method and request.method:  # The row departs from the table's method, and takes what settings it can.
        request.settings(method, dataset, finetunes=finetunes)
        overrides = own.usable(overrides, finetunes)
    words = request.word_vectors if own.reads_word_vectors or not row.method else None
    cell = replace(request, method=own.name, overrides=overrides, word_vectors=words, becomes_current=False)
    first = cell.settings(own, dataset, finetunes=finetunes).protocol.seed
    own.settings(dict.fromkeys(row.settings.keys() - own.usable(row.settings, finetunes).keys()), finetunes)
    if "seed" in row.settings:
        return [replace(cell, overrides=overrides | dict(row.settings))]
    return [replace(cell, overrides={**overrides, **row.settings, "seed": first + n}) for n in range(seeds)]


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
