"""The stages that compute: demo, extract, train-head and finetune."""

from functools import partial
from typing import Annotated, Any

from typer import Option

from zsltool.cli.app import (
    ClassVectorsOption,
    DatasetOption,
    DeviceOption,
    FeaturesOption,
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

    def show_both() -> None:
        show("Before the update:")
        show_evaluation(result["run"], result)
        show(f"\nAfter the update, with three pictures of each class, H is {result['updated']['harmonic']:.1f}.")

    return Result(result, show_both, next_command("report", workspace))


@command("extract")
def extract(
    *,
    dataset: DatasetOption = None,
    backbone: Annotated[str | None, Option(help="A timm name. Default: DINOv2-S; ViT-B/16 for benchmarks.")] = None,
    weights: WeightsOption = None,
    image_size: Annotated[int | None, Option(help="Default: 224.")] = None,
    framing: Annotated[str | None, Option(help="subject (the default), whole, or centre for a centre crop.")] = None,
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
    """Train the backbone too, as a new run. It is kept only if validation shows a clear gain."""
    from zsltool.stages.finetune import finetune

    training["config"] |= {"unfreeze": unfreeze} if unfreeze else {}
    return _trained(
        finetune(run, fresh_head=fresh_head, trust_code=trust_code, **training, workspace=workspace), workspace
    )
