"""import-checkpoint: the weights that PSVMA+'s authors publish → a run."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from zsltool.config import presets
from zsltool.config.workspace import Location, Workspace
from zsltool.console import say
from zsltool.data.problems import short_list
from zsltool.data.record import Dataset
from zsltool.data.sources import open_dataset
from zsltool.errors import UsageError, ZslError
from zsltool.features.encoder import Encoder
from zsltool.features.sets import ImageFeatures
from zsltool.heads.psvma import published
from zsltool.model.model import Model, add_prefix
from zsltool.runtime.hardware import Hardware
from zsltool.store.cache import Cache
from zsltool.store.run import RunFolder
from zsltool.workflow.inputs import choose_source, source_options, with_keys
from zsltool.workflow.making import make_run
from zsltool.workflow.planning import Imported, Origin
from zsltool.workflow.recipes import feature_choices, prepare_backbone, store_backbone
from zsltool.workflow.requests import Request

_EXPECTED = 'It should hold {"model": state_dict}, as ManLiuCoder/PSVMAP saves it.'


def import_checkpoint(
    file: str | Path,
    dataset: Location = None,
    *,
    word_vectors: Location = None,
    backbone: str | None = None,
    name: str | None = None,
    precision: str = "float32",
    device: str = "auto",
    workspace: Workspace | None = None,
) -> RunFolder:
    """Make a `psvma+` run of the authors' weights, with their preprocessing and γ, and score the test images."""
    workspace, path = workspace or Workspace(), Path(file).absolute()
    if not word_vectors:
        raise UsageError(
            "The checkpoint does not hold the attributes' word vectors, and its scores depend on them. Give "
            "--word-vectors those that it was trained with: the authors' w2v/NAME_attribute.pkl, saved as a .npy file."
        )
    hardware, tensors = Hardware.choose(device, precision), _read(path)
    data = _as_trained(path, tensors, open_dataset(choose_source(dataset, workspace)))
    values = {"scale": float(tensors[published.SCALE]), "calibration": False, "precision": precision, "device": device}
    request = replace(Request.of(presets.PAPER_METHOD, name, "paper", word_vectors, None, values), label="imported")
    method, words = request.chosen_method(), request.words(data)
    if words is not None and words.shape[1] != (needed := len(tensors[published.WORD_PROJECTION])):
        raise UsageError(f"{path} reads word vectors of {needed} values, and {word_vectors} has {words.shape[1]}.")

    choices = feature_choices(backbone, path, None, None, None, request.preset, method.name, precision)
    network, recipe = prepare_backbone(choices, hardware)
    settings = request.settings(method, data.source.dataset, recipe.blocks)
    weights = published.head_weights(tensors)
    shapes_only = Hardware(torch.device("meta"), "float32")
    with shapes_only.device:
        outline = Model(method.head_type, settings.head, recipe.taps, data.classes, words, shapes_only).head
    _require_shapes(path, weights, outline.state_dict())

    notes = [f"The weights are those of {path.name}. Its authors chose their γ and epoch on the test images."]
    if Path(word_vectors).suffix.lower() != ".npy":
        notes.append("The word vectors were made from the attributes' names, and may differ from the authors' own.")
    data = with_keys(replace(data, notes=(*data.notes, *notes)), workspace)
    entry = store_backbone(network, recipe, Cache(workspace.cache_dir), hardware)
    options = {"dataset": data.source.dataset, "data_root": source_options(data.source)["data_root"]}
    options |= {"word_vectors": request.word_vectors, "backbone": backbone, "precision": precision}
    origin = Origin(data, recipe, words, entry, [], options, Imported(path, add_prefix("head", weights)))

    def features() -> ImageFeatures:
        say(f"Scoring the test images of {data.name} with {path.name}, in {hardware.precision} on {hardware.device}")
        return ImageFeatures(data.images, Encoder(lambda: network, recipe, hardware), "none")

    return make_run(origin, request, method, settings, features, workspace, hardware)


def _read(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise ZslError(f"There is no file {path}.")
    try:
        content = torch.load(path, "cpu", weights_only=True)
    except Exception:  # A damaged file can fail anywhere in the unpickler.
        raise ZslError(f"{path} is damaged, or holds more than tensors and is not safe to open. {_EXPECTED}") from None
    state = content.get("model", content) if isinstance(content, Mapping) else None
    if not isinstance(state, Mapping):
        raise ZslError(f"{path} holds no named weights. {_EXPECTED}")
    # Training on several GPUs gives each name this prefix.
    tensors = {str(key).removeprefix("module."): value for key, value in state.items() if isinstance(value, Tensor)}
    if missing := [key for key in (*published.THEIR_NAMES.values(), published.SCALE) if key not in tensors]:
        raise ZslError(f"{path} is not a checkpoint of PSVMA+: it lacks {short_list(missing, 3)}. {_EXPECTED}")
    return tensors


def _as_trained(path: Path, tensors: Mapping[str, Tensor], data: Dataset) -> Dataset:
    """The data set, with as many attribute groups as the checkpoint's gates were made for."""
    if data.vectors_file:
        raise ZslError(f"{data.name} is a file of vectors, and the checkpoint's own backbone needs the images.")
    trained, found = tensors[published.TO_ATTRIBUTES].shape[-1], len(data.classes.attribute_names)
    if trained != found:
        raise ZslError(f"{path} was trained with {trained} attributes, and {data.name} has {found}. Check --dataset.")
    return replace(data, classes=replace(data.classes, groups=found // len(tensors[published.GATE])))


def _require_shapes(path: Path, weights: Mapping[str, Tensor], wanted: Mapping[str, Tensor]) -> None:
    for key, tensor in weights.items():
        if tensor.shape != wanted[key].shape:
            raise ZslError(
                f"{path} is not the published model: {published.THEIR_NAMES[key]} has the shape {tuple(tensor.shape)}, "
                f"not {tuple(wanted[key].shape)}."
            )
