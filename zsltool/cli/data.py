"""The commands that come before any work: download and check."""

import shlex
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any

from typer import Option

from zsltool.cli.app import ClassVectorsOption, DatasetOption, FeaturesOption, Result, UnseenOption, command, listed
from zsltool.cli.display import next_command, show
from zsltool.config.workspace import Workspace

_LISTED_SINGLY = 10
"""A longer run of columns that are read alike gets one row."""


def _data_options(dataset: str | None, workspace: Workspace) -> list[str]:
    root = ["--data-root", str(workspace.data_root)] if workspace.data_root != Workspace().data_root else []
    return [*(["--dataset", dataset] if dataset else []), *root]


@command("download")
def download(*, dataset: Annotated[str, Option(help="cub, sun, awa2, apy or glove.")], workspace: Workspace) -> Result:
    """Fetch and unpack a benchmark, or GloVe's word vectors."""
    from zsltool.stages.manage import download

    paths = [str(path) for path in download(dataset, workspace=workspace)]
    words = (
        ["train-head", "--word-vectors", paths[0]]
        if dataset.lower() == "glove"
        else ["check", *_data_options(dataset, workspace)]
    )
    return Result(paths, partial(show, "\n".join(paths)), next_command(shlex.join(words), workspace))


@command("check")
def check(
    *,
    dataset: DatasetOption = None,
    unseen: UnseenOption = None,
    class_vectors: ClassVectorsOption = None,
    features: FeaturesOption = None,
    table_options: dict[str, Any],
    workspace: Workspace,
) -> Result:
    """Say what a data set holds, how its table is read, and every problem with it."""
    from zsltool.stages.manage import check

    given = {"unseen": listed(unseen) or None, "class_vectors": class_vectors, "features": features, **table_options}
    found = check(dataset, **given, workspace=workspace)
    words = ["extract", *_data_options(dataset, workspace)]
    for name, value in given.items():
        option = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{option}" if value else f"--no-{option}")
        elif value is not None:
            words += [f"--{option}", ",".join(value) if isinstance(value, list) else str(value)]
    then = next_command(shlex.join(words), workspace)
    return Result(found, partial(_show_findings, found), then, failed=bool(found["problems"]))


def _show_findings(found: dict[str, Any]) -> None:
    from zsltool.data.counts import COUNTS
    from zsltool.report.tables import Table, print_table

    rows = []
    for (kind, reading), alike in groupby(found["columns"], key=itemgetter("kind", "reading")):
        names = [column["name"] for column in alike]
        if len(names) > _LISTED_SINGLY:
            names = [f"{names[0]} … {names[-1]} ({len(names):,} columns)"]
        rows += [(name, kind, reading) for name in names]
    if rows:
        print_table(Table(("column", "kind", "read as"), rows))
        show("")
    lines = [f"{found[key]:>9,} {key.replace('_', ' ')}" for key in COUNTS if found["attributes"]]
    lines += [*found["notes"], *(f"Problem: {problem}" for problem in found["problems"])]
    show("\n".join(lines if found["problems"] else [*lines, "No problems."]))
