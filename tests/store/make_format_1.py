"""Writes format-1.tar.xz: a tiny cache, runs and an ablation, with the answers that they gave.

Run it with the zsltool of commit 9b61c5c on the path, in an empty folder.
"""

import json
import tarfile
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

import zsltool
from zsltool.data.shapes import draw_shapes

PLAIN = {"precision": "float32", "folds": 1}
SMALL = PLAIN | {"epochs": 2, "width": 8}
PAPER = SMALL | {"preset": "paper", "steps_per_epoch": 2, "batch_size": 6, "calibration": False}
RUNS = {
    "default": SMALL | {"vectors": "last"},
    "head-alone": SMALL | {"prototype_share": 0, "whiten": False, "enlarge": True, "lambda_cls": 1},
    "dppn": SMALL | {"method": "dppn"},
    "paper-psvma": PAPER | {"mix_hidden": 8, "word_vectors": "words.txt"},
    "paper-dppn": PAPER | {"method": "dppn", "values_per_attribute": 2},
    "baseline": PLAIN | {"method": "baseline", "epochs": 2},
    "apn": PLAIN | {"method": "apn", "epochs": 2},
    "eszsl": PLAIN | {"method": "eszsl"},
    "prototype": PLAIN | {"method": "prototype", "vectors": "class", "blocks": "4,6"},
}

draw_shapes(Path("shapes"), images_per_class=3, size=32)
Path("words.txt").write_text("red 1 0 0\ngreen 0 1 0\nblue 0 0 1\nshape 1 1 0\ntexture 0 1 1\nstar 1 0 1\n")
Path("more.csv").write_text("class,shape,colour,texture\nany star,star,?,?\n")
torch.manual_seed(0)
# Weights of few distinct values compress well.
state = {name: (25 * value).round() / 25 for name, value in timm.create_model("test_vit").state_dict().items()}
save_file(state, "weights.safetensors")
zsltool.extract("shapes", backbone="test_vit", weights="weights.safetensors", image_size=32, precision="float32")
for name, options in RUNS.items():
    zsltool.train_head(name=name, **options)
zsltool.finetune("default", name="tuned", unfreeze=1, keep_better=False, backbone_lr=1e-3)
zsltool.ablate(grid={"scale": [5, 20]}, method="baseline", name="scales", epochs=1, **PLAIN)

photographs = [str(path) for path in sorted(Path("shapes/images").glob("*/001.jpg"))[::5]]
answers = {
    name: {
        "eval": zsltool.evaluate(name, sweep_gamma=True),
        "predict": zsltool.load(name).predict(photographs, top=28, add_classes="more.csv"),
    }
    for name in (*RUNS, "tuned")
}
Path("answers.json").write_text(json.dumps(answers))
with tarfile.open("format-1.tar.xz", "w:xz") as archive:
    for path in ("cache", "runs", "shapes", "more.csv", "answers.json"):
        archive.add(path)
