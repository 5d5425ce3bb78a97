import gzip

import numpy as np
import pytest

from zsltool.data.words import attribute_vectors
from zsltool.errors import ZslError

WORDS = {"the": [9, 9, 9], "wing": [1, 0, 0], "colour": [0, 2, 0], "red": [0, 0, 0.5], "Alps": [4, 4, 4]}
NAMES = ["wing_colour::Red", "red/ wing", "Alps", "xyzzy"]
EXPECTED = [[1, 2, 0.5], [1, 0, 0.5], [4, 4, 4], [0, 0, 0]]
TEXT = "".join(f"{word} {' '.join(map(str, vector))}\n" for word, vector in WORDS.items()).encode()


def binary(separator):
    entries = (f"{word} ".encode() + np.array(vector, "<f4").tobytes() for word, vector in WORDS.items())
    return b"5 3\n" + separator.join(entries)


FILES = {
    "glove.txt": TEXT,
    "phrases.txt": TEXT.replace(b"wing", b"red hot 7 7 7\nwing"),
    "windows.txt": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n"),
    "word2vec.vec": b"5 3\n" + TEXT.replace(b"\n", b" \n"),
    "word2vec.bin": binary(b"\n"),
    "word2vec.bin.gz": gzip.compress(binary(b"")),
}


@pytest.mark.parametrize("name", FILES)
def test_each_format_sums_the_words_of_a_name(tmp_path, capsys, monkeypatch, name):
    monkeypatch.setattr("zsltool.data.words._CHUNK", 23)
    (tmp_path / name).write_bytes(FILES[name])
    vectors = attribute_vectors(tmp_path / name, NAMES)
    assert (vectors.tolist(), vectors.dtype) == (EXPECTED, np.float32)
    assert "zero: xyzzy." in capsys.readouterr().err


def test_a_matrix_is_in_attribute_order(tmp_path):
    np.save(path := tmp_path / "vectors.npy", EXPECTED)
    assert attribute_vectors(path, NAMES).tolist() == EXPECTED
    with pytest.raises(ZslError, match="needs 3 rows"):
        attribute_vectors(path, NAMES[:3])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b"cat 1 2\n", "no word of any"),
        ("a.txt", TEXT.replace(b"2 0", b"2"), "line 3 has 2 values"),
        ("a.txt", TEXT.replace(b"0.5", b"half"), "line 4 is not a word followed by numbers"),
        ("a.txt", TEXT.replace(b"0.5", b"nan"), "NaN"),
        ("a.bin", binary(b"")[:-4], "cut short"),
        ("a.bin", TEXT, "word2vec's count"),
        ("a.pkl", b"\x80\x04", r"numpy.save\(.*a\.npy"),
        ("a.npy", TEXT, "cannot be read"),
    ],
    ids=range(8),
)
def test_a_bad_file_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ZslError, match=f"{name}.*{message}"):
        attribute_vectors(tmp_path / name, NAMES)
