"""A photograph that was saved again is never in both train and test."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.support import TINY, record, zsl
from zsltool import Workspace
from zsltool.data.sources import open_dataset
from zsltool.protocol.splits import calibration_split
from zsltool.workflow.inputs import choose_source, with_keys

NAMES = [f"kind {number}" for number in range(6)]


@pytest.fixture
def pairs(empty):
    """Six classes of ten pictures, each with a smaller and worse copy."""
    random = np.random.default_rng(0)
    for name in NAMES:
        Path("own/images", name).mkdir(parents=True)
        for number in range(10):
            picture = Image.fromarray(random.integers(0, 256, (5, 6, 3), np.uint8)).resize((120, 100))
            picture.save(f"own/images/{name}/{number}.png")
            picture.resize((72, 60)).save(f"own/images/{name}/{number}-copy.jpg", quality=60)
    Path("own/classes.csv").write_text("class,a,b\n" + "".join(f"{n},{i + 1},{i % 3}\n" for i, n in enumerate(NAMES)))


def pictures(data, images):
    return {(data.labels[i], data.images[i].path.name[0]) for i in images}


def test_our_split_and_its_folds_keep_copies_on_one_side(pairs):
    data = with_keys(open_dataset(choose_source("own", Workspace())), Workspace())
    assert len(data.test) and len(data.train) + len(data.test) == 120 and not data.notes
    assert not pictures(data, data.train) & pictures(data, data.test)
    split = calibration_split(data, data.validation_folds[0])
    assert not pictures(data, split.train) & pictures(data, split.held_out)
    assert zsl("check", "--dataset", "own", "--json").json["train_images"] == len(data.train)


def test_copies_are_left_out_of_a_users_test(pairs):
    rows = [f"images/{name}/{n}.png,{name},{'test' if n == 9 else 'train'}" for name in NAMES for n in range(10)]
    rows += [f"images/{name}/0-copy.jpg,{name},test" for name in NAMES]
    Path("own/images/same.png").write_bytes(Path("own/images/kind 1/1.png").read_bytes())
    Path("own/images.csv").write_text("\n".join(["path,class,split", *rows, "images/same.png,kind 2,test"]))
    assert "Left out of the test" in zsl("extract", "--dataset", "own", *TINY).err
    zsl("train-head", "--method", "prototype", "--name", "it")
    assert len(np.load("runs/it/test-outcomes.npz")["labels"]) == 6
    notes = " ".join(record("it")["notes"])
    assert "and 4 more" in notes and "under two classes" in notes and "same.png (kind 2)" in notes
