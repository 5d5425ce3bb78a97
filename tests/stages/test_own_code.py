"""A run's identity covers its code, and a run's code is run only when the user trusts it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import QUICK, ROOT, record, zsl

IMAGE = "shapes/images/plain_red_star/000.jpg"
EXAMPLE = (ROOT / "examples/linear_regression_head.py").read_text()
TRAIN = ("train-head", "--method", "mine/head.py:LinearRegression", *QUICK, "--json")


def write_method(first_line):
    Path("mine/parts").mkdir(parents=True, exist_ok=True)
    Path("mine/head.py").write_text(f"{first_line}\n" + EXAMPLE.replace("return cosine(", "return SCALE * cosine("))


@pytest.mark.parametrize("line", ["from parts.scale import SCALE", "from .parts.scale import SCALE"])
def test_a_neighbour_is_imported_counts_and_travels_with_the_run(work, line):
    write_method(line)
    results = []
    for scale in (1, 2):
        Path("mine/parts/scale.py").write_text(f"SCALE = {scale}")
        results.append(zsl(*TRAIN).json)
    assert results[1]["gamma"] == pytest.approx(2 * results[0]["gamma"], rel=0.05)
    assert "finished already" in zsl(*TRAIN).err
    compared = zsl("runs", "compare", *(result["run"] for result in results)).out
    assert all(record(result["run"])["plan"]["code"][:8] in compared for result in results)

    expected = zsl("predict", IMAGE, "--json").json
    shutil.rmtree("mine")
    assert "--trust-code" in zsl("predict", IMAGE, status=1).err
    assert zsl("predict", IMAGE, "--json", "--trust-code").json == expected
    zsl("runs", "remove", results[1]["run"])
    assert not Path("runs", results[1]["run"]).exists()


def test_editing_a_built_in_head_changes_its_runs_and_no_others(empty):
    shutil.copytree(ROOT / "zsltool", "zsltool")
    script = (
        "from pathlib import Path\n"
        "from zsltool.heads import code, registry\n"
        "for _ in range(2):\n"
        "    print(*(code.code_digest(registry.METHODS[name]) for name in ('eszsl', 'baseline')))\n"
        "    Path('zsltool/heads/eszsl.py').open('a').write('\\nEDITED = 1\\n')\n"
        "    code._package_files.cache_clear(), code._module_digest.cache_clear()\n"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, env=os.environ | {"PYTHONPATH": "."})
    (eszsl, baseline), (edited, same) = map(str.split, printed.splitlines())
    assert eszsl != edited and baseline == same


def test_settings_that_extend_the_optimisers_set_its_defaults(work):
    write_method("SCALE = 1")
    code = Path("mine/head.py").read_text().replace("import Settings", "import TrainingSettings as Settings")
    Path("mine/head.py").write_text(code.replace("    dropout: float", "    epochs: int = 2\n    dropout: float"))
    zsl(*TRAIN[:3], "--no-calibration", "--name", "it")
    assert len(record("it")["history"]["final"]) == 2


@pytest.mark.parametrize("relative", [True, False])
def test_nothing_that_comes_with_a_run_makes_it_trusted(work, monkeypatch, relative):
    write_method("open('ran', 'w').close()\nSCALE = 1")
    with monkeypatch.context() as stranger:
        stranger.setenv("XDG_STATE_HOME", str(work / "their state"))
        zsl(*TRAIN, "--name", "theirs")
    if relative:
        stored = record("theirs")
        stored["plan"]["method"] = "mine/head.py:LinearRegression"
        Path("runs/theirs/run.json").write_text(json.dumps(stored))
    Path("ran").unlink(missing_ok=True)
    for name in [name for name in sys.modules if name.startswith("zsltool_method_")]:
        del sys.modules[name]

    ablate = ("ablate", "--grid", "unfreeze=1", "--stage", "finetune")
    others = ("finetune",), ("report",), ("eval", "--dataset", "shapes"), ("predict", IMAGE), ("explain", IMAGE)
    for words in (ablate, *others):
        assert "--trust-code" in zsl(*words, "--run", "theirs", status=1).err
    assert not Path("ran").exists()
    zsl(*ablate, "--run", "theirs", "--trust-code")
    assert Path("ran").exists()
    assert "--trust-code" in zsl("predict", IMAGE, "--run", "theirs", status=1).err
