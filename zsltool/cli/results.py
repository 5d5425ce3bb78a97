"""The commands that show or hand on a result: eval, explain, report and export."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import (
    AddClassesOption,
    DatasetOption,
    DeviceOption,
    GammaOption,
    OverwriteOption,
    Result,
    RunOption,
    TrustOption,
    command,
    listed,
)
from zsltool.cli.display import next_command, show, show_evaluation
from zsltool.config.workspace import Workspace
from zsltool.console import say


@command("eval")
def evaluate(
    *,
    run: RunOption = None,
    sweep_gamma: Annotated[bool, Option("--sweep-gamma", help="Add the exact curve and the test-tuned γ.")] = False,
    gamma: GammaOption = None,
    dataset: Annotated[str | None, Option(help="Test on these photographs, in a folder for each class.")] = None,
    scores: Annotated[Path | None, Option(help="Another method's .npz of scores, labels and seen.")] = None,
    out: Annotated[Path | None, Option(help="Where the curve's CSV and plot go. Default: the run's folder.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Give U, S, H, ZSL accuracy and AUSUC, and how far they and the probabilities can be trusted."""
    from zsltool.stages.evaluate import evaluation

    found = evaluation(
        run, gamma=gamma, scores=scores, dataset=dataset, device=device, trust_code=trust_code, workspace=workspace
    )
    say(f"Evaluating {found.title}")
    result = found.result(sweep_gamma or out is not None)
    if found.curve and (out or (sweep_gamma and not dataset)):
        from zsltool.stages.sweep import save_sweep

        say(f"Saved the curve as {' and '.join(map(str, save_sweep(found, out, overwrite)))}")

    def show_all() -> None:
        if sweep_gamma and found.curve:
            from zsltool.report.tables import print_table
            from zsltool.stages.sweep import sweep_table

            print_table(sweep_table(found.curve, found.gamma, found.gamma_source))
            print()
        show_evaluation(found.title, result)

    return Result(result, show_all, next_command("report", workspace) if found.run and not run else "")


@command("explain")
def explain(
    *,
    images: Annotated[list[Path], Argument(help="Image files, or folders of them.")],
    run: RunOption = None,
    out: Annotated[Path | None, Option(help="A .png, .pdf or .svg file, or a folder. Default: explanations.")] = None,
    format: Annotated[str, Option(help="png, pdf or svg, for the figures in a folder.")] = "png",
    attributes: Annotated[list[str] | None, Option(help="The attributes or groups to show: a,b.")] = None,
    views: Annotated[bool, Option("--views", help="Add the head's own maps, by granularity or step.")] = False,
    add_classes: AddClassesOption = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Draw why an image got its class, and the traits observed in it."""
    options: dict[str, Any] = dict(locals()) | {"attributes": listed(attributes)}
    from zsltool.stages.explain import explain

    results = explain(**options)
    lines = (
        f"{item['image']}: {item['answer'] or 'none of these'} → {item['figure']}\n  {item['verdict']}"
        for item in results
    )
    return Result(results, partial(show, "\n".join(lines)))


@command("report")
def report(
    *,
    run: RunOption = None,
    ablation: Annotated[str | None, Option(help="Plot this ablation: alone, or within the report of --run.")] = None,
    out: Annotated[Path | None, Option(help="The HTML file; for an ablation alone, also .png, .pdf or .svg.")] = None,
    dataset: Annotated[str | None, Option(help="Where the run's data folder is now, if it has moved.")] = None,
    overwrite: OverwriteOption = False,
    device: DeviceOption = "auto",
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Write a run's or an ablation's report, as one HTML file."""
    options: dict[str, Any] = dict(locals())
    from zsltool.stages.report import write_report

    path = write_report(**options)
    return Result({"report": str(path)}, partial(show, f"Open {path} in a browser."))


@command("export")
def export(
    *,
    format: Annotated[str, Option(help="onnx: the whole model. xlsa17: the features, as two .mat files.")],
    out: Annotated[Path, Option(help="The folder to write in.")],
    run: RunOption = None,
    add_classes: AddClassesOption = None,
    dataset: DatasetOption = None,
    backbone: Annotated[str | None, Option(help="Whose features to write. Default: the current ones.")] = None,
    overwrite: OverwriteOption = False,
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Write a model or features for other programs to read."""
    options: dict[str, Any] = dict(locals())
    from zsltool.stages.export import export

    files = list(map(str, export(**options)))
    return Result({"files": files}, partial(show, "\n".join(files)))
