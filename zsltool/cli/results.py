"""The commands that use a run: eval, predict, explain and report."""

import json
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Argument, Option

from zsltool.cli.app import AddClassesOption, DeviceOption, Result, RunOption, TrustOption, command, listed
from zsltool.cli.display import next_command, show, show_evaluation
from zsltool.config.workspace import Workspace
from zsltool.console import progress, say
from zsltool.errors import UsageError, ZslError

ImagesArgument = Annotated[list[Path], Argument(help="Image files, or folders of them.")]
Predictions = Iterator[dict[str, Any]]
_COLUMNS = ("image", "rank", "class", "score", "seen", "attributes")
_OWN_STARTS = b"image,rank,class,", b'[\n{"image"'
_IMAGES_A_TABLE = 64


@command("eval")
def evaluate(
    *,
    run: RunOption = None,
    sweep_gamma: Annotated[bool, Option("--sweep-gamma", help="Add the exact curve and the test-tuned γ.")] = False,
    gamma: Annotated[float | None, Option(help="Use this γ in place of the run's.")] = None,
    scores: Annotated[Path | None, Option(help="Another method's .npz of scores, labels and seen.")] = None,
    out: Annotated[Path | None, Option(help="Where the curve's CSV and plot go. Default: the run's folder.")] = None,
    as_json: bool,
    workspace: Workspace,
) -> Result:
    """Give U, S, H, ZSL accuracy and AUSUC."""
    from zsltool.stages.evaluate import evaluation

    found = evaluation(run, gamma=gamma, scores=scores, workspace=workspace)
    say(f"Evaluating {found.title}")
    result = found.result(sweep_gamma or out is not None)
    if found.curve and (out or sweep_gamma):
        from zsltool.stages.sweep import save_sweep

        say(f"Saved the curve as {' and '.join(map(str, save_sweep(found, out)))}")

    def show_all() -> None:
        if sweep_gamma and found.curve:
            from zsltool.report.tables import print_table
            from zsltool.stages.sweep import sweep_table

            print_table(sweep_table(found.curve, found.gamma, found.gamma_source))
            print()
        show_evaluation(found.title, result)

    return Result(result, show_all, next_command("report", workspace) if found.run and not run else "")


def _rows(item: dict[str, Any]) -> Iterator[tuple[Any, ...]]:
    for rank, p in enumerate(item["predictions"], 1):
        yield (item["image"], rank, p["class"], p["score"], "yes" if p["seen"] else "no", "; ".join(p["attributes"]))


def _write_json(predictions: Predictions, file: TextIO) -> None:
    file.write("[")
    try:
        for number, item in enumerate(predictions):
            file.write(f"{',' * (number > 0)}\n{json.dumps(item)}")
    finally:
        file.write("\n]\n")


def _write_csv(predictions: Predictions, file: TextIO) -> None:
    from zsltool.report.tables import csv_writer

    write = csv_writer(file)
    for row in chain([_COLUMNS], chain.from_iterable(map(_rows, predictions))):
        write(row)


def _write_table(predictions: Predictions, file: TextIO) -> None:
    from zsltool.report.tables import Table, print_table

    while items := list(islice(predictions, _IMAGES_A_TABLE)):
        rows = [(image if rank == 1 else "", rank, *rest) for item in items for image, rank, *rest in _rows(item)]
        print_table(Table([title.capitalize() for title in _COLUMNS], rows, number_format=".3f"))


@command("predict")
def predict(
    *,
    images: ImagesArgument,
    run: RunOption = None,
    add_classes: AddClassesOption = None,
    top: Annotated[int, Option(min=1, help="How many classes to give for each image.")] = 5,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    out: Annotated[Path | None, Option(help="Write a .csv or .json file.")] = None,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    as_json: bool,
    workspace: Workspace,
) -> None:
    """Name the classes of images, with the attributes that speak for each."""
    kinds = {".json"} if as_json else set()
    kinds |= ({".csv"} if as_csv else set()) | ({out.suffix.lower()} if out else set())
    if len(kinds) > 1 or not kinds <= {".csv", ".json"}:
        raise UsageError("Choose one format: --csv or --json, or --out with a name that ends in .csv or .json.")
    if out and out.is_file():
        with out.open("rb") as earlier:
            if not earlier.read(32).startswith(_OWN_STARTS) and out.stat().st_size:
                raise UsageError(f"--out {out} exists and does not hold predictions. Choose another name.")
    from zsltool.stages.predict import load
    from zsltool.store.files import committing

    classifier = load(run, add_classes=add_classes, device=device, trust_code=trust_code, workspace=workspace)
    say(f"Predicting with {classifier.run.name}: {len(classifier.classes.names)} classes, γ = {classifier.gamma:.4g}")
    failures: list[ZslError] = []

    def predictions() -> Predictions:
        """The readable images' results are written before the others are reported."""
        with progress("Predicting", None, live=out is not None or not sys.stdout.isatty()) as advance:
            try:
                for item in classifier.stream(images, top):
                    yield item
                    advance(1)
            except ZslError as error:
                failures.append(error)

    items = predictions()
    if first := list(islice(items, 1)):
        with ExitStack() as stack:
            file = sys.stdout
            if out:
                partial = stack.enter_context(committing(out))
                file = stack.enter_context(partial.open("w", encoding="utf-8", errors="backslashreplace", newline=""))
            write = {".json": _write_json, ".csv": _write_csv}[kinds.pop()] if kinds else _write_table
            write(chain(first, items), file)
        if out:
            say(f"Saved the predictions as {out}")
    if failures:
        raise failures[0]
    words = ["explain", first[0]["image"], *(["--run", run] if run else [])]
    words += ["--add-classes", str(add_classes)] if add_classes else []
    say(f"Next: {next_command(shlex.join(words), workspace)}")


@command("explain")
def explain(
    *,
    images: ImagesArgument,
    run: RunOption = None,
    out: Annotated[Path | None, Option(help="A .png, .pdf or .svg file, or a folder. Default: explanations.")] = None,
    format: Annotated[str, Option(help="png, pdf or svg, for the figures in a folder.")] = "png",
    attributes: Annotated[list[str] | None, Option(help="The attributes or groups to show: a,b.")] = None,
    add_classes: AddClassesOption = None,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Draw why an image got its class, and where the model looked."""
    options: dict[str, Any] = dict(locals()) | {"attributes": listed(attributes)}
    from zsltool.stages.explain import explain

    results = explain(**options)
    lines = (f"{item['image']}: {item['predicted']}, then {item['runner_up']} → {item['figure']}" for item in results)
    return Result(results, partial(show, "\n".join(lines)))


@command("report")
def report(
    *,
    run: RunOption = None,
    ablation: Annotated[str | None, Option(help="Plot this ablation: alone, or within the report of --run.")] = None,
    out: Annotated[Path | None, Option(help="The HTML file; for an ablation alone, also .png, .pdf or .svg.")] = None,
    dataset: Annotated[str | None, Option(help="Where the run's data folder is now, if it has moved.")] = None,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Write a run's or an ablation's report, as one HTML file."""
    options: dict[str, Any] = dict(locals())
    from zsltool.stages.report import write_report

    path = write_report(**options)
    return Result({"report": str(path)}, partial(show, f"Open {path} in a browser."))
