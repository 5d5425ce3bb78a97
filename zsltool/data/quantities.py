"""Reading a whole column as numbers in one unit."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from zsltool.data.cells import DATE, NO_NUMBER, UNKNOWN, Quantity, decimal_mark, number_of, quantity_of, word_of
from zsltool.data.problems import Problems, quoted_list
from zsltool.data.tables import Table, name_key
from zsltool.data.units import conversion, is_common_unit, unit_in_name


class Numbers(NamedTuple):
    values: np.ndarray
    """NaN where a cell is unknown or a word."""
    grades: np.ndarray
    """For a word such as yes, its place between 0 and the top of the column's scale. NaN elsewhere."""
    unit: str
    """Empty if there is none, or only a guess from the column's name."""


def plain_numbers(table: Table, name: str) -> np.ndarray | None:
    """The column's values if it holds nothing but numbers as programs write them, which is quick to read."""
    if table.decimal_mark == "." or not any("." in cell for cell in table.column(name)):
        with suppress(ValueError):
            values = np.array(table.column(name), float)
            if np.isfinite(values).all() and not np.isin(values, (-999, -9999)).any():
                return values
    return None


def read_numbers(
    table: Table,
    name: str,
    words: Mapping[str, float],
    problems: Problems,
    unit: str | None = None,
    scale: float | None = None,
) -> Numbers:
    """The column as numbers, a range as its middle. For added classes, `unit` and `scale` are the run's."""
    stated = table.units.get(name_key(name)) or unit_in_name(name)
    certain = stated if is_common_unit(stated) or table.units else ""
    values, grades = np.full((2, len(table.rows)), np.nan)
    if unit in (None, stated) and (plain := plain_numbers(table, name)) is not None:
        return Numbers(plain, grades, certain)

    rows_of = defaultdict(list)
    for row, cell in enumerate(table.column(name)):
        rows_of[cell].append(row)
    quantities, faults = {}, defaultdict(list)
    for cell, rows in rows_of.items():
        if (word := word_of(cell)) in words:
            grades[rows] = words[word]
        elif word in UNKNOWN or word in NO_NUMBER:
            continue
        elif quantity := quantity_of(cell):
            quantities[cell] = quantity
        elif DATE.fullmatch(cell):
            faults["is a date, which a spreadsheet makes of a range such as 3-6. Write 3 to 6"].append(cell)
        else:
            faults["is not a number. Write a number, a range, yes, no or ?"].append(cell)

    mark = _decimal_mark(table, quantities)
    units = Counter(amount.unit for quantity in quantities.values() for amount in quantity[-1] if amount.unit)
    if unit is None:
        unit = _common_unit(stated, units)
    target = unit or ("%" if list(units) == ["%"] else "")
    mixed = any(conversion(other, target) not in (None, (1, 0)) for other in units) and scale is None
    bare_unit = stated if stated and conversion(stated, target) else None if mixed else target
    # One "40 cm" among bare numbers does not show that they are in centimetres, nor is the k of "10k" their unit.
    if scale is None and target not in (stated, "%") and 0 < 2 * units.total() < len(quantities):
        lone = [cell for cell, quantity in quantities.items() if quantity[-1][-1].unit]
        faults["has a unit, and most of the column has none. Put the unit in the header"] = lone
        quantities = {}
    for cell, quantity in quantities.items():
        try:
            values[rows_of[cell]] = _value(quantity, mark, bare_unit, target)
        except ValueError as error:
            faults[str(error)].append(cell)

    if target == "%" and stated != "%":
        bare = [cell for cell, quantity in quantities.items() if not quantity[0][0].unit]
        is_bare = np.isin(np.arange(len(values)), [row for cell in bare for row in rows_of[cell]])
        if not unit and scale is not None:
            # The run's table had no % sign, so its numbers were fractions or percentages as its scale shows.
            values[~is_bare] /= 100 if scale <= 1 else 1
        elif 0 < np.nanmax(values[is_bare], initial=0) <= 1:
            if (scale or np.nanmax(values[~is_bare], initial=0)) > 10:
                values[is_bare] *= 100
            else:
                faults["could be a fraction or a percentage. Write it with a % sign"] += bare

    for fault, cells in faults.items():
        lines = sorted(table.lines[row] for cell in cells for row in rows_of[cell])
        remedy = "" if scale is not None else f", or leave the column out with --ignore {name!r}"
        problems.add_at(table.path, lines, f"{quoted_list(cells)} in the column {name!r} {fault}{remedy}.")
    return Numbers(values, grades, unit if units else certain)


def _decimal_mark(table: Table, quantities: Mapping[str, Quantity]) -> str:
    """By the column's other numbers, then the table's, then the custom that goes with the separator."""
    if mark := decimal_mark(quantities) or table.decimal_mark:
        return mark
    custom, other = ",." if table.delimiter == ";" else ".,"
    digits = [amount.digits for quantity in quantities.values() for end in quantity for amount in end]
    # Beside whole hundreds, 1,200 is a whole number too.
    has_hundreds = any(len(number) == 3 and number.isdigit() for number in digits)
    return custom if has_hundreds or not any(other in number for number in digits) else ""


def _common_unit(stated: str, units: Counter[str]) -> str:
    """The unit in the column's name, unless the cells measure something else. Then the commonest of theirs."""
    commonest = units.most_common(1)[0][0] if units else stated
    return stated if stated and conversion(commonest, stated) else commonest


def _value(quantity: Quantity, mark: str, bare_unit: str | None, target: str) -> float:
    total = 0.0
    for digits, own_unit in (amount for end in quantity for amount in end):
        unit = own_unit or bare_unit
        if unit is None:
            raise ValueError("has no unit, and the column mixes several. Give it one")
        if unit and not target:
            raise ValueError("has a unit, and the run's table had none. Write it as that table did")
        if (converted := conversion(unit, target)) is None:
            raise ValueError(f"cannot be converted to {target!r}, the column's unit. Write it in that unit")
        try:
            total += number_of(digits, mark) * converted[0] + converted[1]
        except ValueError as fault:
            raise ValueError(f"{fault}. Write it as plain digits") from None
    return total / len(quantity)
