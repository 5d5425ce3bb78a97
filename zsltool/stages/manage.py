"""check, download, runs and cache: the commands that train nothing."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from zsltool.config.workspace import Location, Workspace
from zsltool.data.sources import check_dataset
from zsltool.errors import ZslError
from zsltool.report.content import METRICS
from zsltool.stages.evaluate import evaluate
from zsltool.stages.inputs import choose_source
from zsltool.store import shards
from zsltool.store.cache import Cache
from zsltool.store.files import folder_size
from zsltool.store.run import RunFolder, Runs


def check(
    dataset: Location = None,
    *,
    unseen: Sequence[str] = (),
    class_vectors: Location = None,
    workspace: Workspace | None = None,
) -> dict[str, Any]:
    """What `check --json` prints: the counts, `problems` and `notes`."""
    return asdict(check_dataset(choose_source(dataset, unseen, class_vectors, workspace or Workspace())))


def download(dataset: str, *, workspace: Workspace | None = None) -> list[Path]:
    """Fetch a benchmark, or "glove", into the data root."""
    from zsltool.data import download

    return download.download(dataset, (workspace or Workspace()).data_root)


def _describe(run: RunFolder, current: str | None) -> dict[str, Any]:
    item: dict[str, Any] = {"name": run.name, "current": run.name == current, "status": "unfinished"}
    try:
        plan = run.plan
        item |= {"stage": plan.stage, "method": plan.method, "dataset": plan.dataset, "backbone": plan.recipe.backbone}
        if run.finished:
            result = evaluate(run)
            item |= {key: result[key] for key in (*METRICS, "gamma", "gamma_source", "measured_on", "notes")}
            item |= {"status": "finished", "seconds": run.record.seconds, "settings": run.record.settings}
    except ZslError as error:
        item |= {"status": "unreadable", "problem": str(error)}
    return item


def list_runs(names: Sequence[str] = (), *, workspace: Workspace | None = None) -> list[dict[str, Any]]:
    """These runs or all, each with its state, figures and settings."""
    runs = Runs((workspace or Workspace()).runs_dir)
    return [_describe(run, runs.current()) for run in (map(runs.find, names) if names else runs.all())]


def remove_runs(names: Sequence[str], *, workspace: Workspace | None = None) -> list[str]:
    runs = Runs((workspace or Workspace()).runs_dir)
    found = list(dict.fromkeys(map(runs.find, names)))
    for run in found:
        run.remove()
    return [run.name for run in found]


def list_cache(*, workspace: Workspace | None = None) -> list[dict[str, Any]]:
    cache = Cache((workspace or Workspace()).cache_dir)
    extractions, items = cache.extractions(), []
    for entry in cache.entries():
        item: dict[str, Any] = {"name": entry.folder.name, "bytes": folder_size(entry.folder)}
        item["current"] = bool(extractions) and extractions[0].entry == entry
        item["datasets"] = [Path(e.source.dataset).name for e in extractions if e.entry == entry]
        try:
            item |= {"features": str(entry.recipe), "images": shards.count_rows(entry.folder)}
        except ZslError as error:
            item["problem"] = str(error)
        items.append(item)
    return items


def remove_cache(names: Sequence[str] | None, *, workspace: Workspace | None = None) -> list[str]:
    """Remove these entries, or with None all. No run needs them."""
    cache = Cache((workspace or Workspace()).cache_dir)
    found = cache.entries() if names is None else list(dict.fromkeys(map(cache.find, names)))
    for entry in found:
        entry.remove()
    return [entry.folder.name for entry in found]
