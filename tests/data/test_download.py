import hashlib
import io
import random
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from tests.layouts import write_benchmark
from zsltool.data import archives
from zsltool.data.download import ARCHIVES, Archive, download
from zsltool.data.sources import check_dataset, make_source
from zsltool.errors import UsageError, ZslError

PHOTO = random.Random(0).randbytes(400_000)
FILES = {"birds/images/a.jpg": PHOTO, "names.txt": b"wren"}
OFFICIAL = dict(ARCHIVES)


def tarred(files, link=None):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
        if link:
            member = tarfile.TarInfo("birds/link")
            member.type, member.linkname = tarfile.SYMTYPE, link
            tar.addfile(member)
    return packed.getvalue()


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if server.resumes else 0
        server.starts.append(start)
        body = server.files.get(self.path[1:])
        if body is None or start >= len(body):
            self.send_error(404 if body is None else 416)
            return
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(body) - start))
        if server.encoding:
            self.send_header("Content-Encoding", server.encoding)
        self.end_headers()
        self.wfile.write(body[start : server.cuts.pop(0) if server.cuts else None])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """A loopback server, with the real addresses out of reach."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("zsltool.data.download.ARCHIVES", table := {})
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.starts, server.cuts, server.resumes = {}, [], [], True
        server.encoding = None
        server.table, server.url = table, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def offer(server, content, md5=None):
    server.files["birds.tgz"] = content
    server.table["birds"] = (Archive(f"{server.url}/birds.tgz", "birds/images", md5),)


def files_in(root):
    found = (path for path in root.rglob("*") if path.is_file() and path.suffix != ".lock")
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in found}


@pytest.mark.parametrize("pack", [tarred, zipped])
def test_unpacks_once_and_leaves_nothing_else(server, tmp_path, pack):
    offer(server, content := pack(FILES), hashlib.md5(content).hexdigest())
    assert download("Birds", tmp_path) == download("birds", tmp_path) == [tmp_path / "birds/images"]
    assert files_in(tmp_path) == FILES
    assert server.starts == [0]


@pytest.mark.parametrize("name", ["cub", "sun", "awa2", "apy"])
def test_official_archives_make_a_sound_benchmark(server, tmp_path, name):
    write_benchmark(tmp_path / "origin", name)
    files = files_in(tmp_path / "origin")
    for archive in OFFICIAL[name]:
        top = archive.provides.split("/")[0]
        held = {path: content for path, content in files.items() if path.split("/")[0] == top}
        extras = {"CUB_200_2011": "attributes.txt", "images": "images/a/abbey/x.jpg"}
        held |= {extras[top]: files.get(extras[top], b"")} if top in extras else {}
        server.files[archive.name] = (zipped if archive.name.endswith(".zip") else tarred)(held)
    server.table[name] = [Archive(f"{server.url}/{one.name}", one.provides) for one in OFFICIAL[name]]
    download(name, tmp_path / "data")
    found = check_dataset(make_source(name, tmp_path / "data"))
    assert (found.problems, found.train_images) == ([], 45)


def test_a_flat_archive_gets_a_folder(server, tmp_path):
    (glove,) = OFFICIAL["glove"]
    server.files["glove.zip"] = zipped({"glove.6B.300d.txt": b"the 1 2"})
    server.table["glove"] = [Archive(f"{server.url}/glove.zip", glove.provides, into=glove.into)]
    assert download("glove", tmp_path)[0].read_bytes() == b"the 1 2"


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_transfer_goes_on(server, tmp_path, resumes):
    offer(server, tarred(FILES))
    server.cuts, server.resumes = [100_000, 300_000], resumes
    download("birds", tmp_path)
    assert files_in(tmp_path) == FILES
    assert (server.starts[-1] > 200_000) == resumes


def test_an_archive_labelled_as_encoded_is_kept_as_it_was_sent(server, tmp_path):
    offer(server, content := tarred(FILES), hashlib.md5(content).hexdigest())
    server.cuts, server.encoding = [200_000], "gzip"
    download("birds", tmp_path)
    assert files_in(tmp_path) == FILES


def test_voc_comes_from_its_present_host_and_is_verified():
    voc = OFFICIAL["apy"][-1]
    assert voc.url.startswith("https://thor.robots.ox.ac.uk/") and voc.md5


def test_a_later_command_resumes(server, tmp_path):
    offer(server, tarred(FILES))
    server.cuts = [2**17] * 4
    with pytest.raises(ZslError, match="stopped at 131 kB"):
        download("birds", tmp_path)
    assert not (tmp_path / "birds").exists()
    download("birds", tmp_path)
    assert (files_in(tmp_path), server.starts[-1]) == (FILES, 2**17)


def test_interrupted_unpacking_is_not_taken_for_whole(server, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    offer(server, content := tarred(FILES))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(archives.shutil, "copyfileobj", interrupt)
        download("birds", tmp_path)
    assert not (tmp_path / "birds").exists()
    download("birds", tmp_path)
    assert (files_in(tmp_path), server.starts) == (FILES, [0, len(content)])


def flipped(content):
    return content[:200_000] + bytes([content[200_000] ^ 1]) + content[200_001:]


BAD = {
    "checksum": (tarred(FILES), "0" * 32, "checksum"),
    "tar escape": (tarred(FILES | {"../../../outside": b"x"}), None, "outside its folder"),
    "zip escape": (zipped(FILES | {"birds/../../../../outside": b"x"}), None, "outside its folder"),
    "link": (tarred(FILES, link="../.."), None, "a link"),
    "web page": (b"<html>Moved</html>", None, "not a zip or tar"),
    "cut short": (tarred(FILES)[:200_000], None, "damaged"),
    "tar bit": (flipped(tarred(FILES)), None, "damaged"),
    "zip bit": (flipped(zipped(FILES)), None, "damaged"),
    "other content": (tarred({"cats/a.jpg": b"x"}), None, "does not hold birds/images"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_archive_leaves_nothing(server, tmp_path, case):
    content, md5, message = BAD[case]
    offer(server, content, md5)
    with pytest.raises(ZslError, match=message):
        download("birds", tmp_path / "data")
    assert files_in(tmp_path) == {}


def test_an_absolute_path_is_refused(server, tmp_path):
    offer(server, tarred({str(tmp_path / "outside"): b"x"}))
    with pytest.raises(ZslError, match="outside its folder"):
        download("birds", tmp_path / "data")
    assert files_in(tmp_path) == {}


def test_dead_addresses_say_what_to_put_where(server, tmp_path):
    offer(server, tarred(FILES))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        server.table["birds"] = [
            Archive(f"http://127.0.0.1:{deaf.getsockname()[1]}/a.zip", "a"),
            Archive(f"{server.url}/b.zip", "b"),
            *server.table["birds"],
        ]
        with pytest.raises(ZslError, match=r"(?s)no answer.*a\.zip.*downloads.*404.*b\.zip"):
            download("birds", tmp_path)
    assert (tmp_path / "birds/images").exists()
    for name in "ab":
        (tmp_path / f"downloads/{name}.zip").write_bytes(zipped({f"{name}/file": b"x"}))
    assert all(path.exists() for path in download("birds", tmp_path))
    assert (tmp_path / "downloads/a.zip").exists()


def test_existing_files_are_kept(server, tmp_path):
    (tmp_path / "birds").mkdir()
    (tmp_path / "names.txt").write_bytes(b"mine")
    offer(server, tarred(FILES))
    download("birds", tmp_path)
    assert files_in(tmp_path) == FILES | {"names.txt": b"mine"}


def test_names_with_no_address(tmp_path):
    with pytest.raises(ZslError, match=r"2-hops\.txt"):
        download("imagenet", tmp_path)
    with pytest.raises(UsageError, match="Choose from"):
        download("mnist", tmp_path)
