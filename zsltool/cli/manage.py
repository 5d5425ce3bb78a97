"""The commands that look around: runs, cache, settings and bench."""

from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import DeviceOption, Result, command, listed
from zsltool.cli.display import show
from zsltool.config.workspace import Workspace
from zsltool.console import readable_size
from zsltool.errors import UsageError

if TYPE_CHECKING:
    from zsltool.report.tables import Table


def _tabled(value: Any, table: "Table", empty: str, notes: list[str]) -> Result:
    from zsltool.report.tables import print_table

    def show_all() -> None:
        print_table(table) if table.rows else show(empty)
        for note in dict.fromkeys(notes):
            show(note)

    return Result(value, show_all)


def _removed(names: list[str]) -> Result:
    return Result({"removed": names}, partial(show, f"Removed {', '.join(names) or 'nothing'}."))


@command("runs")
def runs(
    *,
    action: Annotated[str, Argument(help="list, compare or remove.")] = "list",
    names: Annotated[list[str] | None, Argument(help="The runs to compare or remove.")] = None,
    workspace: Workspace,
) -> Result:
    """List, compare or remove runs."""
    from zsltool.report.content import METRICS
    from zsltool.report.tables import Table
    from zsltool.stages.manage import list_runs, remove_runs

    if action not in ("list", "compare", "remove") or (action == "remove" and not names):
        raise UsageError("Use `zsltool runs`, `zsltool runs compare A B` or `zsltool runs remove A`.")
    if action == "remove":
        return _removed(remove_runs(names or (), workspace=workspace))
    items = list_runs(names or (), workspace=workspace)
    facts = ["method", "dataset", "backbone"]
    settings = {item["name"]: {"code": item["code"], **item["settings"]} for item in items if "settings" in item}
    keys = dict.fromkeys(key for each in settings.values() for key in each if action == "compare")
    differing = [key for key in keys if len({str(each[key]) for each in settings.values() if key in each}) > 1]

    def row(item: dict[str, Any]) -> list[Any]:
        state = {
            item["status"]: item["status"] != "finished",
            "current": item["current"],
            "transductive": item.get("transductive"),
            "validation estimate": item.get("measured_on") == "validation",
        }
        named = [item.get(key, "").rpartition(":")[2] for key in facts]
        own = [str(settings.get(item["name"], {}).get(key, "")) for key in differing]
        return [item["name"], *named, *own, *(item.get(key) for key in METRICS), ", ".join(filter(state.get, state))]

    table = Table(("Run", *map(str.capitalize, facts), *differing, *METRICS.values(), ""), list(map(row, items)))
    notes = [item["problem"] for item in items if "problem" in item]
    notes += [f"{item['dataset']}: {n}" for item in items for n in item.get("notes", ()) if "official" in n]
    return _tabled(items, table, f"There are no runs in {workspace.runs_dir}.", notes)


@command("cache")
def cache(
    *,
    action: Annotated[str, Argument(help="list or remove.")] = "list",
    names: Annotated[list[str] | None, Argument(help="Entries to remove: any unique part of each name.")] = None,
    everything: Annotated[bool, Option("--all", help="Remove every entry.")] = False,
    workspace: Workspace,
) -> Result:
    """List the cached features with their sizes, or remove some."""
    from zsltool.report.tables import Table
    from zsltool.stages.manage import list_cache, remove_cache

    if action == "remove" and bool(names) != everything:
        return _removed(remove_cache(names or None, workspace=workspace))
    if action != "list" or names or everything:
        raise UsageError("Use `zsltool cache`, `zsltool cache remove NAME` or `zsltool cache remove --all`.")
    items = list_cache(workspace=workspace)
    rows = [
        (
            i["name"],
            i.get("features", "").rpartition(" at ")[2],
            ", ".join(i["datasets"]),
            i.get("images"),
            readable_size(i["bytes"]),
            "current" if i["current"] else "",
        )
        for i in items
    ]
    table = Table(("Entry", "Features", "Data", "Images", "Size", ""), rows)
    return _tabled(
        items,
        table,
        f"There are no features in {workspace.cache_dir}.",
        [i["problem"] for i in items if "problem" in i],
    )


@command("settings")
def settings(*, method: Annotated[str, Option(help="A method's name, or FILE.py:CLASS.")] = "psvma-hybrid") -> Result:
    """List a method's settings, for --set and --config."""
    from zsltool.report.tables import Table
    from zsltool.store.models import users_method

    found = users_method(method)
    groups = found.settings({}, finetunes=True).groups
    everywhere = found.settings({}).values()
    items = {
        name: {"name": name, "default": getattr(group, name), "meaning": " ".join((field.description or "").split())}
        | {"stage": "any" if name in everywhere else "finetune"}
        for group in groups
        for name, field in type(group).model_fields.items()
    }
    rows = [list(map(str, item.values())) for item in items.values()]
    return _tabled(list(items.values()), Table(("Setting", "Default", "Meaning", "Stage"), rows), "", [])


@command("bench")
def bench(
    *,
    cases: Annotated[
        list[str] | None,
        Option(help="Some of backbone, predict, extract, train-head, finetune, finetune-tail, eval, help."),
    ] = None,
    backbone: Annotated[
        str | None, Option(help="A timm ViT, given random weights. Default: DINOv2-S to predict, ViT-B/16 to train.")
    ] = None,
    batch_size: Annotated[int | None, Option(min=2, help="Default: 16 on a CPU, else 48.")] = None,
    rounds: Annotated[int, Option(min=1, help="Timings of each; the median counts.")] = 3,
    float32: Annotated[bool, Option(help="Also time the baselines in float32, as the authors ship them.")] = True,
    precision: Annotated[str, Option(help="auto, bfloat16 or float32.")] = "auto",
    device: DeviceOption = "auto",
) -> Result:
    """Time each stage beside its baseline, on generated data."""
    options: dict[str, Any] = dict(locals()) | {"cases": listed(cases)}
    from zsltool.report.tables import Table
    from zsltool.stages.bench import bench

    items = bench(**options)
    titles = {name: name.capitalize() for name in ("case", "against", "unit", "ours", "baseline", "ratio")}
    titles |= {"float32_baseline": "float32 baseline", "float32_ratio": "Ratio to it"}
    titles |= {"share": "Ours, % of peak", "baseline_share": "Baseline, % of peak", "waiting": "Waiting, %"}
    titles = {key: title for key, title in titles.items() if any(key in item for item in items)}
    table = Table(list(titles.values()), [[item.get(key) for key in titles] for item in items], number_format=".3g")
    return _tabled(items, table, "", [item["hardware"] for item in items])
