"""Unpacking a zip or tar file so that nothing lands outside its folder and nothing is overwritten."""

import gzip
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import IO

from zsltool.errors import ZslError


def unpack(file: Path, folder: Path) -> None:
    """Write the archive's plain files under `folder`. Raises ZslError if it is damaged or unsafe."""
    try:
        for name, content in _members(file):
            # Windows' rules are the stricter: they know both slashes, and drives.
            path = PureWindowsPath(name)
            if path.anchor or ".." in path.parts:
                raise ZslError(f"the archive has a path outside its folder, {name!r}")
            target = folder.joinpath(*path.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            with content, target.open("wb") as copy:
                shutil.copyfileobj(content, copy)
    except (tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise ZslError("the file is damaged, or is not a zip or tar archive") from error


def _members(file: Path) -> Iterator[tuple[str, IO[bytes]]]:
    if not tarfile.is_tarfile(file):
        with zipfile.ZipFile(file) as zipped:
            yield from ((info.filename, zipped.open(info)) for info in zipped.infolist() if not info.is_dir())
        return
    with tarfile.open(file) as tar:
        for member in tar:
            if member.isfile() and (content := tar.extractfile(member)):
                yield member.name, content
            elif not member.isdir():
                raise ZslError(f"the archive has a link or a device, {member.name!r}")
        # gzip checks its CRC only at the end of the stream.
        while tar.fileobj and tar.fileobj.read(1 << 20):
            pass


def move_into(source: Path, target: Path, last: tuple[str, ...]) -> None:
    """Rename into `target` whatever it lacks of `source`, the path whose parts are `last` at the very end."""
    for path in sorted(source.iterdir(), key=lambda path: (path.name,) == last[:1]):
        if not (target / path.name).exists():
            path.rename(target / path.name)
        elif path.is_dir():
            move_into(path, target / path.name, last[1:])
