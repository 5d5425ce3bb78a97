"""export: a model or features, for other programs."""

from pathlib import Path

import numpy as np
from scipy.io import savemat

from zsltool.config.workspace import Location, Workspace
from zsltool.data.record import Dataset
from zsltool.data.sources import open_dataset
from zsltool.data.xlsa17 import ATTRIBUTES_FILE, FEATURES_FILE, SPLITS_FILE
from zsltool.errors import UsageError, ZslError
from zsltool.features.arrays import array_names
from zsltool.stages.onnx_export import write_onnx
from zsltool.stages.predict import load
from zsltool.store.cache import Extraction
from zsltool.store.outputs import Outputs
from zsltool.workflow.inputs import choose_extraction, complete_rows, with_keys

FORMATS = ("onnx", "xlsa17")
_LARGEST_MATRIX = 2**31
"""In bytes: the limit of MATLAB's format."""


def export(
    out: Location,
    *,
    format: str,
    run: Location = None,
    add_classes: Location = None,
    dataset: Location = None,
    backbone: str | None = None,
    overwrite: bool = False,
    trust_code: bool = False,
    workspace: Workspace | None = None,
) -> list[Path]:
    """Write a run as ONNX, or features in xlsa17's layout, into the folder `out`. Returns the files."""
    workspace, outputs = workspace or Workspace(), Outputs("export", overwrite)
    if format not in FORMATS:
        raise UsageError(f"--format is {' or '.join(FORMATS)}, not '{format}'.")
    if not out or Path(out).is_file():
        raise UsageError(f"--out {out} must be a folder.")
    if (dataset or backbone) if format == "onnx" else (run or add_classes):
        raise UsageError("--run and --add-classes are for --format onnx; --dataset and --backbone are for xlsa17.")
    if format == "onnx":
        classifier = load(run, add_classes=add_classes, device="cpu", trust_code=trust_code, workspace=workspace)
        return write_onnx(classifier, Path(out), outputs)
    extraction = choose_extraction(dataset, backbone, workspace)
    data = with_keys(open_dataset(extraction.source), workspace)
    return _write_xlsa17(data, _vectors(data, extraction), Path(out), outputs)


def _vectors(data: Dataset, extraction: Extraction) -> np.ndarray:
    """Each block's class token (or mean, if it has none), side by side."""
    recipe = extraction.entry.recipe
    if 4 * len(data.labels) * sum(tap.width for tap in recipe.taps) >= _LARGEST_MATRIX:
        raise ZslError("These features are over the 2 GB that a .mat file holds. Extract fewer --blocks.")
    arrays = complete_rows(extraction, data.keys).read(np.arange(len(data.labels)), array_names(recipe, tokens=False))
    blocks = [pooled[:, 0].astype(np.float32) for pooled in arrays.values()]
    # Blocks differ greatly in size. One factor each gives them the last one's spread over the training images.
    spreads = [np.sqrt(block[data.train].var(0).sum()).clip(1e-12) for block in blocks]
    return np.hstack([block * (spreads[-1] / spread) for block, spread in zip(blocks, spreads, strict=True)])


def _cells(texts: list[str]) -> np.ndarray:
    return np.array(texts, object)[:, None]


def _write_xlsa17(data: Dataset, vectors: np.ndarray, folder: Path, outputs: Outputs) -> list[Path]:
    table, labels, names = data.classes, data.labels, np.array(data.classes.names)
    is_seen, attributes = table.seen[labels[data.test]], table.attributes.astype(np.float64)
    in_validation = np.isin(labels[data.train], data.validation_folds[0] if data.validation_folds else ())
    places = {
        "trainval_loc": data.train,
        "train_loc": data.train[~in_validation],
        "val_loc": data.train[in_validation],
        "test_seen_loc": data.test[is_seen],
        "test_unseen_loc": data.test[~is_seen],
    }
    files = ["/".join(image.path.parts[-2:]) for image in data.images] or [f"row {n}" for n in range(len(labels))]
    matrices = {
        FEATURES_FILE: {"features": vectors.T, "labels": labels[:, None] + 1, "image_files": _cells(files)},
        SPLITS_FILE: {
            "allclasses_names": _cells(list(table.names)),
            "original_att": attributes.T,
            "att": (attributes / np.linalg.norm(attributes, axis=1, keepdims=True).clip(1e-12)).T,
            **{name: images[:, None] + 1 for name, images in places.items()},
        },
    }
    lists = {"allclasses.txt": names, "trainvalclasses.txt": names[table.seen], "testclasses.txt": names[~table.seen]}
    lists[ATTRIBUTES_FILE] = np.array([f"{n} {name}" for n, name in enumerate(table.attribute_names, 1)])
    lists |= {f"valclasses{n}.txt": names[fold] for n, fold in enumerate(data.validation_folds, 1)}

    paths = [folder / name for name in (*matrices, *lists)]
    outputs.check(*paths)
    for path in paths:
        with outputs.writing(path) as partial:
            if path.name in matrices:
                savemat(partial, matrices[path.name])
            else:
                partial.write_text("".join(f"{line}\n" for line in lists[path.name]), encoding="utf-8")
    return paths
