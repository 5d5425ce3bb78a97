"""Time and peak memory of every command as the data grows: python benchmarks/scale.py EMPTY_FOLDER [SHAPE…]

The images are generated and the backbone is tiny, so that what grows is zsltool's own work. Each command is
forked from this process after its imports, whose few seconds are therefore not counted. Linux only.
"""

import os
import sys
import time
import zipfile
from pathlib import Path

import numpy as np
import torch._dynamo  # noqa: F401
from PIL import Image

import zsltool.stages.demo
import zsltool.stages.report  # noqa: F401
from zsltool.cli import main
from zsltool.heads.registry import METHODS

# Seen classes, unseen classes, attributes, images a class.
SHAPES = {
    "small": (40, 10, 85, 40),
    "ten-times": (40, 10, 85, 400),
    "sun": (645, 72, 102, 20),
    "awa2": (40, 10, 85, 746),
}
QUICK = "--epochs 1 --set folds=1"


def measure(shape, command):
    started = time.monotonic()
    if not (child := os.fork()):
        for stream in (1, 2):
            os.dup2(os.open("log.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND), stream)
        sys.argv = ["zsltool", *command.split()]
        main()
    _, status, usage = os.wait4(child, 0)
    figures = f"{time.monotonic() - started:.1f} s, {usage.ru_maxrss / 1000:.0f} MB"
    shown = " ".join(word for word in command.split() if "," not in word and "own/" not in word)
    print(f"{shape}: {shown}: {'FAILED, see log.txt' if status else figures}", flush=True)


def write_data(seen, unseen, attributes, each):
    random = np.random.default_rng(0)
    table = random.random((seen + unseen, attributes)).round(2)
    Path("own/images").mkdir(parents=True)
    rows = [
        ["class", *(f"a{n}" for n in range(attributes))],
        *([f"c{c}", *map(str, row)] for c, row in enumerate(table)),
    ]
    Path("own/classes.csv").write_text("\n".join(map(",".join, rows)))
    for c, row in enumerate(table):
        Path(f"own/images/c{c}").mkdir()
        for n in range(each):
            pixels = np.resize(row, (8, 8, 3)) * 160 + random.uniform(0, 95, (8, 8, 3))
            Image.fromarray(pixels.astype(np.uint8)).resize((32, 32)).save(f"own/images/c{c}/{n}.jpg")
    return ",".join(f"c{c}" for c in range(seen, seen + unseen))


def every_command(shape):
    unseen = write_data(*SHAPES[shape])
    photos = " ".join(f"own/images/{name}" for name in unseen.split(",")[::2])
    measure(shape, f"check --dataset own --unseen {unseen}")
    measure(shape, f"extract --dataset own --unseen {unseen} --backbone test_vit --weights random --image-size 32")
    measure(shape, f"train-head --name default {QUICK}")
    for command in (
        "eval --sweep-gamma",
        "eval --dataset own",
        f"predict {photos} --csv --cache-dir empty",
        f"predict {photos} --sort-into sorted --cache-dir also-empty",
        "update --examples sorted",
        "update --transductive",
        "explain own/images/c0/0.jpg",
        "report",
        "finetune --set keep_better=false",
        "export --format onnx --out exported",
    ):
        measure(shape, f"{command} --run default")
    for method, head in METHODS.items():
        measure(shape, f"train-head --method {method} {'' if head.is_closed_form() else QUICK}")
    for command in (
        f"ablate --method baseline --grid scale=5,20 {QUICK}",
        "export --format xlsa17 --out vectors",
        "extract --dataset vectors",
        "runs",
        "cache",
    ):
        measure(shape, command)


def million_images(images=1_000_000, classes=2549, rows=1000):
    random = np.random.default_rng(0)
    labels = random.integers(0, classes, images)
    np.savez("scores.npz", labels=labels, seen=np.arange(classes) < 1000)
    noise = random.normal(size=(rows, classes)).astype(np.float32)
    with zipfile.ZipFile("scores.npz", "a") as archive, archive.open("scores.npy", "w", force_zip64=True) as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (images, classes)})
        for part in labels.reshape(-1, rows):
            scores = noise.copy()
            scores[np.arange(rows), part] += random.uniform(0, 6, rows)
            file.write(scores.data)
    measure("million", "eval --scores scores.npz --sweep-gamma")
    Path("scores.npz").unlink()


if __name__ == "__main__":
    root = Path(sys.argv[1]).resolve()
    for shape in sys.argv[2:] or [*SHAPES, "million"]:
        (root / shape).mkdir(parents=True)
        os.chdir(root / shape)
        million_images() if shape == "million" else every_command(shape)
