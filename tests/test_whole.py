"""The product as a stranger meets it: installed, from the README, and through the examples."""

import csv
import os
import re
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.layouts import write_benchmark
from tests.support import ROOT, TINY, zsl
from zsltool.data.shapes import draw_shapes
from zsltool.heads.registry import METHODS, Method

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def commands(page):
    """The zsltool commands in a page's code blocks."""
    blocks = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL)).replace("\\\n", " ")
    return [shlex.split(line, comments=True)[1:] for line in blocks.splitlines() if line.startswith("zsltool ")]


def test_the_wheel_holds_the_whole_package_and_runs_the_demo(empty):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", empty], cwd=ROOT, check=True)
    zipfile.ZipFile(next(empty.glob("*.whl"))).extractall("site")
    script = (
        "import zsltool, zsltool.stages.demo as stage; print(zsltool.__file__)\n"
        "print(stage.demo(backbone='test_vit', weights='random')['gamma_source'], zsltool.write_report())"
    )
    environment = os.environ | {"PYTHONPATH": str(empty / "site")}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    origin, source, report = done.stdout.split()
    assert Path(origin).is_relative_to(empty) and source == "validation" and Path(report).is_file()


def test_the_readmes_commands_run(empty):
    """On generated images and a tiny random backbone. `download` has its own tests, on a local server."""
    write_benchmark(empty / "data", "cub")
    draw_shapes(empty / "my_data", images_per_class=3, size=48)
    shutil.copytree("my_data/images/plain_red_star", "photos")
    shutil.copy("photos/000.jpg", "photo.jpg")
    Path("more.csv").write_text("class,shape,colour,texture\nany star,star,?,?\n")
    found = [words for words in commands(ROOT / "README.md") if words[0] != "download"]
    for words in found:
        if words[0] == "update":  # What the README leaves to a file manager.
            Path("sorted/plain_red_star").mkdir(exist_ok=True)
            for photograph in list(Path("sorted").glob("*/*.jpg")):
                photograph.replace(Path("sorted/plain_red_star", photograph.name))
        zsl(*words, *{"extract": TINY, "train-head": ("--epochs", 1)}.get(words[0], ()))
    assert {"extract", "train-head", "finetune", "eval", "predict", "update"} <= {words[0] for words in found}
    (script,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    exec(script, {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_options_settings_and_links_exist(page):
    known = {"method", "dataset", "backbone"}.union(
        *(Method.named(name).settings({}, finetunes=True).values() for name in METHODS)
    )
    for command, *words in commands(page):
        assert {word for word in words if word.startswith("--")} <= set(re.findall(r"--[\w-]+", zsl(command, "-h").out))
        if not any(".py:" in word for word in words):
            assert {word.partition("=")[0] for word in words if "=" in word} <= known
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_own_data_example_runs_from_the_shell_and_from_python(empty):
    example = ROOT / "examples/own_data"
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["sh", example / "run.sh", *map(str, TINY)], env=environment, check=True)
    assert len(list(csv.DictReader(Path("predictions.csv").read_text().splitlines()))) == 80
    printed = subprocess.check_output([sys.executable, example / "run.py", "test_vit", "random"], text=True)
    assert "Problems: []" in printed and printed.count("→") == 40
