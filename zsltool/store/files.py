"""Files that are whole or absent, whenever the process dies."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from zsltool.errors import ZslError
from zsltool.runtime.locks import exclusive

FORMAT = 2
"""The version of the cache and run formats."""
PARTIAL = ".zsltool-partial-"
LOCK = ".zsltool-lock"


@contextmanager
def committing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which becomes `path` by a rename once it is on the disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{uuid.uuid4().hex}{path.suffix}")
    try:
        yield partial
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with committing(path) as partial:
        partial.write_bytes(data)


def write_record(path: Path, record: dict[str, Any]) -> None:
    write_bytes(path, json.dumps({"format": FORMAT, **record}, indent=1).encode())


def read_record(path: Path, remedy: str) -> dict[str, Any]:
    """The record, with its `format`."""
    try:
        record = json.loads(path.read_bytes())
        version = record["format"] = int(record["format"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise damaged(path, remedy) from None
    if version > FORMAT:
        raise ZslError(f"{path} has format {version}, newer than this zsltool's {FORMAT}. Upgrade zsltool.")
    return record


def damaged(path: Path, remedy: str) -> ZslError:
    return ZslError(f"{path} is damaged. {remedy}")


def share(source: Path, path: Path) -> None:
    """Give an immutable file a second name, which costs no space on the same disk."""
    with committing(path) as partial:
        try:
            partial.hardlink_to(source)
        except OSError:
            shutil.copyfile(source, partial)


def checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def locked(folder: Path, wait: bool = True) -> Iterator[None]:
    """Be the only command that writes in `folder`, and clear what a killed one left half-written."""
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder / LOCK, wait):
        for partial in folder.glob(f"{PARTIAL}*"):
            partial.unlink()
        yield


def remove_own(folder: Path, patterns: tuple[str, ...]) -> None:
    """Delete the files that match, in order, and the folder if nothing else is in it."""
    with locked(folder, wait=False):
        for pattern in patterns:
            for path in folder.glob(pattern):
                path.unlink()
    (folder / LOCK).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.rmdir()


def folder_size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("[!.]*") if path.is_file())
