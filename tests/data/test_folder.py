import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from zsltool.data.shapes import draw_shapes
from zsltool.data.sources import check_dataset, make_source, open_dataset
from zsltool.errors import UsageError, ZslError

CLASSES = ["wren", "Blue Jay", "mésange", "robin", "crow", "owl", "dodo"]
LISTING = "path,class,split,x,y,width,height\n" + "".join(
    f"images/{name}/{number}.png,{name},{split},{box}\n"
    for name in ("wren", "mésange")
    for number, split, box in [(0, "train", ",,,"), (1, "train", "0,0,4,8"), (1, "test", "4,0,4,8")]
)


@pytest.fixture
def root(tmp_path):
    """Ten images of each class but the dodo."""
    root, random = tmp_path / "birds", np.random.default_rng(0)
    for name in CLASSES[:-1]:
        (root / "images" / name).mkdir(parents=True)
        for number in range(10):
            Image.fromarray(random.integers(0, 255, (8, 8, 3), np.uint8)).save(root / f"images/{name}/{number}.png")
    rows = "".join(f"{name},yes,{100 + number}\n" for number, name in enumerate(CLASSES))
    (root / "classes.csv").write_text("class,crest,length\n" + rows, encoding="utf-8")
    return root


def opened(root, *unseen):
    return open_dataset(make_source(str(root), Path("data"), unseen))


def checked(root, *unseen):
    return check_dataset(make_source(str(root), Path("data"), unseen))


def listed(root, text):
    (root / "images.csv").write_text(text, encoding="utf-8")
    return root


def held_out(dataset):
    return {(int(dataset.labels[index]), dataset.images[index].path.name) for index in dataset.test}


def test_a_fifth_is_kept_and_whole_classes_can_be(root):
    dataset = opened(root, "blue_jay")
    assert dataset.classes.seen.tolist() == [True, False, True, True, True, True, False]
    assert np.bincount(dataset.labels[dataset.test]).tolist() == [2, 10, 2, 2, 2, 2]
    assert sorted([*dataset.train, *dataset.test]) == list(range(60))
    folds = np.array(dataset.validation_folds)
    assert folds.shape == (2, 2) and len(set(folds.flat)) == 4 and dataset.classes.seen[folds].all()


def test_no_unseen_images_and_few_classes_are_notes(root):
    assert "No unseen class has test images" in checked(root).notes[0]
    found = checked(root, "owl", "crow")
    assert (found.problems, found.seen_classes, found.unseen_classes) == ([], 4, 3)
    assert "γ cannot be calibrated" in found.notes[0]


def test_the_split_survives_a_move_and_an_added_image(root, tmp_path):
    before = opened(root)
    moved = root.rename(tmp_path / "elsewhere")
    (moved / "images/Blue Jay").rename(moved / "images/blue_jay")
    (moved / "images/mésange").rename(moved / unicodedata.normalize("NFD", "images/Mésange"))
    after = opened(moved)
    assert held_out(after) == held_out(before)
    np.testing.assert_array_equal(after.validation_folds, before.validation_folds)
    Image.new("RGB", (8, 8)).save(moved / "images/wren/00.png")
    assert len(held_out(before) - held_out(opened(moved))) <= 1


def test_copies_stay_on_one_side_of_an_automatic_split(root):
    for path in list((root / "images/wren").iterdir()):
        shutil.copy(path, path.with_stem(f"{path.stem} copy"))
    assert checked(root).problems == []


def test_a_copy_in_an_unseen_class_is_left_out_of_the_test(root):
    dataset = opened(root, "owl")
    shutil.copy(original := dataset.images[dataset.train[7]].path, root / "images/owl/copy.png")
    found = checked(root, "owl")
    assert (found.problems, found.test_unseen_images) == ([], 10)
    for start in ("Left out of the test", "The same photograph is filed under two classes"):
        assert any(
            note.startswith(start) and f"{original.parent.name}/{original.name}" in note and "copy.png (owl)" in note
            for note in found.notes
        )


def test_junk_is_passed_over_and_other_files_are_mentioned(root):
    for name in (".DS_Store", "wren/._0.png", "wren/Thumbs.db", "wren/raw.cr2"):
        (root / "images" / name).touch()
    (root / "images/__MACOSX").mkdir()
    dataset = opened(root)
    assert len(dataset.images) == 60
    assert dataset.notes == ("Passed over files that are not of an image type that zsltool reads: wren/raw.cr2.",)


