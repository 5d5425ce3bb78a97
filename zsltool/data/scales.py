"""Bringing columns of numbers to comparable sizes, so that millimetres do not swamp a yes or no."""

from collections.abc import Mapping, Sequence

import numpy as np

from zsltool.data.columns import Column, numbered_series, vector_columns
from zsltool.data.quantities import Numbers

_WIDE_RANGE = 100
"""A measure whose largest value is this many times its smallest is compared by ratios."""


def choose_scales(columns: Sequence[Column], numbers: Mapping[str, Numbers]) -> None:
    """Give each of these columns its kind and its scale."""
    vector = set(vector_columns({name: found.values for name, found in numbers.items()}))
    for column in columns:
        found = numbers[column["column"]]
        column |= {"kind": "vector", "scale": 1.0} if column["column"] in vector else _own_scale(column, found)
    measures = [column for column in columns if column["kind"] == "measure" and "grades" not in column]
    strengths = _on_one_scale(measures)
    largest = max((column["scale"] for column in strengths), default=0)
    for column in strengths:
        column |= {"kind": "strength", "scale": largest}
    for column in measures:
        if column["kind"] == "measure" and (floor := _log_floor(numbers[column["column"]].values)):
            column["log_floor"] = floor


def scaled(column: Column, found: Numbers) -> np.ndarray:
    """The column's attribute for each row, NaN where unknown."""
    values = found.values / column["scale"]
    if floor := column.get("log_floor"):
        values = np.sign(values) * np.log1p(np.abs(found.values) / floor) / np.log1p(column["scale"] / floor)
    return np.where(np.isnan(found.grades), values, found.grades)


def _own_scale(column: Column, found: Numbers) -> Column:
    known = found.values[~np.isnan(found.values)]
    sizes = np.abs(known)
    top = float(sizes.max(initial=0)) or 1.0
    is_flag = top in (1, 100) and np.isin(known, (0, top)).all() and "grades" not in column
    scale = {"kind": "flag" if is_flag else "measure", "scale": top, "least": float(sizes.min(initial=top))}
    span = {"span": [float(known.min()), float(known.max())]} if len(known) and not is_flag else {}
    return scale | span | ({"unit": found.unit} if found.unit else {})


def _on_one_scale(measures: Sequence[Column]) -> list[Column]:
    """Strengths run from about nothing to much of one scale. Lengths and weights seldom all do."""
    by_name = {column["column"]: column for column in measures if column.get("unit", "%") == "%"}
    candidates = [column for column in by_name.values() if column["scale"] <= 100]
    largest = max((column["scale"] for column in candidates), default=0)
    spanning = sum(column["least"] <= largest / 10 and column["scale"] >= largest / 3 for column in candidates)
    if spanning >= 3 and 2 * spanning > len(candidates):
        # A rare attribute is zero for some class. A small one that never is has a scale of its own.
        return [column for column in candidates if column["scale"] >= largest / 10 or column["least"] == 0]
    return [by_name[name] for name in max(numbered_series(by_name), key=len, default=[])]


def _log_floor(values: np.ndarray) -> float | None:
    """The smallest positive value, if most values would otherwise be lost beside the largest."""
    positive = values[values > 0]
    if len(positive) < 2 or (values < 0).any():
        return None
    is_wide = (
        positive.max() >= _WIDE_RANGE * positive.min()
        and np.quantile(positive, 0.5, method="lower") < positive.max() / 10
    )
    return float(positive.min()) if is_wide else None
