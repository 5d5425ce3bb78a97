"""The ablate command."""

import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import OverwriteOption, Result, TrustOption, command, listed
from zsltool.cli.display import next_command, show
from zsltool.cli.pipeline import UnfreezeOption
from zsltool.config.workspace import Workspace


@command("ablate")
def ablate(
    *,
    table: Annotated[
        str | None,
        Argument(
            help="A .toml file of rows, or psvma-components, psvma-granularities, psvma-scgl, psvma-debias, "
            "psvma-lambdas, dppn-components, dppn-parts, dppn-steps, dppn-lambda or dppn-width."
        ),
    ] = None,
    grid: Annotated[
        list[str] | None,
        Option(metavar="KEY=A,B", help="Vary a setting, or the method, dataset or backbone. Try method=all."),
    ] = None,
    stage: Annotated[str, Option(help="train-head, or finetune for end to end.")] = "train-head",
    seeds: Annotated[int, Option(min=1, help="Runs for each row. A closed form is run once.")] = 1,
    jobs: Annotated[int | None, Option(help="Cells at once. Default: one for each GPU, or one.")] = None,
    out: Annotated[
        list[Path] | None,
        Option(help="Also save the table (.md, .csv, .tex or .json), or the seen–unseen curves (.pdf, .svg or .png)."),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            help="For each data set, some of U, S, H, interval, p, ZSL, AUSUC, test-tuned, parameters, "
            "multiply-adds and seconds."
        ),
    ] = None,
    run: Annotated[str | None, Option(help="finetune: the run to start from. Default: fresh heads.")] = None,
    unfreeze: UnfreezeOption = None,
    training: dict[str, Any],
    overwrite: OverwriteOption = False,
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Compare methods, settings, data sets or backbones in one table, or run a paper's ablation."""
    from zsltool.config.overrides import as_list, split_assignment
    from zsltool.report.ablation_tables import main_table
    from zsltool.report.tables import print_table
    from zsltool.stages.ablate import ablate
    from zsltool.store.ablations import Ablations

    training["config"] |= {"unfreeze": unfreeze} if unfreeze else {}
    axes: dict[str, list[str]] = {}
    for key, values in map(split_assignment, grid or ()):
        axes.setdefault(key, []).extend(as_list(values))
    training |= {"overwrite": overwrite, "trust_code": trust_code, "out": out or (), "columns": listed(columns)}
    results = ablate(table, grid=axes, stage=stage, seeds=seeds, jobs=jobs, run=run, **training, workspace=workspace)

    def show_table() -> None:
        print_table(main_table(results))
        saved = Ablations(workspace.runs_dir).file(results["name"]).with_suffix("")
        show(f"Saved as {saved}.md, .csv and .tex.")
        for row in results["rows"]:
            for error in row["errors"]:
                show(f"{row['title']} on {row['dataset']} failed: {error}")

    then = next_command(f"report --ablation {shlex.quote(results['name'])}", workspace)
    return Result(results["rows"], show_table, then, failed=any(row["errors"] for row in results["rows"]))
