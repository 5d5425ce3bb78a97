"""The largest input that is accepted: several times what all of ImageNet needs."""

from zsltool.errors import ZslError

MAX_PIXELS = 250_000_000
MAX_CLASSES = 100_000
MAX_ATTRIBUTES = 20_000
MAX_TABLE_BYTES = 2_000_000_000


def within(limit: int, count: int, unit: str, where: object) -> None:
    if count > limit:
        raise ZslError(f"{where}: {count:,} {unit} is over the limit of {limit:,}. Make it smaller.")
