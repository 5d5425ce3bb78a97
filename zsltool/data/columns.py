"""Deciding what each column of a class table holds, from its name and its cells."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np

from zsltool.data.cells import DASHES, DATE, GRADES, NO_NUMBER, UNKNOWN, YES_OR_NO, quantity_of, values_of, word_of
from zsltool.data.quantities import plain_numbers
from zsltool.data.tables import NAMELESS, Table, name_key
from zsltool.data.units import conversion, is_common_unit

Column = dict[str, Any]
"""One entry of an encoding. zsltool.data.encoding describes the kinds."""

DESCRIPTION = "description"
OTHER_NAME = "another name"
_IDENTIFIER = re.compile(
    r"(.* )?(ids?|uuid|url|link|doi|isbn|citations?|(entered|recorded|checked) by)|id .*|unnamed \d+"
    r"|(no|nr|number|row|index|code|key|sources?|refs?|references?|authors?|date|image|photo|file|filename)?"
)
_REMARKS = re.compile(r"(.* )?(notes?|remarks?|comments?)|about|summary")
_NAME = re.compile(r"(.* )?(names?|latin|scientific|binomial|synonyms?|english|vernacular|species|taxon)( .*)?")
_LOCATOR = re.compile(r"(https?://|www\.)\S+|.+\.(jpe?g|png|gif|webp|html?|pdf)")
_LETTER_PAIRS = ({"y", "n"}, {"t", "f"}, {"x"})
_FEWEST_DIMENSIONS = 16
_SAMPLE = 2000


def choose_kind(table: Table, name: str, class_column: str, ignore: Collection[str]) -> Column:
    """The start of the column's entry. Numbers are all `measure` until their sizes are known."""
    column: Column = {"column": name}
    if name == class_column:
        return column | {"kind": "class"}
    if name_key(name) in ignore:
        return ignored(name, "as you asked")
    title = _title(name)
    if name_key(name) == DESCRIPTION and any(table.column(name)):
        return column | {"kind": "text"}
    if (name == NAMELESS or _IDENTIFIER.fullmatch(title)) and not _is_category_code(title, table.column(name)):
        return ignored(name, "an identifier or source")
    if (numbers := plain_numbers(table, name)) is not None:
        counts_rows = len(numbers) > 3 and numbers[0] in (0, 1) and (np.diff(numbers) == 1).all()
        is_margin = counts_rows and table.header.index(name) < table.header.index(class_column)
        return ignored(name, "row numbers") if is_margin else column | {"kind": "measure"}

    cells = Counter(table.column(name))
    words = Counter[str]()
    for cell, count in cells.items():
        words[word_of(cell)] += count
    known = Counter({word: count for word, count in words.items() if word not in UNKNOWN})
    if not known:
        return ignored(name, "empty")
    if _REMARKS.fullmatch(title):
        return ignored(name, "remarks")
    if _share(known, lambda word: _LOCATOR.fullmatch(word) or DATE.fullmatch(word)) > 0.8:
        return ignored(name, "links, files or dates")
    if numeric := _as_numbers(known, words):
        return column | numeric
    return _as_category(table, name, class_column, known, words)


def ignored(name: str, reason: str) -> Column:
    return {"column": name, "kind": "ignored", "reason": reason}


