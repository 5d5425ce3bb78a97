import csv
import json
import re
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest

from tests.support import QUICK, TINY, record, settings, zsl
from zsltool.config.ablations import TITLES
from zsltool.config.workspace import Workspace
from zsltool.heads.registry import METHODS
from zsltool.stages.ablation_cells import Planner
from zsltool.workflow.requests import Request

FAST = ("--epochs", 1, "--no-calibration", *settings(width=8))


@pytest.mark.parametrize("table", [table for table in TITLES if table != "psvma-granularities"])
def test_each_table_runs(work, table):
    rows = zsl("ablate", table, *FAST, "--json").json
    assert len(rows) > 2 and all(row["seeds"] == 1 and row["parameters"] and not row["paper"] for row in rows)
    for kind in ("md", "csv", "tex"):
        text = Path(f"runs/ablations/shapes-{table}.{kind}").read_text(encoding="utf-8")
        assert "but the setting differs: other data; another backbone" in text and "frozen backbone (paper" in text
        assert not re.search(r"\((Table|Figure) \w+\)", text)


def test_a_cell_that_lacks_blocks_names_the_extract_and_the_others_are_kept(work):
    rows = zsl("ablate", "psvma-granularities", *FAST, "--json", status=1).json
    assert [row["seeds"] for row in rows] == [1, 1, 1, 0]
    zsl(*rows[3]["errors"][0].split("`")[1].split()[1:])
    again = zsl("ablate", "psvma-granularities", *FAST, "--json")
    assert again.err.count("finished already") == 3 and again.json[3]["seeds"] == 1


def test_a_grid_gives_means_over_seeds_in_every_format(work):
    outs = [word for kind in ("md", "csv", "tex", "json") for word in ("--out", f"table.{kind}")]
    grid = ("--grid", "scale=5,20", "--method", "baseline", "--seeds", 2, "--name", "scales")
    assert "±" in zsl("ablate", *grid, *QUICK, *outs).out
    assert zsl("eval", "--json").json["run"] == "base"
    rows = json.loads(Path("table.json").read_text())
    for row, scale in zip(rows, (5, 20), strict=True):
        runs = list(map(record, row["runs"]))
        assert [(run["settings"]["scale"], run["settings"]["seed"]) for run in runs] == [(scale, 0), (scale, 1)]
        values = [run["test"]["zsl"] for run in runs]
        assert (row["zsl"], row["zsl_deviation"]) == pytest.approx((statistics.mean(values), statistics.stdev(values)))
    assert len(list(csv.DictReader(Path("table.csv").read_text().splitlines()))) == 2
    assert "scale=20" in Path("table.md").read_text() and r"\begin{tabular}" in Path("table.tex").read_text()
    assert "scale=20" in Path(zsl("report", "--ablation", "scales", "--json").json["report"]).read_text()
    assert "scale" in zsl("runs", "compare", rows[0]["runs"][0], rows[1]["runs"][0]).out


def test_parallel_cells_give_the_serial_result(work):
    grid = ("ablate", "--grid", "method=prototype,eszsl", "--json")
    parallel, serial = zsl(*grid, "--jobs", 2).json, zsl(*grid, "--runs-dir", "serial").json
    assert [row["harmonic"] for row in parallel] == pytest.approx([row["harmonic"] for row in serial])


@pytest.mark.parametrize("origin", [("--run", "base"), QUICK])
def test_cells_can_be_fine_tuned(work, origin):
    rows = zsl("ablate", "--grid", "unfreeze=1,all", "--stage", "finetune", *origin, "--json").json
    assert [record(row["runs"][0])["plan"]["tuned_from"] for row in rows] == [6, 1]


def rows_of(*words, **options):
    return zsl("ablate", *words, "--json", **options).json


@pytest.fixture
def two_sets(work):
    """A second data set, `fewer`, whose images are in the cache already."""
    shutil.copytree("shapes", "fewer")
    listing = Path("fewer/images.csv")
    listing.write_text("".join(line for line in listing.read_text().splitlines(True) if "002.jpg" not in line))
    zsl("extract", "--dataset", "fewer", *TINY)


def test_methods_on_two_data_sets_make_one_table(two_sets):
    grid = ("--grid", "method=eszsl,baseline", "--grid", "dataset=shapes,fewer", "--seeds", 2, "--name", "both")
    rows = rows_of(*grid, *QUICK, "--out", "t.md", "--out", "t.tex", "--out", "t.csv", "--out", "curves.svg")
    assert [(row["title"], row["dataset"], row["seeds"]) for row in rows] == [
        (title, dataset, seeds) for dataset in ("shapes", "fewer") for title, seeds in (("ESZSL", 1), ("Baseline", 2))
    ]
    assert record(rows[1]["runs"][0])["settings"]["epochs"] == 1
    assert rows[3]["runs"][1].startswith("fewer-baseline-seed=1-")
    assert rows[0]["intervals"] == zsl("eval", "--run", rows[0]["runs"][0], "--json").json["intervals"]

    curves = json.loads(Path("runs/ablations/both.json").read_text())["curves"]
    assert np.trapezoid(curves[0]["seen"], curves[0]["unseen"]) / 100 == pytest.approx(rows[0]["ausuc"], abs=0.2)

    text = Path("t.md").read_text()
    titles, _, *lines = [line.strip("| ").split(" | ") for line in text.splitlines() if line.startswith("|")]
    table = {line[0]: dict(zip(titles, line, strict=True)) for line in lines}
    means = {title: statistics.mean(row["harmonic"] for row in rows if row["title"] == title) for title in table}
    worse, best = sorted(means, key=means.get)
    assert table[best]["Mean H"].startswith(f"**{means[best]:.1f}") and table[best]["Mean p"] == "–"
    assert table[worse]["Mean H"].startswith(f"{means[worse]:.1f}") and 0 < float(table[worse]["Mean p"]) <= 1
    assert "±" in table["Baseline"]["fewer H"] and "±" not in str(table["ESZSL"])
    for words in ("test\\_vit", "Seeds: 2", "Closed forms (ESZSL) are run once", "epochs=1", "validation classes"):
        assert words in text
    assert [line["Data set"] for line in csv.DictReader(Path("t.csv").read_text().splitlines())][-3:] == [
        "fewer",
        "Mean",
        "Mean",
    ]
    assert r"\multicolumn{3}{c}{fewer}" in Path("t.tex").read_text()
    assert all(words in Path("curves.svg").read_text() for words in ("ESZSL", "Baseline", "shapes", "fewer"))
    assert 'class="number best"' in Path(zsl("report", "--ablation", "both", "--json").json["report"]).read_text()


