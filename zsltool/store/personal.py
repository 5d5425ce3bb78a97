"""Small facts about this user, kept in their own state folder, where no run or data set can put any."""

import hashlib
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path


def _file(kind: str, key: str) -> Path:
    return user_state_path("zsltool") / kind / hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


def read(kind: str, key: str) -> str | None:
    with suppress(OSError):
        return _file(kind, key).read_text()
    return None


def write(kind: str, key: str, value: str) -> None:
    """Where that folder cannot be written, the user is asked for an option that they could have been spared."""
    with suppress(OSError):
        _file(kind, key).parent.mkdir(parents=True, exist_ok=True)
        _file(kind, key).write_text(value)
