"""A finished run, opened as a model."""

import torch

from zsltool.backbone.network import Backbone
from zsltool.backbone.stored import restore_backbone
from zsltool.errors import ZslError
from zsltool.features.encoder import Encoder
from zsltool.heads.code import own_sources, sources_digest
from zsltool.heads.registry import Method, method_file
from zsltool.model.model import Model, strip_prefix
from zsltool.model.reader import Reader
from zsltool.runtime.hardware import Hardware
from zsltool.store import personal
from zsltool.store.fits import read_fit
from zsltool.store.lessons import read_memory
from zsltool.store.run import METHOD_FILE, READER, RunFolder


def users_method(name: str) -> Method:
    """The method that the user names. That is what makes a file of code their own."""
    method = Method.named(name)
    if method.sources:
        personal.write("methods", _trust_key(method.name, method.sources), "")
    return method


def _trust_key(name: str, sources: dict[str, bytes]) -> str:
    return f"{method_file(name)} {sources_digest(sources)}"


def run_method(run: RunFolder, trust_code: bool) -> Method:
    """A run may come from a stranger, who decides all that is in it and beside it.

    So its code is run only if this user has named the very same files before and still has them, or says so.
    """
    name = run.plan.method
    if (path := method_file(name)) is None:
        return Method.built_in(name)
    sources = run.sources(path.name)
    named = personal.read("methods", _trust_key(name, sources)) is not None
    if not (trust_code or (named and path.is_file() and own_sources(path) == sources)):
        raise ZslError(
            f"The run {run.name} needs the code of {path}, which you have not trained with here, or which has "
            f"changed. It holds a copy, {run.folder / METHOD_FILE}: read it, and give --trust-code to run it."
        )
    return Method.of_sources(name, sources)


def load_model(run: RunFolder, device: str = "auto", trust_code: bool = False) -> Model:
    record, method = run.record, run_method(run, trust_code)
    recipe, weights = record.plan.recipe.only(record.settings["blocks"]), read_fit(run)
    hardware = Hardware.choose(device, "auto" if record.precision == "bfloat16" else "float32")
    tuned = strip_prefix("backbone", weights)

    def pretrained() -> Backbone:
        return restore_backbone(recipe, run.backbone_file())

    def fine_tuned() -> Backbone:
        network = pretrained()
        network.load_state_dict(tuned, strict=False)
        return network

    # The features keep the precision that they were extracted in, which need not be the head's.
    extracting = Hardware.choose(device, "auto" if recipe.precision == "bfloat16" else "float32")
    encoder = Encoder(pretrained, recipe, extracting) if recipe.has_backbone else None
    if tuned:
        encoder = Encoder(fine_tuned, recipe, hardware, finder=encoder)
    settings = method.head_type.Settings.parse(record.settings, method.name)
    model = Model(method.head_type, settings, recipe.taps, run.classes, run.word_vectors, hardware, encoder)
    model.load_trained_state(weights)
    if run.has(READER):
        stored = {name: torch.from_numpy(array) for name, array in run.arrays(READER).items()}
        model.reader = Reader(**stored).to(hardware.device)
    return model.with_decision(**record.decision.model_dump()).with_memory(read_memory(run))
