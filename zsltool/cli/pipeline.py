"""The stages that compute: demo, extract, train-head, finetune and ablate."""

from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from zsltool.cli.app import (
    ClassVectorsOption,
    DatasetOption,
    DeviceOption,
    FeaturesOption,
    OverwriteOption,
    Result,
    RunOption,
    TrustOption,
    UnseenOption,
    command,
    listed,
)
from zsltool.cli.display import next_command, show, show_evaluation
from zsltool.config.workspace import Location, Workspace
from zsltool.console import counted

WeightsOption = Annotated[str | None, Option(help="A checkpoint file, or random. Default: the published ones.")]
UnfreezeOption = Annotated[str | None, Option(metavar="N|all", help="How many last blocks to train. Default: 3.")]


@command("demo")
def demo(
    *,
    backbone: Annotated[str | None, Option(help="A timm name. Default: DINOv2-S.")] = None,
    weights: WeightsOption = None,
    device: DeviceOption = "auto",
    workspace: Workspace,
) -> Result:
    """Draw a small data set and run every stage on it."""
    from zsltool.stages.demo import BACKBONE, demo

    result = demo(backbone=backbone or BACKBONE, weights=weights, device=device, workspace=workspace)
    return Result(result, partial(show_evaluation, result["run"], result), next_command("report", workspace))


@command("extract")
def extract(
    *,
    dataset: DatasetOption = None,
    backbone: Annotated[str | None, Option(help="A timm name. Default: ViT-B/16.")] = None,
    weights: WeightsOption = None,
    image_size: Annotated[int | None, Option(help="Default: 224.")] = None,
    blocks: Annotated[str | None, Option(help="Counted from 1. Default: 9,10,12 of a ViT, else the last.")] = None,
    storage: Annotated[str | None, Option(help="float16 (the default), int8, or pooled for no token maps.")] = None,
    preset: Annotated[str | None, Option(help="paper: the published backbone, size and preprocessing.")] = None,
    method: Annotated[str, Option(help="Whose paper the preset follows.")] = "psvma+",
    unseen: UnseenOption = None,
    class_vectors: ClassVectorsOption = None,
    features: FeaturesOption = None,
    table_options: dict[str, Any],
    precision: Annotated[str, Option(help="auto, bfloat16 or float32.")] = "auto",
    batch_size: Annotated[int | None, Option(min=1, help="Default: 16 on a CPU, else 128.")] = None,
    device: DeviceOption = "auto",
    workspace: Workspace,
) -> Result:
    """Turn images, or a file of vectors, into cached features."""
    options: dict[str, Any] = dict(locals()) | {"unseen": listed(unseen)}
    from zsltool.stages.extract import extract

    counts = extract(**options.pop("table_options"), **options)
    text = f"Extracted {counted(counts['extracted'], 'images')} and reused {counts['reused']}."
    return Result(counts, partial(show, text), next_command("train-head", workspace))


def _trained(run: Location, workspace: Workspace) -> Result:
    from zsltool.stages.evaluate import evaluate

    result = evaluate(run, workspace=workspace)
    has_curve = result["measured_on"] == "test" and result["harmonic"] is not None
    then = next_command("eval --sweep-gamma" if has_curve else "predict IMAGES", workspace)
    return Result(result, partial(show_evaluation, result["run"], result), then)


@command("train-head")
def train_head(*, training: dict[str, Any], workspace: Workspace) -> Result:
    """Train a head on cached features, as a new run."""
    from zsltool.stages.train import train_head

    return _trained(train_head(**training, workspace=workspace), workspace)


@command("finetune")
def finetune(
    *,
    run: RunOption = None,
    fresh_head: Annotated[bool, Option("--fresh-head", help="Start from an untrained head.")] = False,
    unfreeze: UnfreezeOption = None,
    training: dict[str, Any],
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Train the backbone together with a head, as a new run."""
    from zsltool.stages.finetune import finetune

    training["config"] |= {"unfreeze": unfreeze} if unfreeze else {}
    return _trained(
        finetune(run, fresh_head=fresh_head, trust_code=trust_code, **training, workspace=workspace), workspace
    )


@command("ablate")
def ablate(
    *,
    table: Annotated[
        str | None,
        Argument(
            help="psvma-components, psvma-granularities, psvma-scgl, psvma-debias, psvma-lambdas, "
            "dppn-components, dppn-parts, dppn-steps, dppn-lambda or dppn-width."
        ),
    ] = None,
    grid: Annotated[list[str] | None, Option(metavar="KEY=A,B", help="Sweep a setting, or method.")] = None,
    stage: Annotated[str, Option(help="train-head, or finetune for end to end.")] = "train-head",
    seeds: Annotated[int, Option(min=1, help="Runs for each row.")] = 1,
    jobs: Annotated[int | None, Option(help="Cells at once. Default: one for each GPU, or one.")] = None,
    out: Annotated[list[Path] | None, Option(help="Also save the table: .md, .csv, .tex or .json.")] = None,
    run: Annotated[str | None, Option(help="finetune: the run to start from. Default: fresh heads.")] = None,
    unfreeze: UnfreezeOption = None,
    training: dict[str, Any],
    overwrite: OverwriteOption = False,
    trust_code: TrustOption = False,
    workspace: Workspace,
) -> Result:
    """Run a paper's ablation, or a grid of settings."""
    from zsltool.config.overrides import split_assignment
    from zsltool.report.tables import print_table
    from zsltool.stages.ablate import ablate
    from zsltool.stages.ablation_results import ablation_table
    from zsltool.store.ablations import Ablations

    training["config"] |= {"unfreeze": unfreeze} if unfreeze else {}
    values = dict(map(split_assignment, grid or ()))
    training |= {"overwrite": overwrite, "trust_code": trust_code}
    results = ablate(
        table, grid=values, stage=stage, seeds=seeds, jobs=jobs, out=out or (), run=run, **training, workspace=workspace
    )

    def show_table() -> None:
        print_table(ablation_table(results))
        saved = Ablations(workspace.runs_dir).file(results["name"]).with_suffix("")
        errors = [f"{row['name']} failed: {error}" for row in results["rows"] for error in row["errors"]]
        for line in (*results["notes"], f"Saved as {saved}.md, .csv and .tex.", *errors):
            show(line)

    then = next_command(f"report --ablation {results['name']}", workspace)
    return Result(results["rows"], show_table, then, failed=any(row["errors"] for row in results["rows"]))
