"""Small generated benchmarks, in the layouts that the official archives unpack to."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.io import savemat

SEEN, UNSEEN, IMAGES_PER_CLASS = 9, 3, 6
TEST_PER_SEEN_CLASS = 1
ATTRIBUTES = {"cub": 56, "sun": 16, "awa2": 18, "apy": 12, "imagenet": 20}

_LABELS = np.repeat(np.arange(SEEN + UNSEEN), IMAGES_PER_CLASS)
_IS_TEST = (_LABELS >= SEEN) | (np.arange(len(_LABELS)) % IMAGES_PER_CLASS < TEST_PER_SEEN_CLASS)
_WIDTH, _HEIGHT = 40, 32


def write_benchmark(root: Path, name: str) -> None:
    """Write `name` under the data root `root`. Each image shows its class's attributes, to be learnable."""
    random = np.random.default_rng(list(name.encode()))
    attributes = random.random((SEEN + UNSEEN, ATTRIBUTES[name])) ** 2
    attributes /= attributes.max()
    pictures = [_picture(attributes[label], random) for label in _LABELS]
    if name == "imagenet":
        _write_imagenet(root / "imagenet", attributes, pictures)
        return
    write = {"cub": _write_cub, "sun": _write_sun, "awa2": _write_awa2, "apy": _write_apy}[name]
    classes, files = write(root, pictures)
    scale = 100 if name in ("cub", "awa2") else 1
    _write_xlsa17(root / "xlsa17" / "data" / name.upper(), classes, files, attributes.T * scale)


def _picture(attributes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    quarters = np.kron(attributes[:12].reshape(2, 2, 3), np.ones((_HEIGHT // 2, _WIDTH // 2, 1)))
    return (quarters * 215 + random.uniform(0, 40, quarters.shape)).astype(np.uint8)


def _save(folder: Path, files: Iterable[str], pictures: Iterable[np.ndarray]) -> None:
    for file, pixels in zip(files, pictures, strict=True):
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / file)


def _write_lines(path: Path, lines: Iterable[str]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines))


def _cells(strings: list[str]) -> np.ndarray:
    return np.array(strings, dtype=object)[:, None]


def _write_cub(root: Path, pictures: list[np.ndarray]) -> tuple[list[str], list[str]]:
    classes = [f"{(label * 5) % 12 + 1:03}.Bird_{label}" for label in range(SEEN + UNSEEN)]
    files = [f"{classes[label]}/Bird_{row:04}.jpg" for row, label in enumerate(_LABELS)]
    _save(root / "CUB_200_2011/images", files, pictures)
    names = (f"{n + 1} has_part_{n // 2}::{('dark', 'pale')[n % 2]}" for n in range(ATTRIBUTES["cub"]))
    _write_lines(root / "attributes.txt", names)
    return classes, [f"/cluster/CUB_200_2011/CUB_200_2011/images/{file}" for file in files]


def _write_sun(root: Path, pictures: list[np.ndarray]) -> tuple[list[str], list[str]]:
    places = [f"place{label}" + "/indoor" * (label % 2) for label in range(SEEN + UNSEEN)]
    files = [f"p/{places[label]}/sun_{row:04}.jpg" for row, label in enumerate(_LABELS)]
    _save(root / "images", files, pictures)
    (root / "SUNAttributeDB").mkdir(exist_ok=True)
    names = [f"doing/ thing {n}" for n in range(ATTRIBUTES["sun"])]
    savemat(root / "SUNAttributeDB/attributes.mat", {"attributes": _cells(names)})
    return [place.replace("/", "_") for place in places], [f"/cluster/SUN/images/{file}" for file in files]


def _write_awa2(root: Path, pictures: list[np.ndarray]) -> tuple[list[str], list[str]]:
    classes = [f"wild+animal{label}" for label in range(SEEN + UNSEEN)]
    files = [f"{classes[label]}/animal_{10001 + row}.jpg" for row, label in enumerate(_LABELS)]
    folder = root / "Animals_with_Attributes2"
    _save(folder / "JPEGImages", files, pictures)
    _write_lines(folder / "predicates.txt", (f"{n + 1:6}\ttrait{n}" for n in range(ATTRIBUTES["awa2"])))
    return classes, [f"/cluster/Animals_with_Attributes2//JPEGImages/{file}" for file in files]


def _write_apy(root: Path, pictures: list[np.ndarray]) -> tuple[list[str], list[str]]:
    """Each photograph holds two objects side by side; some pair a training object with a test one."""
    classes = [f"object{label}" for label in range(SEEN + UNSEEN)]
    parts = np.split(np.arange(len(_LABELS)), 3)
    files = []
    for part, rows in zip(("apascal_train", "apascal_test", "ayahoo_test"), parts, strict=True):
        folder = "ayahoo_test_images" if "yahoo" in part else "VOCdevkit/VOC2008/JPEGImages"
        lines = []
        for row in rows:
            file, left = f"2008_{row // 2:06}.jpg", row % 2 * _WIDTH
            lines.append(f"{file} {classes[_LABELS[row]]} {left + 1} 1 {left + _WIDTH} {_HEIGHT} 0 1 0")
            files.append(f"/cluster/{folder}/{file}")
            if left:
                _save(root / folder, [file], [np.hstack(pictures[row - 1 : row + 1])])
        _write_lines(root / "attribute_data" / f"{part}.txt", lines)
    _write_lines(root / "attribute_data/attribute_names.txt", (f"{n}D Part" for n in range(ATTRIBUTES["apy"])))
    return classes, files


def _write_xlsa17(folder: Path, classes: list[str], files: list[str], attributes: np.ndarray) -> None:
    for fold in range(3):
        _write_lines(folder / f"valclasses{fold + 1}.txt", classes[fold:SEEN:3])
    labels = (_LABELS[:, None] + 1).astype(np.uint8)
    savemat(folder / "res101.mat", {"image_files": _cells(files), "labels": labels})
    splits = {"trainval": ~_IS_TEST, "test_seen": _IS_TEST & (_LABELS < SEEN), "test_unseen": _LABELS >= SEEN}
    savemat(
        folder / "att_splits.mat",
        {
            "allclasses_names": _cells(classes),
            "original_att": attributes,
            "att": attributes / np.linalg.norm(attributes, axis=0),
            **{f"{key}_loc": (np.argwhere(rows) + 1).astype(np.uint8) for key, rows in splits.items()},
        },
    )


def _write_imagenet(folder: Path, attributes: np.ndarray, pictures: list[np.ndarray]) -> None:
    ids = [f"n{label + 1:08}" for label in range(SEEN + UNSEEN)]
    _write_lines(folder / "1k.txt", ids[:SEEN])
    _write_lines(folder / "2-hops.txt", ids[SEEN:])
    vectors = (" ".join([wnid, *map(str, row - 0.3)]) for wnid, row in zip(ids, attributes, strict=True))
    _write_lines(folder / "class_vectors.txt", vectors)
    files = (
        f"{'val' if _IS_TEST[row] and label < SEEN else 'images'}/{ids[label]}/{ids[label]}_{row}.JPEG"
        for row, label in enumerate(_LABELS)
    )
    _save(folder, files, pictures)
