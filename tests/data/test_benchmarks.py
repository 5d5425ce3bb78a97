import csv
import shutil
from dataclasses import astuple

import numpy as np
import pytest
from scipy.io import loadmat

from tests.layouts import ATTRIBUTES, write_benchmark
from zsltool.data.classes import add_classes
from zsltool.data.images import open_image
from zsltool.data.problems import Problems
from zsltool.data.sources import BENCHMARKS, check_dataset, make_source, open_dataset
from zsltool.data.xlsa17 import read_xlsa17
from zsltool.errors import ZslError

# The counts, the groups, the validation classes and the first attribute.
OFFICIAL = {
    "cub": ((150, 50, 312, 7057, 1764, 2967), 28, 50, "has_bill_shape::curved_(up_or_down)"),
    "sun": ((645, 72, 102, 10320, 2580, 1440), 4, 65, "sailing/ boating"),
    "awa2": ((40, 10, 85, 23527, 5882, 7913), 9, 13, "black"),
    "apy": ((20, 12, 64, 5932, 1483, 7924), 3, 5, "2D Boxy"),
}


def generated(root, name):
    write_benchmark(root, name)
    return make_source(name.upper(), root)


def write_csv(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


@pytest.mark.parametrize("name", BENCHMARKS)
def test_each_layout_is_read_and_reported_as_unofficial(tmp_path, name):
    found = check_dataset(source := generated(tmp_path, name))
    assert astuple(found)[:7] == (9, 3, ATTRIBUTES[name], 45, 9, 18, [])
    dataset = open_dataset(source)
    (note,) = dataset.notes
    assert not dataset.official and "Not the official split" in note
    assert len(dataset.validation_folds) == 3
    colours = np.array([np.array(open_image(image), float).mean((0, 1)) for image in dataset.images])
    expected = dataset.classes.attributes[dataset.labels, :12].reshape(-1, 4, 3).mean(1)
    assert np.corrcoef(colours.ravel(), expected.ravel())[0, 1] > 0.99


@pytest.mark.parametrize("name", BENCHMARKS)
def test_an_empty_data_root_says_what_to_do(tmp_path, name):
    (problem,) = check_dataset(make_source(name, tmp_path)).problems
    assert ("2-hops.txt" if name == "imagenet" else f"zsltool download --dataset {name}") in problem


@pytest.mark.parametrize("name", ["cub", "sun"])
@pytest.mark.parametrize("scale", [1, 100])
def test_classes_are_added_to_a_benchmark_on_either_scale(tmp_path, name, scale):
    classes = open_dataset(generated(tmp_path, name)).classes
    values = np.linspace(0, 0.9, ATTRIBUTES[name])
    rows = [["class", *classes.attribute_names], ["new", *values * scale]]
    added = add_classes(classes, write_csv(tmp_path / "new.csv", rows)).attributes[-1]
    # Heads see only a row's direction.
    np.testing.assert_allclose(added / added.max(), values / values.max(), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "lost", "message"),
    [
        ("sun", "images", "not SUN397.*download --dataset sun"),
        ("cub", "CUB_200_2011/images/006.Bird_1", "6 of 72 images are missing"),
        ("apy", "attribute_data", "apascal_train.txt"),
        ("imagenet", "imagenet/images/n00000002", "seen classes n00000002"),
        ("imagenet", "imagenet/class_vectors.txt", "--class-vectors"),
    ],
)
def test_a_missing_part_is_one_problem_and_the_counts_remain(tmp_path, name, lost, message):
    source = generated(tmp_path, name)
    (tmp_path / lost).rename(tmp_path / "aside")
    found = check_dataset(source)
    assert (len(found.problems), found.test_unseen_images) == (1, 18)
    with pytest.raises(ZslError, match=message):
        open_dataset(source)


def test_a_damaged_matrix_file_is_named(tmp_path):
    source = generated(tmp_path, "cub")
    path = tmp_path / "xlsa17/data/CUB/att_splits.mat"
    path.write_bytes(path.read_bytes()[:500])
    assert "att_splits.mat: cannot be read" in check_dataset(source).problems[0]


