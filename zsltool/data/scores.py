"""Another method's scores: a .npz of `scores` (images × classes), `labels` and `seen`."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from zsltool.data.limits import MAX_CLASSES, within
from zsltool.data.problems import reading
from zsltool.errors import ZslError

_REMEDY = (
    "Save it with numpy.savez(scores=…, labels=…, seen=…): a row of scores for each image, each image's class "
    "counted from 0, and a flag for each class."
)
_SCORES_AT_ONCE = 2**21


def read_labels(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Each image's class, and whether each class is seen."""
    with reading(path, _REMEDY), zipfile.ZipFile(path) as archive:
        if missing := [name for name in ("scores", "labels", "seen") if f"{name}.npy" not in archive.namelist()]:
            raise ValueError(f"it has no {', '.join(missing)}")
        labels, seen = (np.lib.format.read_array(archive.open(f"{name}.npy")).ravel() for name in ("labels", "seen"))
        within(MAX_CLASSES, len(seen), "classes", path)
        if not np.isin(seen, (0, 1)).all():
            raise ValueError("seen holds values other than 0 and 1")
        if not len(labels) or not np.isin(labels, np.arange(len(seen))).all():
            raise ValueError(f"labels must be whole numbers from 0 to {len(seen) - 1}")
        return labels.astype(np.int64), seen.astype(bool)


def read_scores(path: Path, images: int, classes: int) -> Iterator[np.ndarray]:
    """The scores, some rows at a time."""
    rows = max(_SCORES_AT_ONCE // classes, 1)
    with reading(path, _REMEDY), zipfile.ZipFile(path) as archive, archive.open("scores.npy") as file:
        first_version = np.lib.format.read_magic(file) == (1, 0)
        header = np.lib.format.read_array_header_1_0 if first_version else np.lib.format.read_array_header_2_0
        shape, by_column, dtype = header(file)
        if shape != (images, classes) or dtype.kind not in "fiu":
            raise ValueError(f"scores is {shape} of {dtype}, for {images} labels and {classes} classes")
        # A matrix that was saved column by column has no row until all of it is read.
        whole = np.frombuffer(file.read(), dtype).reshape(classes, images).T if by_column else None
        for start in range(0, images, rows):
            count = min(rows, images - start)
            if whole is None:
                chunk = np.frombuffer(file.read(count * classes * dtype.itemsize), dtype).reshape(count, classes)
            else:
                chunk = whole[start : start + count]
            # −∞ is a log-probability of zero, and harmless unless no class has more.
            if len(bad := np.flatnonzero(~np.isfinite(chunk.max(1)))):
                raise ZslError(f"{path}: row {start + bad[0]} of scores holds NaN or infinity. Mend the scores.")
            yield chunk if dtype.kind == "f" else chunk.astype(np.float64)
