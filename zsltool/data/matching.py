"""Matching the names of image folders with the rows of a class table."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence

from rapidfuzz import process
from rapidfuzz.distance import OSA

from zsltool.data.problems import quoted_list
from zsltool.data.tables import Table, name_key, plain_name
from zsltool.errors import ZslError


def match_names(wanted: Iterable[str], names: Sequence[str]) -> dict[str, int]:
    """The place in `names` of each `wanted` name that is there, exactly or, if only one fits, by its plain words."""
    exact = {name_key(name): place for place, name in enumerate(names)}
    found = {name: exact.get(name_key(name)) for name in wanted}
    if None in found.values():
        plain = list(map(plain_name, names))
        counts, taken = Counter(plain), set(found.values())
        loose = {key: place for place, key in enumerate(plain) if counts[key] == 1 and place not in taken}
        rest = {name: plain_name(name) for name, place in found.items() if place is None}
        # 01.sparrow and 02.sparrow are two classes, and one row is not both.
        claims = Counter({name_key(name): key for name, key in rest.items()}.values())
        found |= {name: loose.get(key) for name, key in rest.items() if claims[key] == 1}
    return {name: place for name, place in found.items() if place is not None}


def is_misspelling(name: str, keys: Sequence[str]) -> bool:
    """Whether `name` is a few slips of the keyboard from one of these `name_key`s."""
    slips = min(max(len(name) // 4, 1), 3)
    return process.extractOne(name_key(name), keys, scorer=OSA.distance, score_cutoff=slips) is not None


def nearest_name(name: str, names: Sequence[str]) -> str | None:
    found = process.extractOne(name, names, scorer=OSA.normalized_similarity, processor=name_key, score_cutoff=0.5)
    return found[0] if found else None


def with_class_column(table: Table, given: str | None, photographed: Collection[str]) -> tuple[Table, str]:
    """The table with one row a class, and the column that names them: the one that best matches the images."""
    where = f"{table.path}, line {table.header_line}"
    if given and not table.has(given):
        raise ZslError(
            f"{where}: no column is named {given!r}. Give --class-column one of {quoted_list(table.header, 10)}."
        )
    wanted = set(map(plain_name, photographed))
    has_numbers = any(name.replace(" ", "").isdigit() for name in wanted)

    def matches(cells: Iterable[str]) -> int:
        # Most cells of a large table are numbers, which seldom name a class.
        return len(wanted.intersection(plain_name(cell) for cell in set(cells) if has_numbers or not _is_number(cell)))

    scores = {}
    for name in [table.spelling(given)] if given else sorted(table.header, key=lambda name: name_key(name) != "class"):
        scores[name] = matches(table.column(name))
        if scores[name] == len(wanted):
            break
    best = max(scores, key=scores.__getitem__)
    if matches(table.header) > max(scores[best], 1):
        return table.transposed(), table.header[0]
    if not (given or scores[best] or name_key(best) == "class"):
        examples = f" ({quoted_list(sorted(photographed), 3)})" if photographed else ""
        raise ZslError(
            f"{where}: no column holds the names of the images' classes{examples}. "
            f"Name the right one with --class-column. The columns are {quoted_list(table.header, 10)}."
        )
    if name_key(best) != "class" and plain_name(best) in wanted - set(map(plain_name, table.column(best))):
        raise ZslError(f"{where}: there is no header row, as {best!r} is a class. Add a row of column names above.")
    return table, best


def _is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(".", "", 1).isdigit()
