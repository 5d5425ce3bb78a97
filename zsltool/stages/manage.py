"""check, download, runs and cache: the commands that train nothing."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from zsltool.config.workspace import Location, Workspace
from zsltool.data.sources import check_dataset
from zsltool.errors import ZslError
from zsltool.stages.evaluate import evaluation
from zsltool.store import shards
from zsltool.store.cache import Cache
from zsltool.store.files import folder_size
from zsltool.store.run import RunFolder
from zsltool.store.runs import Runs
from zsltool.workflow.inputs import choose_source


def check(
    dataset: Location = None,
    *,
    unseen: Sequence[str] = (),
    class_vectors: Location = None,
    features: Location = None,
    class_column: str | None = None,
    ignore: Sequence[str] | None = None,
    merge_rows: bool | None = None,
    text_encoder: Location = None,
    workspace: Workspace | None = None,
) -> dict[str, Any]:
    """What `check --json` prints: the counts, `columns`, `problems` and `notes`."""
    table = {"class_column": class_column, "ignore": ignore, "merge_rows": merge_rows, "text_encoder": text_encoder}
    source = choose_source(
        dataset, workspace or Workspace(), unseen=unseen, class_vectors=class_vectors, features=features, **table
    )
    return asdict(check_dataset(source))


def download(dataset: str, *, workspace: Workspace | None = None) -> list[Path]:
    """Fetch a benchmark, or "glove", into the data root."""
    from zsltool.data import download

    return download.download(dataset, (workspace or Workspace()).data_root)


def _describe(run: RunFolder, current: str | None) -> dict[str, Any]:
    item: dict[str, Any] = {"name": run.name, "current": run.name == current, "status": "unfinished"}
    try:
        plan = run.plan
        item |= {"stage": plan.stage, "method": plan.method, "dataset": plan.dataset, "backbone": plan.recipe.backbone}
        item |= {"code": plan.code[:8] or "unknown", "transductive": plan.transductive}
        if run.finished:
            found = evaluation(run)
            item |= found.test | found.estimates | {"gamma": found.gamma, "gamma_source": found.gamma_source}
            item |= {"measured_on": "validation" if found.estimates else "test", "notes": found.notes}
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
    found = list(dict.fromkeys(map(runs.exactly, names)))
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
