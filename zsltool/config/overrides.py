"""Settings as users give them: in a TOML file, or as KEY=VALUE texts."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from zsltool.errors import UsageError


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise UsageError(f"{path} is not a readable TOML file: {error}") from None


def read_overrides(config: Path | None, assignments: Iterable[str]) -> dict[str, Any]:
    """The values of a TOML file, overridden by KEY=VALUE texts."""
    values = {key.replace("-", "_"): value for key, value in (read_toml(config) if config else {}).items()}
    return values | {key: parse_value(text) for key, text in map(split_assignment, assignments)}


def split_assignment(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise UsageError(f"'{text}' is not of the form KEY=VALUE, such as width=128.")
    return key.strip().replace("-", "_"), value.strip()


def as_list(values: Any) -> list[Any]:
    """Several values, one value, or a text of values parted by commas."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",") if value.strip()]
    return list(values) if isinstance(values, Iterable) else [values]


def parse_value(text: str) -> str | None:
    """A setting's type converts its text; only None needs a word of its own."""
    return None if text in ("None", "null") else text
