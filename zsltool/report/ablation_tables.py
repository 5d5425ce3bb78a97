"""An ablation's stored results, laid out as tables."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from zsltool.config.overrides import as_list
from zsltool.errors import UsageError
from zsltool.report.content import METRICS
from zsltool.report.tables import Cell, Interval, Spread, Table

Summary = Mapping[str, Any]
"""One row on one data set, or its mean over all."""
Column = tuple[str, list[Cell]]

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
_MEANINGS = {
    "harmonic": "H is the harmonic mean of U and S, the mean per-class accuracies (%) on unseen and seen classes.",
    "interval": "The 95% interval of H comes from resampling the classes.",
    "zsl": "ZSL: accuracy among unseen classes alone.",
    "ausuc": "AUSUC: the area under the seen–unseen curve.",
    "test_tuned_harmonic": "Test-tuned H: at the best γ for the test images.",
}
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


def _first_title(rows: Sequence[Summary]) -> str:
    methods = {row.get("method") for row in rows} - {None}
    return "Method" if 2 * len(methods) > max(len({row["name"] for row in rows}), 2) else "Variant"


def _names(rows: Sequence[Summary], title: str = "Variant") -> Column:
    return title, [f"{row_title(row)} (failed)" if row["errors"] else row_title(row) for row in rows]


def _table(columns: Sequence[Column], **options: Any) -> Table:
    titles, cells = zip(*columns, strict=True)
    return Table(titles, list(zip(*cells, strict=True)), formats=_FORMATS, **options)


def _published(rows: Sequence[Summary | None], keys: Sequence[str]) -> list[Column]:
    figures: list[Mapping[str, float]] = [row["paper"] if row else {} for row in rows]
    present = [key for key in keys if any(key in each for each in figures)]
    return [(f"Paper {METRICS[key]}", [each.get(key) for each in figures]) for key in present]


def _figures(rows: Sequence[Summary], keys: Sequence[str]) -> list[Column]:
    return [*((_TITLES[key], _column(rows, key)) for key in keys), *_published(rows, keys)]


def _by_dataset(results: Mapping[str, Any]) -> dict[str, list[Summary]]:
    found: dict[str, list[Summary]] = {}
    for row in results["rows"]:
        found.setdefault(row["dataset"], []).append(row)
    return found


def _legend(results: Mapping[str, Any], keys: Collection[str]) -> str:
    """What the columns mean."""
    rows = results["means"] or results["rows"]
    sentences = [text for key, text in _MEANINGS.items() if key in keys]
    if len(rows) > 1:
        apart = ", leaving out transductive rows" if len({row["transductive"] for row in rows}) > 1 else ""
        sentences.append(f"The best is in bold{apart}.")
    if "p" in keys and any(row["p"] for row in rows):
        against = ("for the mean, " if results["means"] else "") + next(row["title"] for row in rows if row["best"])
        sentences.append(
            f"p: a paired permutation test of H over the classes, against the best row ({against}). "
            "It is rounded up, and not corrected for the number of rows."
        )
    if any(row["paper"] for row in results["rows"]):
        sentences.append("Paper: the published figures, which are test-tuned and end to end.")
    return " ".join(sentences)


def _words(results: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    notes = [*filter(None, [_legend(results, keys)]), *results["notes"]]
    return {"title": results["title"], "caption": results["caption"], "notes": notes}


def main_table(results: Mapping[str, Any]) -> Table:
    """With several data sets, each has a group of columns and the last group is their mean."""
    means = results["means"]
    keys = results["columns"] or (_EACH if means else _ALONE)
    columns, groups = [_names(means or results["rows"], _first_title(results["rows"]))], [""]
    if not means:
        return _table(columns + _figures(results["rows"], keys), **_words(results, keys))
    for dataset, own in _by_dataset(results).items():
        by_name = {row["name"]: row for row in own}
        rows = [by_name.get(mean["name"]) for mean in means]
        # To fit a page, U and S go without their deviations.
        found = [(_TITLES[key], _column(rows, key, key not in ("unseen", "seen"))) for key in keys]
        found += _published(rows, ["harmonic"])
        columns, groups = columns + found, groups + [dataset] * len(found)
    mean_keys = list(dict.fromkeys([*_MEAN, *(key for key in keys if key not in _EACH)]))
    groups += ["Mean"] * len(mean_keys)
    return _table(columns + _figures(means, mean_keys), groups=groups, **_words(results, {*keys, *mean_keys}))


def dataset_tables(results: Mapping[str, Any]) -> list[Table]:
    """With several data sets, every figure of each."""
    datasets = _by_dataset(results) if results["means"] else {}
    return [_table([_names(rows), *_figures(rows, _ALONE)], title=dataset) for dataset, rows in datasets.items()]


def full_table(results: Mapping[str, Any]) -> Table:
    """For programs: every figure, with a line for each row on each data set and then for each mean."""
    rows, keys = [*results["rows"], *results["means"]], list(COLUMNS.values())
    datasets: Column = "Data set", [row.get("dataset", "Mean") for row in rows]
    return _table([_names(rows), datasets, *_figures(rows, keys)], **_words(results, keys))
