"""What people type into one cell: an unknown, a graded word, a quantity, or a list of values."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

DASHES = {"-", "--", "–", "—"}
SPREADSHEET_ERRORS = {"#div/0!", "#ref!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"}
UNKNOWN = {
    *("", "?", "??", "na", "n/a", "n.a", "#n/a", "<na>", "nan", "null", "n.d", "tbd", "-999", "-9999"),
    *("unknown", "not known", "not applicable", "not available", "no data", "missing"),
    *DASHES,
    *SPREADSHEET_ERRORS,
}
NO_NUMBER = {"varies", "variable", "various"}
"""Unknown in a column of numbers, though a value like any other in a category."""


def _scale(*steps: str) -> dict[str, float]:
    return {word: place / (len(steps) - 1) for place, words in enumerate(steps) for word in words.split("|")}


def _graded(least: str, middle: str, most: str) -> dict[str, float]:
    def very(words: str) -> str:
        return "|".join(f"{degree} {word}" for degree in ("very", "extra") for word in words.split("|"))

    return _scale("none|no|absent", very(least), least, middle, most, very(most))


YES_OR_NO = _scale(
    "no|n|f|false|absent|never|none|✗|✘|❌",
    "rarely|seldom|occasionally",
    "partly|partial|partially|sometimes|some|somewhat|maybe|yes/no",
    "often|usually|mostly",
    "yes|y|t|true|present|always|x|✓|✔|✅|+|*",
)
GRADES = (
    _graded("low|weak|slow", "medium|moderate|average|intermediate", "high|strong|fast"),
    _graded("small|short", "medium|moderate|average|intermediate", "large|big|long|tall")
    | {"tiny": 0.2, "huge": 1.0, "giant": 1.0},
)
"""Words in an order, each with its place from 0 to 1."""

_NUMBER = r"[-+]?(?:\d{1,3}(?:[ '.,]\d{3}(?!\d)){1,5}(?:[.,]\d+)?|\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?"
_UNIT = r"""(?:[%°'"$€£]|[^\W\d_])(?:[^\W\d_]|[./²³]|(?<=m)[23]\b|\^\d)*"""
_AMOUNT = re.compile(rf"\s*([$€£]?)({_NUMBER})\s*({_UNIT})?")
_HEDGE = re.compile(
    r"^(?:[<>≤≥=~≈ ]+|(?:ca?\.?|circa|approx\.?|approximately|about|around|roughly|nearly|up to|to|over|under|above"
    r"|below|at least|at most|less than|more than|max\.?|min\.?)(?![^\W\d]))+|[+*?. ]+$",
    re.IGNORECASE,
)
_BETWEEN = re.compile(r"(?<=[^\s(eE])\s*[-–—~]\s*|(?<=[^\W\d][eE])\s*[-–—]\s*|\s+(?:to|or)\s+|\.\.+")
# NFKC turns 1½ into 11⁄2. Without a whole part, 3/4 with a plain slash could be "3 or 4".
_FRACTION = re.compile(r"(\d*) ?(\d)(?:⁄|(?<=\d \d)/)([1-9]\d?)")
_ASIDE = re.compile(r"(?<=[^\s,;/(])\s*\([^()]*\)")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([.,' ])\d{3}(?:\1\d{3})*((?!\1)[.,]\d+)?")
_THOUSANDS_OR_DECIMAL = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
DATE = re.compile(rf"\d{{4}}-\d\d-\d\d.*|\d\d?[./]\d\d?[./]\d{{2,4}}|\d\d?[-. ]+{_MONTH}|{_MONTH}[- ]\d\d", re.I)
_LONGEST_QUANTITY = 100


class Amount(NamedTuple):
    digits: str
    """As typed, since only the column can tell what the comma in 1,234 means."""
    unit: str


Quantity = tuple[tuple[Amount, ...], ...]
"""One value or the two ends of a range. Each is the sum of its amounts, as in "5 ft 3 in"."""


def word_of(cell: str) -> str:
    """A cell in the form that the tables of words above have: "Yes (males)." is "yes"."""
    word = unicodedata.normalize("NFKC", cell).casefold().replace("_", " ").replace("\ufe0f", "")
    return re.sub(r"^(-9{3,4})\.0+$", r"\1", _ASIDE.sub("", " ".join(word.split())).strip(" ."))


def values_of(cell: str) -> list[str]:
    """A category's cell may hold several values: "black/white", "woods and scrub", "['red', 'blue']"."""
    parts = re.split(r"[,;/|&]|\b(?:and|or)\b", word_of(cell.replace("\n", ",")))
    return list(dict.fromkeys(value for part in parts if (value := part.strip(" .[](){}'\""))))


def quantity_of(cell: str) -> Quantity | None:
    """Reads "12", "ca. 12 cm", "<5", "10–15 g", "[5, 10]" and "12 ± 2 mm". A bound counts as the value."""
    if len(cell) > _LONGEST_QUANTITY or DATE.fullmatch(cell):
        return None
    text = unicodedata.normalize("NFKC", cell.replace("″", '"')).replace("−", "-").replace("′", "'").replace("’", "'")
    text = _HEDGE.sub("", _ASIDE.sub("", " ".join(text.split())))
    text = re.sub(rf"\s*(?:±|\+/-)\s*{_NUMBER}", "", text)
    text = _FRACTION.sub(lambda found: f"{int(found[1] or 0) + int(found[2]) / int(found[3]):.4f}", text)
    if bracketed := re.fullmatch(r"[\[(](.+)[\])] ?(\D*)", text):
        ends = re.split(r"; ?|, " if re.search(r";|, ", text) else ",", bracketed[1] + bracketed[2])
        ends = ends if len(ends) > 1 else _BETWEEN.split(ends[0], maxsplit=1)
    else:
        ends = _BETWEEN.split(text, maxsplit=1)
    found = [amounts for end in ends if (amounts := _amounts(end.strip()))]
    if len(found) != len(ends) or len(ends) > 2:
        return None
    # In "10-15 cm" the unit is written once, for both ends.
    unit = found[-1][-1].unit or found[0][-1].unit
    return tuple(tuple(Amount(digits, own or unit) for digits, own in amounts) for amounts in found)


def _amounts(text: str) -> tuple[Amount, ...]:
    amounts, place = [], 0
    while found := _AMOUNT.match(text, place):
        amounts.append(Amount(found[2], (found[3] or found[1]).rstrip(".")))
        place = found.end()
    is_sum = len(amounts) == 2 and len({amount.unit for amount in amounts} - {"", "x"}) == 2
    return tuple(amounts) if place == len(text) and (len(amounts) == 1 or is_sum) else ()


def number_of(digits: str, mark: str) -> float:
    """`mark` is the decimal mark, which settles 1,234. Raises ValueError, whose text says what is wrong."""
    if two_ways := _THOUSANDS_OR_DECIMAL.fullmatch(digits):
        if not mark:
            raise ValueError(f"could be {digits.replace(two_ways[1], '')} or a decimal")
        digits = digits if two_ways[1] == mark else digits.replace(two_ways[1], "")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    try:
        value = float(digits.replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise ValueError("is not a number")
    return value


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark in the first number that can be read only one way. Empty if there is none."""
    for cell in cells:
        if ("." in cell or "," in cell) and cell[0] not in "[(":
            for amounts in quantity_of(cell) or ():
                digits = amounts[0].digits
                if grouped := _GROUPED.fullmatch(digits):
                    if grouped[2]:
                        return grouped[2][0]
                elif mark := re.search(r"[.,](?=\d)", digits):
                    return mark[0]
    return ""
