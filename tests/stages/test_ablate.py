import csv
import json
import statistics
from pathlib import Path

import pytest

from tests.support import QUICK, record, settings, zsl
from zsltool.config.ablations import TITLES

FAST = ("--epochs", 1, "--no-calibration", *settings(width=8))


@pytest.mark.parametrize("table", [table for table in TITLES if table != "psvma-granularities"])
def test_each_table_runs(work, table):
    rows = zsl("ablate", table, *FAST, "--json").json
    assert len(rows) > 2 and all(row["seeds"] == 1 and row["parameters"] and not row["paper"] for row in rows)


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
