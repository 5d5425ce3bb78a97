"""demo: drawn shapes through every stage."""

from pathlib import Path
from typing import Any

from zsltool.config.presets import FOLDER_BACKBONE
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.shapes import draw_shapes
from zsltool.data.tables import find_table
from zsltool.errors import ZslError
from zsltool.stages.evaluate import evaluate
from zsltool.stages.extract import extract
from zsltool.stages.finetune import finetune
from zsltool.stages.predict import Classifier, load
from zsltool.stages.train import train_head
from zsltool.stages.update import update
from zsltool.store.files import locked
from zsltool.workflow.sorting import SURE_ENOUGH, Sorter

BACKBONE, IMAGE_SIZE, FOLDER = FOLDER_BACKBONE, 168, "demo-shapes"
NEW, SORTED = Path("new/images"), "sorted"
_MARK = ".zsltool-demo"


def demo(
    *, backbone: str = BACKBONE, weights: Location = None, device: str = "auto", workspace: Workspace | None = None
) -> dict[str, Any]:
    """Draw a data set under the data root, run the four stages, then sort new pictures and learn from them.

    Returns `eval --sweep-gamma`'s figures for the fine-tuned run, with those of the updated one as `updated`.
    """
    workspace = workspace or Workspace()
    folder = workspace.data_root / FOLDER
    say(f"[1/7] Drawing coloured, textured shapes in {folder}. Six of the 27 combinations are never trained on.")
    _draw(folder)
    size = IMAGE_SIZE if backbone == BACKBONE else 224
    say(f"[2/7] zsltool extract --dataset {folder} --backbone {backbone} --image-size {size}")
    extract(folder.resolve(), backbone=backbone, weights=weights, image_size=size, device=device, workspace=workspace)
    say("[3/7] zsltool train-head")
    head = train_head(folder.resolve(), device=device, workspace=workspace)
    say("[4/7] zsltool finetune")
    tuned = finetune(head.name, device=device, workspace=workspace)
    say("[5/7] zsltool eval --sweep-gamma")
    result = evaluate(tuned.name, sweep_gamma=True, workspace=workspace)

    say(f"[6/7] zsltool predict {folder / NEW} --sort-into {folder / SORTED}")
    _sort_and_mend(load(tuned.name, device=device, workspace=workspace), folder)
    say(f"[7/7] zsltool update --examples {folder / SORTED}")
    updated = update(tuned.name, examples=folder / SORTED, device=device, workspace=workspace)
    return result | {"updated": evaluate(updated.name, workspace=workspace)}


def _draw(folder: Path) -> None:
    if folder.is_dir() and any(folder.glob("[!.]*")) and not (folder / _MARK).exists():
        raise ZslError(f"{folder} exists and is not the demo's. Move it, or give another --data-root.")
    with locked(folder):
        (folder / _MARK).touch()
        if not (find_table(folder, "images") and (folder / NEW).is_dir() and (folder / _MARK).read_bytes()):
            draw_shapes(folder, hard=True)
            draw_shapes(folder / NEW.parent, images_per_class=3, seed=1, hard=True)
            (folder / _MARK).write_bytes(b"drawn")


def _sort_and_mend(classifier: Classifier, folder: Path) -> None:
    """Sort the new pictures, then move the wrong ones as a person would. The demo knows what it drew."""
    sorter, moved = Sorter(folder / SORTED, classifier.classes.names, [folder / NEW]), 0
    for item in classifier.stream(folder / NEW, top=1, min_probability=SURE_ENOUGH):
        original = Path(item["image"])
        copy, right = sorter.add(item), folder / SORTED / original.parent.name
        if copy and copy.parent != right:
            right.mkdir(exist_ok=True)
            copy.replace(right / f"moved-{original.name}")
            moved += 1
    say(f"{sorter.summary()} As you would, the demo then moved {moved} of them to the right class's folder.")
