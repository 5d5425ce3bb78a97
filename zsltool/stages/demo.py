"""demo: drawn shapes through every stage."""

from typing import Any

from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.shapes import draw_shapes
from zsltool.data.tables import find_table
from zsltool.errors import ZslError
from zsltool.stages.evaluate import evaluate
from zsltool.stages.extract import extract
from zsltool.stages.finetune import finetune
from zsltool.stages.train import train_head
from zsltool.store.files import locked

BACKBONE, IMAGE_SIZE, FOLDER = "vit_small_patch14_dinov2.lvd142m", 168, "demo-shapes"
_MARK = ".zsltool-demo"


def demo(
    *, backbone: str = BACKBONE, weights: Location = None, device: str = "auto", workspace: Workspace | None = None
) -> dict[str, Any]:
    """Draw a data set under the data root and run the four stages. Returns `eval --sweep-gamma`'s figures."""
    workspace = workspace or Workspace()
    folder = workspace.data_root / FOLDER
    say(f"[1/5] Drawing coloured, textured shapes in {folder}. Six of the 27 combinations are never trained on.")
    if folder.is_dir() and any(folder.glob("[!.]*")) and not (folder / _MARK).exists():
        raise ZslError(f"{folder} exists and is not the demo's. Move it, or give another --data-root.")
    with locked(folder):
        (folder / _MARK).touch()
        if not (find_table(folder, "images") and (folder / _MARK).read_bytes()):
            draw_shapes(folder)
            (folder / _MARK).write_bytes(b"drawn")
    size = IMAGE_SIZE if backbone == BACKBONE else 224
    say(f"[2/5] zsltool extract --dataset {folder} --backbone {backbone} --image-size {size}")
    extract(folder.resolve(), backbone=backbone, weights=weights, image_size=size, device=device, workspace=workspace)
    say("[3/5] zsltool train-head")
    head = train_head(folder.resolve(), device=device, workspace=workspace)
    say("[4/5] zsltool finetune")
    tuned = finetune(head.name, device=device, workspace=workspace)
    say("[5/5] zsltool eval --sweep-gamma")
    return evaluate(tuned.name, sweep_gamma=True, workspace=workspace)