def _title(name: str) -> str:
    """The words of a header: "SpecID" and "spec_id" are both "spec id"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def _is_category_code(title: str, cells: Sequence[str]) -> bool:
    """Whether a header of no letters, such as "♂", stands over repeated values, which no identifier has."""
    return not title and 2 * len(set(cells)) <= len(cells)


def _share(known: Counter[str], test: Callable[[str], object]) -> float:
    """The share of the cells that pass, from an even sample of the distinct ones."""
    sample = list(known.items())[:: len(known) // _SAMPLE + 1]
    return sum(count for word, count in sample if test(word)) / sum(count for _, count in sample)


def _as_numbers(known: Counter[str], words: Counter[str]) -> Column | None:
    # Single letters are often codes: in a key to mushrooms, f is flat and x is convex.
    letters = {word for word in known if len(word) == 1 and word.isalpha()}
    yes_or_no = YES_OR_NO if any(letters <= pair for pair in _LETTER_PAIRS) else {}
    numbers = 0.0 if _are_codes(known) else _share(known, quantity_of)
    if numbers:
        numbers += _share(known, lambda word: word in NO_NUMBER or DATE.fullmatch(word))
    answers = _share(known, yes_or_no.__contains__)
    has_both = {0, 1} <= {yes_or_no.get(word) for word in known}
    if answers == 1 or (has_both and answers >= 0.8) or (numbers > 1 - numbers - answers and numbers):
        # Where nobody has written no, a blank is how it is said.
        only_yes = all(yes_or_no.get(word) or word == "1" for word in known)
        return {"kind": "measure"} | ({"blank": "none"} if only_yes and any(map(is_blank, words)) else {})
    for grades in GRADES:
        if known.keys() <= grades.keys():
            return {"kind": "measure", "grades": grades, "order": sorted(known, key=grades.__getitem__)}
    return None


def _are_codes(known: Counter[str]) -> bool:
    """Whether the letters after the digits are no units, as in 4a and 5b, or 1st and 2nd."""
    quantities = filter(None, map(quantity_of, islice(known, _SAMPLE)))
    units = sorted({quantity[-1][-1].unit for quantity in quantities})
    return all(units) and not any(map(is_common_unit, units)) and not all(conversion(unit, units[0]) for unit in units)


def is_blank(word: str) -> bool:
    return not word or word in DASHES


def _as_category(table: Table, name: str, class_column: str, known: Counter[str], words: Counter[str]) -> Column:
    filled, title = known.total(), _title(name)
    is_distinct = len(known) >= 0.9 * filled
    two_words = _share(known, lambda word: len(word.split()) > 1)
    mentions = Counter[str]()
    for cell, count in Counter(table.column(name)).items():
        mentions.update(dict.fromkeys(() if word_of(cell) in UNKNOWN else values_of(cell), count))
    if not mentions:
        return ignored(name, "empty")
    # A value that only one class has says nothing about any other class.
    singles = sum(count == 1 for count in mentions.values())
    unshared = singles / mentions.total()
    sentences = _share(known, lambda word: any(len(value.split()) > 2 for value in re.split("[,;/]", word)))

    is_binomial = filled > 3 and all(re.fullmatch(r"([A-Z][a-z]+ [a-z-]+)?", cell) for cell in table.column(name))
    if is_distinct and filled > 1 and (_NAME.fullmatch(title) or (is_binomial and filled > 7 and two_words == 1)):
        pairs = zip(table.column(class_column), table.column(name), strict=True)
        return ignored(name, OTHER_NAME) | {"names": {key: cell for key, cell in pairs if word_of(cell) in known}}
    if _share(known, lambda word: len(word.split()) > 15) > 0.5 or (
        filled > 4 and sentences > 1 / 3 and unshared > 0.5
    ):
        return ignored(name, "remarks")
    if (filled >= 12 and unshared > 0.8) or singles > max(100, 0.6 * len(mentions)):
        return ignored(name, "hardly any value is shared")
    if re.search(r"\b(source|ref|reference)$", title) and _share(known, lambda word: re.search(r"\d", word)) > 0.5:
        return ignored(name, "an identifier or source")
    blanks = sum(count for word, count in words.items() if is_blank(word))
    is_optional = (blanks > 1 and 3 * blanks >= len(table.rows)) or (blanks > 0 and len(mentions) == 1)
    return {"column": name, "kind": "category", "values": sorted(mentions)} | ({"blank": "none"} if is_optional else {})


def numbered_series(names: Collection[str]) -> list[list[str]]:
    """Long runs of headers that differ only in a number, such as d0, d1, d2…"""
    series = defaultdict(list)
    for name in names:
        if found := re.fullmatch(r"(\D*)\d+(\D?)", name):
            series[found.groups()].append(name)
    return [run for run in series.values() if len(run) >= _FEWEST_DIMENSIONS]


def vector_columns(numbers: Mapping[str, np.ndarray]) -> list[str]:
    """The columns that form an embedding: many, with fractions, and seldom exactly zero or else of both signs."""

    def is_signed(name: str) -> bool:
        return bool((numbers[name] < 0).any() and (numbers[name] > 0).any())

    fractional = {name for name, values in numbers.items() if (values % 1 > 0).any()}
    found = []
    for run in numbered_series(numbers):
        zeros = np.mean([np.mean(numbers[name] == 0) for name in run])
        if 2 * len(fractional.intersection(run)) > len(run) and (
            zeros < 0.01 or 2 * sum(map(is_signed, run)) > len(run)
        ):
            found += run
    signed = [name for name in numbers if name in fractional and is_signed(name)]
    return found or (signed if len(signed) >= 4 * _FEWEST_DIMENSIONS else [])