def test_a_method_that_lacks_a_setting_of_the_grid_gets_one_row(work):
    rows = rows_of("--grid", "method=eszsl,baseline", "--grid", "lr=0.1,0.01", "--epochs", 1, "--no-calibration")
    assert [row["title"] for row in rows] == ["ESZSL", "Baseline, lr=0.1", "Baseline, lr=0.01"]


def test_all_is_every_method_that_can_read_the_features(work):
    zsl("extract", *TINY, "--storage", "pooled")
    planner = Planner(Request(), "train-head", None, 1, None, False, Workspace())
    planned = [trial.requests[0].method for trial in planner.trials((), {"method": ["all"]}, [None])]
    assert planned == [name for name, head in METHODS.items() if not head.reads_tokens] and "eszsl" in planned


def test_a_grid_of_backbones_names_each_in_the_caption(work):
    zsl("extract", "--backbone", "test_vit2", "--weights", "random", "--image-size", 32)
    done = zsl("ablate", "--grid", "backbone=test_vit,test_vit2", "--method", "prototype")
    assert re.search(r"Backbone: test_vit\.\S+ at 64 px, frozen\. For test_vit2: test_vit2\.\S+ at 32 px", done.out)


def test_a_file_gives_rows_their_names_and_reuses_equal_runs(work):
    Path("rows.toml").write_text(
        """
        title = "# 100% <b>ours</b>"
        datasets = { "Toy & co" = "shapes" }
        settings = { folds = 1, epochs = 3 }
        row = [
            { name = "=Ours_α", width = 8 },
            { name = "listed", runs = ["ba*"] },
            { name = "closed", method = "eszsl" },
        ]
        """,
        encoding="utf-8",
    )
    ours, listed, closed = rows_of("rows.toml", "--columns", "h,AUSUC")
    assert ours["runs"] == listed["runs"] == ["base"] and closed["dataset"] == "Toy & co"
    saved = {
        kind: Path(f"runs/ablations/shapes-rows.{kind}").read_text(encoding="utf-8") for kind in ("md", "tex", "csv")
    }
    assert "| Method | H | AUSUC |" in saved["md"] and r"\<b\>" in saved["md"] and "\n'=Ours_α," in saved["csv"]
    assert r"\# 100\% \textless{}b" in saved["tex"] and r"=Ours\_$\alpha$" in saved["tex"]


def test_a_transductive_row_is_marked_and_is_not_the_best(work):
    rows = "row = [{name = 'with', transductive = true}, {name = 'plain'}, {name = 'other', method = 'eszsl'}]"
    Path("rows.toml").write_text(rows)
    taught, plain, _ = rows_of("rows.toml", "--method", "prototype", "--out", "t.md")
    assert record(taught["runs"][0])["plan"]["parent"] == plain["runs"][0] and not taught["best"]
    [line] = [line for line in Path("t.md").read_text().splitlines() if line.startswith("| with (transductive) |")]
    assert "**" not in line and "For with: transductive" in Path("t.md").read_text()
    assert zsl("eval", "--json").json["run"] == "base"
    Path("mixed.toml").write_text("row = [{name = 'mixed', runs = ['shapes-prototype-*']}]")
    assert "not seeds of one run" in zsl("ablate", "mixed.toml", status=2).err


@pytest.mark.parametrize(
    ("words", "file", "message"),
    [
        ("--grid method=eszsl,prototype --epochs 2", "", "no setting 'epochs'"),
        ("--grid method=eszsl,baseline --word-vectors w.txt", "", "No row's method reads word vectors"),
        ("--grid method=eszsl,ezsl", "", "did you mean eszsl"),
        ("--grid dataset=shapes --dataset shapes", "", "Leave out --dataset"),
        ("--grid lr=", "", "has no values"),
        ("--grid lr=1 --columns Q", "", "no column 'Q'"),
        ("dppn-steps --grid method=all", "", "is a table of dppn"),
        ("missing.toml", "", "not a readable TOML file"),
        ("rows.toml", "[[rows]]", "[[row]]"),
        ("rows.toml", "[[row]]\nwidth = 8", "row 1 name"),
        ("rows.toml", "row = [{name = 'a'}, {name = 'a'}]", "two rows named 'a'"),
        ("rows.toml", "row = [{name = 'a'}, {name = 'b', method = 'eszsl', epochs = 1}]", "no setting 'epochs'"),
        ("rows.toml", "row = [{name = 'a', runs = ['base'], lr = 1}]", "takes no lr"),
    ],
)
def test_a_mistake_is_refused_before_any_work(work, words, file, message):
    Path("rows.toml").write_text(file)
    assert message in zsl("ablate", *words.split(), status=2).err
    assert [path.name for path in Path("runs").glob("[!.]*")] == ["base"]
