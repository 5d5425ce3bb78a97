"""An ablation's stored results, laid out as tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from zsltool.config.overrides import as_list
from zsltool.errors import UsageError
from zsltool.report.content import METRICS
from zsltool.report.tables import Cell, Interval, Spread, Table

Summary = Mapping[str, Any]
"""One row on one data set, or its mean over all."""

COLUMNS = {
    "U": "unseen",
    "S": "seen",
    "H": "harmonic",
    "interval": "interval",
    "p": "p",
    "ZSL": "zsl",
    "AUSUC": "ausuc",
    "test-tuned": "test_tuned_harmonic",
    "parameters": "parameters",
    "multiply-adds": "multiply_adds",
    "seconds": "seconds",
}
"""What users call each column, and its key."""
_SCORES = METRICS | {"test_tuned_harmonic": "Test-tuned H"}
_COSTS = {"parameters": ("Parameters (M)", 1e6), "multiply_adds": ("Multiply-adds (G)", 1e9), "seconds": ("Seconds", 1)}
_TITLES = _SCORES | {"interval": "95% interval", "p": "p"} | {key: title for key, (title, _) in _COSTS.items()}
_FORMATS = {"p": ".3f", "Parameters (M)": ".3g", "Multiply-adds (G)": ".3g"}
_ALONE = [key for key in COLUMNS.values() if key != "seconds"]
_EACH, _MEAN = ("unseen", "seen", "harmonic"), ("harmonic", "interval", "p", "ausuc")


def chosen_columns(names: Sequence[str]) -> list[str]:
    keys = {name.lower(): key for name, key in COLUMNS.items()}
    if wrong := [name for name in as_list(names) if name.lower() not in keys]:
        raise UsageError(f"There is no column '{wrong[0]}'. --columns takes {', '.join(COLUMNS)}.")
    return [keys[name.lower()] for name in as_list(names)]


def row_title(row: Summary) -> str:
    marked = row["transductive"] and "transductive" not in row["title"].lower()
    return f"{row['title']} (transductive)" if marked else row["title"]


def spread(row: Summary, key: str) -> Spread | None:
    return None if row[key] is None else Spread(row[key], row[f"{key}_deviation"] or None)


def _cell(row: Summary | None, key: str) -> Cell:
    if row is None:
        return None
    if key == "interval":
        return Interval(*row["intervals"]["harmonic"]) if "harmonic" in row["intervals"] else None
    if key in _SCORES or row[key] is None:
        return spread(row, key)
    # p is rounded up, so that it never reads as zero.
    return math.ceil(round(1000 * row[key], 6)) / 1000 if key == "p" else row[key] / _COSTS[key][1]


def _column(rows: Sequence[Summary | None], key: str, deviations: bool = True) -> list[Cell]:
    """The best is bold, with all that read the same. A transductive row competes only if all are."""
    cells = [_cell(row, key) for row in rows]
    scored = {at: cell for at, cell in enumerate(cells) if isinstance(cell, Spread)}
    rivals = [at for at in scored if (row := rows[at]) and not row["transductive"]] or list(scored)
    best = max((round(scored[at].mean, 1) for at in rivals), default=None)
    for at, cell in scored.items():
        bold = len(scored) > 1 and at in rivals and round(cell.mean, 1) == best
        cells[at] = Spread(cell.mean, cell.deviation if deviations else None, bold)
    return cells


def _names(rows: Sequence[Summary]) -> tuple[str, list[Cell]]:
    return "Variant", [f"{row_title(row)} (failed)" if row["errors"] else row_title(row) for row in rows]


def _table(columns: Sequence[tuple[str, list[Cell]]], **options: Any) -> Table:
    titles, cells = zip(*columns, strict=True)
    return Table(titles, list(zip(*cells, strict=True)), formats=_FORMATS, **options)


def _published(rows: Sequence[Summary | None], keys: Sequence[str]) -> list[tuple[str, list[Cell]]]:
    figures = [row["paper"] if row else {} for row in rows]
    present = [key for key in keys if any(key in each for each in figures)]
    return [(f"Paper {METRICS[key]}", [each.get(key) for each in figures]) for key in present]


def _plain(rows: Sequence[Summary], keys: Sequence[str], **options: Any) -> Table:
    return _table([_names(rows), *((_TITLES[k], _column(rows, k)) for k in keys), *_published(rows, keys)], **options)


def _by_dataset(results: Mapping[str, Any]) -> dict[str, list[Summary]]:
    found: dict[str, list[Summary]] = {}
    for row in results["rows"]:
        found.setdefault(row["dataset"], []).append(row)
    return found


def _words(results: Mapping[str, Any]) -> dict[str, Any]:
    return {key: results[key] for key in ("title", "caption", "notes")}


def main_table(results: Mapping[str, Any]) -> Table:
    """With several data sets, each has a group of columns and the last group is their mean."""
    means, chosen = results["means"], results["columns"]
    if not means:
        return _plain(results["rows"], chosen or _ALONE, **_words(results))
    columns, groups = [_names(means)], [""]
    for dataset, own in _by_dataset(results).items():
        by_name, keys = {row["name"]: row for row in own}, chosen or _EACH
        rows = [by_name.get(mean["name"]) for mean in means]
        # To fit a page, U and S go without their deviations.
        found = [(_TITLES[key], _column(rows, key, key not in ("unseen", "seen"))) for key in keys]
        found += _published(rows, ["harmonic"])
        columns, groups = columns + found, groups + [dataset] * len(found)
    keys = list(dict.fromkeys([*_MEAN, *(key for key in chosen if key not in _EACH)]))
    columns += [(_TITLES[key], _column(means, key)) for key in keys]
    return _table(columns, groups=groups + ["Mean"] * len(keys), **_words(results))


def dataset_tables(results: Mapping[str, Any]) -> list[Table]:
    """With several data sets, every figure of each."""
    tables = [_plain(rows, _ALONE, title=dataset) for dataset, rows in _by_dataset(results).items()]
    return tables if results["means"] else []


def full_table(results: Mapping[str, Any]) -> Table:
    """For programs: every figure, with a line for each row on each data set and then for each mean."""
    rows = [*results["rows"], *results["means"]]
    table, datasets = _plain(rows, list(COLUMNS.values()), **_words(results)), [r.get("dataset", "Mean") for r in rows]
    lines = [(*line, dataset) for line, dataset in zip(table.rows, datasets, strict=True)]
    return replace(table, columns=(*table.columns, "Data set"), rows=lines)
