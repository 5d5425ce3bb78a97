"""Units of measurement: finding one in a column's name, and converting between two."""

import re
from contextlib import suppress
from functools import cache
from typing import Any

_COMMON = (
    "[µμmck]?m[23²³]?|[mk]?g|lbs?|oz|ft|feet|in|inch(?:es)?|pounds|grams|years|yrs|months|days|km/h|m/s|mph|°[CF]|%"
)
_IN_NAME = re.compile(rf"[(\[](?:in )?([^()\[\]]+)[)\]]$|[ _.,-]({_COMMON})$|(%)$", re.IGNORECASE)
_SPELLINGS = {
    "'": "ft",
    '"': "in",
    "''": "in",
    "mo": "month",
    "wk": "week",
    "wks": "week",
    "percent": "%",
    "c": "°C",
    "f": "°F",
    "°c": "°C",
    "°f": "°F",
}


def unit_in_name(name: str) -> str:
    """The unit of "Weight (g)" or "length_mm". Empty if the name gives none."""
    found = _IN_NAME.search(name)
    return next(filter(None, found.groups())).strip() if found else ""


def is_common_unit(text: str) -> bool:
    """Tells the "(g)" of a column's name from "(male)", without loading every unit there is."""
    return bool(re.fullmatch(_COMMON, text, re.IGNORECASE))


@cache
def _registry() -> Any:
    # Only a column that mixes units pays the half second that this takes.
    import pint

    return pint.UnitRegistry()


@cache
def _parsed(unit: str) -> Any:
    # Lower case comes first, because "MM" and "Mg" on a ruler or scales are not megametres and megagrams.
    for spelling in (unit.lower(), unit):
        # pint raises many types for text that is no unit.
        with suppress(Exception):
            return _registry().parse_units(re.sub(r"(?<=m)([23])$", r"^\1", _SPELLINGS.get(spelling, spelling)))
    return None


@cache
def conversion(source: str, target: str) -> tuple[float, float] | None:
    """The factor and offset that turn `source` into `target`. None if they measure different things."""
    if source.lower() in (target.lower(), f"{target.lower()}s") or target.lower() == f"{source.lower()}s":
        return 1.0, 0.0
    units = _parsed(source), _parsed(target)
    if units[0] is None or units[1] is None or not units[0].is_compatible_with(units[1]):
        return None
    zero, one = (_registry().Quantity(value, units[0]).to(units[1]).magnitude for value in (0.0, 1.0))
    return one - zero, zero
