"""Features that a user brings: one vector an image, in a .mat, .npy or .npz file."""

import hashlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from zsltool.data.problems import reading, short_list
from zsltool.errors import ZslError

SUFFIXES = (".mat", ".npy", ".npz")
MAX_WIDTH = 20_000
_REMEDY = (
    "Give a .npy with one row of numbers for each image, a .npz with such an array named features, "
    "or a .mat laid out as res101.mat."
)


def array_names(path: Path) -> list[str]:
    """What a .mat or .npz file holds. A .npy holds the features alone."""
    with reading(path, _REMEDY):
        if path.suffix.lower() not in SUFFIXES:
            raise ValueError(f"its name does not end in one of {', '.join(SUFFIXES)}")
        if path.suffix.lower() == ".mat":
            from scipy.io import whosmat

            with path.open("rb") as file:
                return [name for name, _, _ in whosmat(file)]
        return list(_load(path)) if path.suffix.lower() == ".npz" else ["features"]


def _load(path: Path) -> np.lib.npyio.NpzFile:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise ValueError("it is not a .npz archive, and a pickle is never loaded")
    return np.load(path)


def read_arrays(path: Path, *names: str) -> list[np.ndarray]:
    """Raises ValueError, for the caller's `reading` to explain. Nothing is unpickled."""
    if path.suffix.lower() == ".mat":
        from scipy.io import loadmat

        with path.open("rb") as file:
            found = loadmat(file, variable_names=names)
    else:
        try:
            with path.open("rb") as file:
                found = _load(path) if path.suffix.lower() == ".npz" else {"features": np.lib.format.read_array(file)}
            found = {name: found[name] for name in names if name in found}
        except ValueError as error:
            if "pickle" in str(error) or "magic" in str(error):
                raise ValueError("it holds pickled objects, which could run code and are never loaded") from None
            raise
    if missing := [name for name in names if name not in found]:
        raise ValueError(f"it has no {short_list(missing)}")
    return [found[name] for name in names]


def read_vectors(path: Path, rows: int | None = None, width: int | None = None) -> np.ndarray:
    """float32, one row an image. Given the number of `rows` or the `width`, the file may hold it either way round."""
    names = array_names(path)
    with reading(path, _REMEDY):
        (matrix,) = read_arrays(path, names[0] if len(names) == 1 else "features")
    if matrix.ndim == 2:
        # MATLAB's custom, which res101.mat follows, is one column an image.
        ways = [matrix.T, matrix] if path.suffix.lower() == ".mat" else [matrix, matrix.T]
        matrix = next((m for m in ways if rows in (None, len(m)) and width in (None, m.shape[1])), ways[0])
    return checked_vectors(matrix, str(path), rows, width)


def checked_vectors(matrix: np.ndarray, where: str, rows: int | None = None, width: int | None = None) -> np.ndarray:
    if width and matrix.ndim == 1:
        matrix = matrix[None]
    if matrix.dtype.kind not in "fiub" or matrix.ndim != 2 or not matrix.size:
        raise ZslError(f"{where} has the shape {matrix.shape} of {matrix.dtype}. It needs one row of numbers an image.")
    if rows not in (None, len(matrix)):
        raise ZslError(f"{where} has {len(matrix):,} rows of features, and there are {rows:,} labels. Give one each.")
    if width not in (None, matrix.shape[1]):
        raise ZslError(f"{where} has vectors of {matrix.shape[1]} values, and the model was trained on {width}.")
    if matrix.shape[1] > MAX_WIDTH:
        raise ZslError(f"{where} has vectors of {matrix.shape[1]:,} values, over the limit of {MAX_WIDTH:,}.")
    with np.errstate(over="ignore"):
        matrix = np.ascontiguousarray(matrix, np.float32)
    if len(bad := np.flatnonzero(~np.isfinite(matrix).all(1))):
        raise ZslError(f"{where} holds NaN or infinity in rows (counted from 0) {short_list(bad.tolist())}. Mend them.")
    return matrix


def row_keys(vectors: np.ndarray) -> np.ndarray:
    """A digest of each vector, which stands for it as a digest of its file does for an image."""
    return np.array([hashlib.sha256(row).hexdigest()[:32] for row in vectors], "S32")


def strings(cells: np.ndarray) -> list[str]:
    """The texts in an array, or in MATLAB's cells."""
    texts = [np.asarray(cell).item() for cell in cells.ravel()]
    return [(text.decode() if isinstance(text, bytes) else str(text)).strip() for text in texts]


def read_labels(path: Path, read_class_names: Callable[[], Sequence[str]]) -> list[str] | None:
    """Each row's class by name, if the file has `labels`: names, or rows of the class table."""
    if "labels" not in array_names(path):
        return None
    with reading(path, "Give one class for each row of features: its name, or its row in the class table."):
        (labels,) = read_arrays(path, "labels")
        if labels.size != max(labels.shape, default=0):
            raise ValueError(f"labels has the shape {labels.shape}")
        if labels.dtype.kind not in "fiu":
            return strings(labels)
        numbers, class_names = labels.ravel(), read_class_names()
        if {f"{number:g}" for number in np.unique(numbers)} <= set(class_names):
            return [f"{number:g}" for number in numbers]
        first = int(path.suffix.lower() == ".mat")
        if not np.isin(numbers, np.arange(len(class_names)) + first).all():
            raise ValueError(
                f"labels run from {numbers.min():g} to {numbers.max():g}, and the rows of the class table from "
                f"{first} to {len(class_names) - 1 + first}"
            )
        return [class_names[number] for number in (numbers - first).astype(np.int64)]
