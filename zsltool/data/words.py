"""Word vectors for attribute names and classes, from .npy, GloVe and word2vec files or a sentence encoder."""

import gzip
import io
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np

from zsltool.console import say
from zsltool.data.encoding import readable
from zsltool.data.limits import MAX_ATTRIBUTES, MAX_TABLE_BYTES, within
from zsltool.data.problems import reading, short_list
from zsltool.data.record import ClassTable
from zsltool.data.sentences import DEFAULT_ENCODER, embed
from zsltool.errors import UsageError, ZslError

FROM_TEXT = "text"
"""Given in place of a file, it asks for the sentence encoder's vectors."""
_REMEDY = "Give a .npy matrix, a GloVe or word2vec text file, or a word2vec .bin file."
_TYPICAL_LENGTH = 4
"""The word vectors that the published models were trained with have lengths from 3 to 6."""
_CHUNK = 1 << 20


def encoded_attribute_names(classes: ClassTable, encoder: str | None) -> np.ndarray:
    """Attributes × dimensions, float32: what the sentence encoder makes of each name."""
    if not readable(classes.encoding).any():
        raise UsageError(
            "These attributes are the dimensions of a vector, and have no names. Leave out --word-vectors."
        )
    return _TYPICAL_LENGTH * embed(
        [" ".join(_words_of(name)) for name in classes.attribute_names], encoder or DEFAULT_ENCODER
    )


def _words_of(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))


def attribute_vectors(path: Path, attribute_names: Sequence[str]) -> np.ndarray:
    """Attributes × dimensions, float32: the rows of a .npy, or the sum over the words of each name."""
    if path.suffix.lower() == ".npy":
        return read_matrix(path, len(attribute_names), "attribute")
    words = list(map(_words_of, attribute_names))
    found = read_vectors(path, {form for word in chain(*words) for form in (word.lower(), word)})
    if not found:
        raise ZslError(f"{path} has no word of any attribute's name. Leave the word vectors out to learn them.")
    vectors = np.zeros((len(words), len(next(iter(found.values())))), np.float32)
    for vector, name in zip(vectors, words, strict=True):
        for word in name:
            vector += found.get(word.lower(), found.get(word, 0))
    if unknown := [name for name, vector in zip(attribute_names, vectors, strict=True) if not vector.any()]:
        say(f"{path} has no word of these attributes, so their vectors are zero: {short_list(unknown, 20)}.")
    return vectors


def read_matrix(path: Path, rows: int, row_name: str) -> np.ndarray:
    """A .npy of finite numbers with one row for each of `rows` things."""
    with reading(path, _REMEDY):
        within(MAX_TABLE_BYTES, path.stat().st_size, "bytes", path)
        matrix = np.lib.format.open_memmap(path, mode="r")
        if matrix.ndim != 2 or len(matrix) != rows or not matrix.size:
            raise ZslError(f"{path} has the shape {matrix.shape}. It needs {rows} rows, one for each {row_name}.")
        within(MAX_ATTRIBUTES, matrix.shape[1], "dimensions", path)
        return _finite(np.array(matrix, np.float32))


def read_vectors(path: Path, words: Collection[str]) -> dict[str, np.ndarray]:
    """The vectors of those `words` that the file has. It may be gzipped."""
    wanted, found = {word.encode() for word in words}, {}
    name = path.name.lower()
    if name.endswith((".pkl", ".pickle")):
        raise ZslError(
            f"{path} is a pickle, which can run code when it is read. If you trust it, turn it into a .npy file in "
            f"Python: import numpy, pickle; numpy.save({str(path.with_suffix('.npy'))!r}, "
            f"pickle.load(open({str(path)!r}, 'rb'), encoding='latin1'))"
        )
    with reading(path, _REMEDY), gzip.open(path) if name.endswith(".gz") else path.open("rb") as file:
        reader = _binary if name.removesuffix(".gz").endswith(".bin") else _text
        for word, vector in reader(file, wanted):
            within(MAX_ATTRIBUTES, len(vector), "dimensions", path)
            found[word.decode()] = _finite(vector)
            wanted.remove(word)
            if not wanted:
                break
    return found


def _finite(values: np.ndarray) -> np.ndarray:
    if not np.isfinite(values).all():
        raise ValueError("it holds NaN or infinity")
    return values


def _text(file: io.BufferedIOBase, wanted: set[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    width = 0
    for number, line in enumerate(file, 1):
        fields = line.removeprefix(b"\xef\xbb\xbf").split(maxsplit=1)
        if len(fields) < 2 or (width and fields[0] not in wanted):
            continue
        word, values = fields[0], fields[1].split()
        if not width and len(values) == 1 and word.isdigit():
            width = int(values[0])  # word2vec's header
            continue
        width = width or len(values)
        if len(values) < width:
            raise ValueError(f"line {number} has {len(values)} values, not {width}")
        # A longer line is a phrase with spaces in it, which GloVe's Common Crawl file has.
        if len(values) == width and word in wanted:
            try:
                yield word, np.array(values, np.float32)
            except ValueError:
                raise ValueError(f"line {number} is not a word followed by numbers") from None


def _binary(file: io.BufferedIOBase, wanted: set[bytes]) -> Iterator[tuple[bytes, np.ndarray]]:
    if not (header := re.fullmatch(rb"(\d+) (\d+)\s*", file.readline(100))):
        raise ValueError("it does not begin with word2vec's count and width")
    count, width = int(header[1]), int(header[2])
    buffer, start = b"", 0
    for _ in range(count):
        while (space := buffer.find(b" ", start)) < 0 or space + 1 + 4 * width > len(buffer):
            if len(buffer) - start > _CHUNK or not (more := file.read(_CHUNK)):
                raise ValueError("it is cut short or damaged")
            buffer, start = buffer[start:] + more, 0
        word, start = buffer[start:space].lstrip(), space + 1 + 4 * width
        if word in wanted:
            yield word, np.frombuffer(buffer, "<f4", width, space + 1).copy()
