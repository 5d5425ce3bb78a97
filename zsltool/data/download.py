"""Fetching the benchmarks' archives: resumed, verified, and put in place only when whole."""

import hashlib
import shutil
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
import urllib3

from zsltool.console import progress, readable_size, say
from zsltool.data.archives import move_into, unpack
from zsltool.data.imagenet import layout
from zsltool.errors import UsageError, ZslError
from zsltool.runtime.locks import exclusive


@dataclass(frozen=True)
class Archive:
    url: str
    provides: str
    """A path under the data root that appears last, so that it stands for the whole archive."""
    md5: str | None = None
    into: str = ""
    """A folder for an archive that brings none of its own."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


_XLSA17 = Archive("https://datasets.d2.mpi-inf.mpg.de/xian/xlsa17.zip", "xlsa17/data")
_SUN = "https://cs.brown.edu/~gmpatter/Attributes"
_APY = "http://vision.cs.uiuc.edu/attributes"
ARCHIVES = {
    "cub": (
        _XLSA17,
        Archive(
            "https://data.caltech.edu/records/65de6-vp158/files/CUB_200_2011.tgz",
            "CUB_200_2011/images",
            md5="97eceeb196236b17998738112f37df78",
        ),
    ),
    "sun": (
        _XLSA17,
        Archive(f"{_SUN}/SUNAttributeDB.tar.gz", "SUNAttributeDB/attributes.mat"),
        Archive(f"{_SUN}/SUNAttributeDB_Images.tar.gz", "images/a"),
    ),
    "awa2": (_XLSA17, Archive("https://cvml.ista.ac.at/AwA2/AwA2-data.zip", "Animals_with_Attributes2/JPEGImages")),
    "apy": (
        _XLSA17,
        Archive(f"{_APY}/attribute_data.tar.gz", "attribute_data"),
        Archive(f"{_APY}/ayahoo_test_images.tar.gz", "ayahoo_test_images"),
        Archive(
            "https://thor.robots.ox.ac.uk/pascal/VOC/voc2008/VOCtrainval_14-Jul-2008.tar",
            "VOCdevkit/VOC2008/JPEGImages",
            md5="2629fa636546599198acfcfbfcf1904a",
        ),
    ),
    "glove": (Archive("https://nlp.stanford.edu/data/glove.6B.zip", "glove/glove.6B.300d.txt", into="glove"),),
}
_ATTEMPTS = 3
_TIMEOUT_SECONDS = 30
_MEGABYTE = 1_000_000


def download(name: str, data_root: Path) -> list[Path]:
    """Put a benchmark or GloVe under `data_root`. Gives what each archive provides, new or already there."""
    name = name.lower()
    if name == "imagenet":
        raise ZslError(layout(data_root))
    if name not in ARCHIVES:
        raise UsageError(f"There is nothing to download for {name!r}. Choose from {', '.join(ARCHIVES)}.")
    failures = []
    for archive in ARCHIVES[name]:
        try:
            if not (data_root / archive.provides).exists():
                _install(archive, data_root)
        except (ZslError, OSError) as error:
            failures.append(
                f"{archive.url}: {error}. Run the command again, or get {archive.name} elsewhere, put it in "
                f"{data_root / 'downloads'} and run it again. It must provide {data_root / archive.provides}."
            )
    if failures:
        raise ZslError("\n".join(failures))
    return [data_root / archive.provides for archive in ARCHIVES[name]]


def _install(archive: Archive, data_root: Path) -> None:
    given = data_root / "downloads" / archive.name
    part, staging = Path(f"{given}.part"), Path(f"{given}.unpacking")
    given.parent.mkdir(parents=True, exist_ok=True)
    with exclusive(Path(f"{given}.lock")):
        if (data_root / archive.provides).exists():
            return
        file = given if given.exists() else _fetch(archive.url, part)
        shutil.rmtree(staging, ignore_errors=True)
        try:
            _verify(file, archive.md5)
            say(f"Unpacking {archive.name}")
            unpack(file, staging / archive.into)
            if not (staging / archive.provides).exists():
                raise ZslError(f"the archive does not hold {archive.provides}")
            move_into(staging, data_root, last=Path(archive.provides).parts)
        except ZslError:
            # Bad bytes must not be resumed. After an OSError, such as a full disk, they are worth keeping.
            part.unlink(missing_ok=True)
            raise
        finally:
            shutil.rmtree(staging, ignore_errors=True)
        part.unlink(missing_ok=True)


def _verify(file: Path, md5: str | None) -> None:
    if md5:
        with file.open("rb") as stream:
            found = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        if found != md5:
            raise ZslError(f"the checksum of {file} is {found}, not {md5}")


def _fetch(url: str, part: Path) -> Path:
    """Complete `part`, trying for as long as attempts bring more of it."""
    part.touch()
    failures, furthest = 0, part.stat().st_size
    while True:
        try:
            _resume(url, part)
            return part
        except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
            size = part.stat().st_size
            failures, furthest = (0, size) if size > furthest else (failures + 1, furthest)
            if failures == _ATTEMPTS:
                cause = f"the transfer stopped at {readable_size(size)}" if size else "no answer"
                raise ZslError(f"{cause} ({type(error).__name__})") from error


def _resume(url: str, part: Path) -> None:
    start = part.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
    with requests.get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if start and response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
            return  # Nothing lies beyond what is here.
        if not response.ok:
            raise ZslError(f"the server answered {response.status_code} {response.reason}")
        if response.status_code != HTTPStatus.PARTIAL_CONTENT:
            start = 0
        left = int(response.headers.get("Content-Length", 0))
        if left > (free := shutil.disk_usage(part.parent).free):
            raise ZslError(f"it needs {readable_size(left)} and the disk has {readable_size(free)} free")
        say(f"Downloading {url}" + (f" from {readable_size(start)} on" if start else ""))
        with (
            part.open("ab" if start else "wb") as file,
            progress("Downloading", (start + left) // _MEGABYTE, "MB", start // _MEGABYTE) as advance,
        ):
            # Some servers call a .tgz file's own compression an encoding. Ranges and checksums count the bytes sent.
            for chunk in response.raw.stream(1 << 16, decode_content=False):
                before = file.tell() // _MEGABYTE
                file.write(chunk)
                advance(file.tell() // _MEGABYTE - before)