def test_every_problem_is_reported_at_once(root):
    (root / "images/robin").rename(root / "images/robbin")
    (root / "images/wren/0.png").rename(root / "images/loose.png")
    (root / "images/owl/1.png").write_text("hoot")
    (root / "images/owl/gone.png").symlink_to(root / "nowhere")
    with (root / "classes.csv").open("a") as table:
        table.write("emu,1,tall\n")
    problems = checked(root, "moa").problems
    causes = ["loose.png", "line 9: 'tall'", "nearest is 'robin'", "--unseen: 'moa'", "1.png", "gone.png"]
    assert [cause in problem for cause, problem in zip(causes, problems, strict=True)] == [True] * 6
    with pytest.raises(ZslError, match="4 problems"):
        opened(root, "moa")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (shutil.rmtree, "is not a folder.*cub, sun"),
        (lambda root: (root / "classes.csv").unlink(), "has no classes.csv"),
        (lambda root: (root / "Classes.xlsx").touch(), "has both"),
        (lambda root: (root / "classes.csv").rename(root / "classes.xlsx"), "cannot be read"),
        (lambda root: shutil.rmtree(root / "images"), "images is missing"),
        (lambda root: listed(root, "path,class,split\n"), "at least two classes"),
    ],
)
def test_a_missing_part(root, damage, message):
    damage(root)
    assert len(checked(root).problems) == 1
    with pytest.raises(ZslError, match=message):
        opened(root)


@pytest.mark.parametrize(
    "text",
    [
        LISTING,
        LISTING.upper(),
        LISTING.replace("/", "\\").replace(",", ";").replace(";4;", ";4,0;"),
        unicodedata.normalize("NFD", LISTING.replace("images/", "./images/")),
    ],
    ids=["clean", "upper case", "Windows", "macOS"],
)
def test_a_listing_gives_images_boxes_and_split(root, text):
    dataset = opened(listed(root, text))
    assert [image.box for image in dataset.images] == [None, (0, 0, 4, 8), (4, 0, 8, 8)] * 2
    assert dataset.images[3].path.samefile(root / "images/mésange/0.png")
    assert (dataset.labels.tolist(), dataset.test.tolist()) == ([0, 0, 0, 2, 2, 2], [2, 5])
    assert "does not list" in dataset.notes[0] and "51 more" in dataset.notes[0]
    assert checked(root).problems == []


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("images/wren/0.png,wren,test,,,,", "listed as test and also, on line 2, as train"),
        ("images/wren/77.png,wren,test,,,,", "there is no file"),
        ("images/wren/5.png,emu,test,,,,", "'emu' has no row"),
        ("images/wren/5.png,,train,,,,", "has no class"),
        ("images/wren/5.png,wren,val,,,,", "Write train or test"),
        ("images/wren/5.png,wren,test,1,1,,", "the box"),
        ("images/wren/5.png,wren,test,0.1,0.1,0.5,0.5", "pixels"),
    ],
)
def test_a_fault_in_a_listing(root, row, cause):
    (problem,) = checked(listed(root, LISTING + row)).problems
    assert "images.csv, line 8" in problem and cause in problem


def test_options_that_do_not_apply(root):
    with pytest.raises(UsageError, match="--unseen"):
        make_source("CUB", root, ["wren"])
    with pytest.raises(UsageError, match="--class-vectors"):
        make_source(str(root), root, class_vectors=root / "vectors.npy")


def test_the_demo_data_is_sound_and_repeatable(tmp_path):
    for name in "ab":
        draw_shapes(tmp_path / name, images_per_class=2, size=32)
    found, dataset = checked(tmp_path / "a"), opened(tmp_path / "a")
    assert (found.problems, found.notes, found.seen_classes, found.unseen_classes) == ([], [], 21, 6)
    assert dataset.classes.attributes[dataset.classes.seen].any(0).all()
    for image, again in zip(dataset.images, opened(tmp_path / "b").images, strict=True):
        assert image.path.read_bytes() == again.path.read_bytes()
        pixels = np.array(Image.open(image.path).convert("HSV"))[..., 1]
        assert pixels[8:24, 8:24].mean() > 2 * pixels[[0, -1]].mean()


def test_a_folder_with_no_row_is_a_class_with_no_description(root):
    (root / "images/owl").rename(root / "images/nightjar")
    dataset = opened(root)
    assert dataset.classes.names[-1] == "nightjar" and dataset.classes.seen[-1]
    assert not dataset.classes.attributes[-1].any() and (dataset.labels == len(CLASSES)).sum() == 10
    assert "does not describe 'nightjar'" in dataset.notes[0]
    with pytest.raises(ZslError, match="nothing describes 'nightjar'"):
        opened(root, "nightjar")


def test_numbered_folders_find_their_rows(root):
    (root / "images/Blue Jay").rename(root / "images/073.Blue-jay")
    dataset = opened(root)
    assert dataset.classes.names == tuple(CLASSES) and (dataset.labels == 1).sum() == 10


def test_many_misnamed_classes_are_a_few_problems(root):
    rows = "".join(f"images/wren/0.png,bird {number},train,0,0,{2 + number},2\n" for number in range(500))
    with pytest.raises(ZslError, match=r"(?s)^11 problems.*490 more classes have no row.*--class-column"):
        opened(listed(root, LISTING + rows))
