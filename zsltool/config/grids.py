"""The rows of an ablation that users describe: as a grid, or in a TOML file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from zsltool.config.ablations import Row
from zsltool.config.overrides import as_list, parse_value, read_toml
from zsltool.errors import UsageError

CHOICES = ("method", "backbone", "stage", "preset", "word_vectors")
"""What a row can choose besides settings."""
_METHOD_TITLES = {
    "psvma-hybrid": "PSVMA-hybrid",
    "dppn-hybrid": "DPPN-hybrid",
    "baseline": "Baseline",
    "prototype": "Prototype",
    "devise": "DeViSE",
    "f-clswgan": "f-CLSWGAN",
}


@dataclass(frozen=True)
class Design:
    """What a TOML file asks for."""

    title: str = ""
    datasets: Mapping[str, str] = field(default_factory=dict)
    """Each data set, and its heading if the file gives one."""
    settings: Mapping[str, Any] = field(default_factory=dict)
    rows: Sequence[Row] = ()


class _FileRow(BaseModel):
    model_config = ConfigDict(extra="allow", defer_build=True)

    name: str
    method: str | None = None
    backbone: str | None = None
    stage: str | None = None
    preset: str | None = None
    word_vectors: str | None = None
    transductive: bool = False
    runs: list[str] = []


class _File(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    title: str = ""
    datasets: list[str] | dict[str, str] = []
    settings: dict[str, Any] = {}
    row: list[_FileRow] = []


def _underscored(values: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in values.items()}


def read_design(path: Path) -> Design:
    try:
        file = _File.model_validate(read_toml(path))
    except ValidationError as error:
        first = error.errors()[0]
        place = " ".join(str(part + 1 if isinstance(part, int) else part) for part in first["loc"])
        raise UsageError(
            f"{path}, {place}: {first['msg']}. The file may hold a title, datasets, [settings] for all rows, "
            "and a [[row]] with a name for each row."
        ) from None
    rows: dict[str, Row] = {}
    for row in file.row:
        given = _underscored(row.model_dump(exclude_unset=True, exclude={"name", "runs"}))
        if row.name in rows:
            raise UsageError(f"{path} has two rows named '{row.name}'. Give each its own name.")
        if row.runs and given:
            raise UsageError(f"{path}: the row '{row.name}' lists finished runs, so it takes no {', '.join(given)}.")
        if "dataset" in given:
            raise UsageError(f"{path}: data sets are columns, not part of a row. List them as datasets = [...].")
        bare = Row(row.name, {}, transductive=given.pop("transductive", False), runs=tuple(row.runs))
        rows[row.name] = _with_values(bare, given)
    named = isinstance(file.datasets, dict) and {dataset: heading for heading, dataset in file.datasets.items()}
    return Design(file.title, named or dict.fromkeys(file.datasets, ""), _underscored(file.settings), [*rows.values()])


def _with_values(row: Row, values: Mapping[str, Any]) -> Row:
    values = {key: parse_value(value) if isinstance(value, str) else value for key, value in values.items()}
    choices = {key: values.pop(key) for key in CHOICES if key in values}
    return replace(row, settings={**row.settings, **values}, **choices)


def method_title(name: str) -> str:
    """A method as papers write it. Most are in capitals, and a user's own goes by its class's name."""
    file, _, last = name.rpartition(":")
    return last if file else _METHOD_TITLES.get(name.lower(), name.upper())


def grid_axes(grid: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes = {key: as_list(values) for key, values in _underscored(grid).items()}
    if empty := [key for key, values in axes.items() if not values]:
        raise UsageError(f"--grid {empty[0]} has no values. Write {empty[0]}=A,B.")
    return axes


def grid_points(axes: Mapping[str, Sequence[Any]]) -> Iterator[dict[str, Any]]:
    """Every combination of the values."""
    return (dict(zip(axes, values, strict=True)) for values in product(*axes.values()))


def at_point(row: Row, point: Mapping[str, Any]) -> Row:
    """The row with those values of a grid that it does not fix itself. One numeric setting makes a line."""
    fixed = {*row.settings, *(key for key in CHOICES if getattr(row, key))}
    point = {key: value for key, value in point.items() if key not in fixed}
    if not point:
        return row
    names = {key: f"{key}={value}" for key, value in point.items()}
    bare = {"method": method_title(str(point.get("method"))), "backbone": point.get("backbone")}
    titles = [str(bare[key]) for key in bare if key in point] + [names[key] for key in point if key not in bare]
    found = _with_values(replace(row, paper={}, setting=None, value=None), point)
    if not row.name and len(point) == 1 and point.keys().isdisjoint(CHOICES):
        [(setting, value)] = point.items()
        if not isinstance(value, bool) and (number := _number(value)) is not None:
            found = replace(found, setting=setting, value=number)
    name = ", ".join(filter(None, (row.name, *names.values())))
    title = ", ".join(filter(None, (row.title or row.name, *titles)))
    return replace(found, name=name, title=title)


def _number(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