def test_attribute_names_may_be_moved_or_absent(tmp_path):
    source = generated(tmp_path, "cub")
    (tmp_path / "CUB_200_2011/attributes").mkdir()
    moved = (tmp_path / "attributes.txt").rename(tmp_path / "CUB_200_2011/attributes/attributes.txt")
    assert open_dataset(source).classes.attribute_names[0] == "has_part_0::dark"
    moved.unlink()
    dataset = open_dataset(source)
    assert dataset.classes.attribute_names[0] == "attribute_1" and "numbered" in dataset.notes[1]


def test_a_duplicate_in_a_benchmark_is_only_a_note(tmp_path):
    dataset = open_dataset(generated(tmp_path, "awa2"))
    shutil.copy(dataset.images[dataset.train[0]].path, dataset.images[dataset.test[-1]].path)
    found = check_dataset(dataset.source)
    assert found.problems == [] and "copies of training images" in found.notes[-1]


def test_imagenet_takes_a_matrix_and_does_without_val(tmp_path):
    expected = open_dataset(generated(tmp_path, "imagenet")).classes.attributes
    np.save(tmp_path / "vectors.npy", expected)
    shutil.rmtree(tmp_path / "imagenet/val")
    dataset = open_dataset(make_source("imagenet", tmp_path, class_vectors=tmp_path / "vectors.npy"))
    np.testing.assert_allclose(dataset.classes.attributes, expected)
    assert (len(dataset.train), len(dataset.test)) == (36, 27) and "seeded fifth" in dataset.notes[-1]


@pytest.mark.parametrize("release", [*OFFICIAL, "APY_2019", "AWA2_2018", "AWA2_2019", "CUB_2019", "SUN_2019"])
def test_the_real_files_give_the_official_split(shared, tmp_path, release):
    name = release.partition("_")[0].lower()
    root, splits = tmp_path / "data", f"xlsa17/data/{name.upper()}/att_splits.mat"
    real = shared / "data/metadata"
    for path in filter(lambda path: path.is_file(), real.rglob("*")):
        (link := root / path.relative_to(real)).parent.mkdir(parents=True, exist_ok=True)
        other = release != name and link == root / splits
        link.symlink_to(shared / f"data/other_releases/{release}_att_splits.mat" if other else path)
    sizes, groups, validation, attribute = OFFICIAL[name]
    found = check_dataset(source := make_source(name, root))
    assert astuple(found)[:6] == sizes and all(note.startswith("Nearly identical") for note in found.notes)
    assert ["The images are missing" in problem for problem in found.problems] == [True]
    dataset = read_xlsa17(source, Problems())
    classes = dataset.classes
    assert (dataset.official, classes.groups, classes.attribute_names[0]) == (True, groups, attribute)
    assert [len(fold) for fold in dataset.validation_folds] == [validation] * 3
    unit = classes.attributes / np.linalg.norm(classes.attributes, axis=1, keepdims=True)
    np.testing.assert_allclose(unit, loadmat(root / splits)["att"].T, atol=1e-6)
    assert name != "apy" or all(box[0] < box[2] and box[1] < box[3] for _, box in dataset.images)


@pytest.mark.parametrize("scale", [1, 100])
def test_cub100_as_a_folder_is_the_same_data(shared, tmp_path, scale):
    official = open_dataset(make_source("cub", shared / "data/cub100"))
    classes, training = official.classes, set(official.train.tolist())
    (tmp_path / "images").symlink_to(shared / "data/cub100/CUB_200_2011/images")
    rows = ([name, *row] for name, row in zip(classes.names, (classes.attributes * scale).tolist(), strict=True))
    write_csv(tmp_path / "classes.csv", [["class", *classes.attribute_names], *rows])
    paths = ["/".join(image.path.parts[-3:]) for image in official.images]
    rows = (
        [path, classes.names[official.labels[index]], "train" if index in training else "test"]
        for index, path in enumerate(paths)
    )
    write_csv(tmp_path / "images.csv", [["path", "class", "split"], *rows])
    own = open_dataset(make_source(str(tmp_path), tmp_path))
    assert list(own.images) == [(tmp_path / path, None) for path in paths]
    for field in ("labels", "train", "test"):
        np.testing.assert_array_equal(getattr(own, field), getattr(official, field))
    assert (own.classes.groups, own.classes.seen.tolist()) == (28, classes.seen.tolist())
    np.testing.assert_allclose(own.classes.attributes, classes.attributes, atol=1e-6)
