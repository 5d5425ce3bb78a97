"""What a user asks of a training stage, and the settings that this amounts to."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from zsltool.config import presets
from zsltool.config.overrides import read_overrides
from zsltool.config.settings import RunSettings
from zsltool.config.workspace import Location
from zsltool.data.record import Dataset
from zsltool.data.words import FROM_TEXT, attribute_vectors, encoded_attribute_names
from zsltool.errors import UsageError
from zsltool.heads.registry import Method, full_name
from zsltool.store.models import users_method
from zsltool.training.board import require_tensorboard

Config = Location | Mapping[str, Any]
"""A TOML file of settings, or the settings themselves."""


@dataclass(frozen=True)
class Request:
    method: str | None = None
    name: str | None = None
    preset: str | None = None
    word_vectors: Location = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    becomes_current: bool = True
    label: str = ""
    """Words for a name that is not given, which tell the run from its fellows."""
    existing: Mapping[str, str] = field(default_factory=dict)
    """Runs' names by their fingerprints. Where no name is given, one of these serves if it is the same run."""

    @classmethod
    def of(
        cls,
        method: str | None,
        name: str | None,
        preset: str | None,
        word_vectors: Location,
        config: Config,
        settings: Mapping[str, Any],
    ) -> "Request":
        presets.check_preset(preset)
        given = config if isinstance(config, Mapping) else read_overrides(Path(config) if config else None, ())
        words = word_vectors if not word_vectors or str(word_vectors) == FROM_TEXT else Path(word_vectors).absolute()
        return cls(method and full_name(method), name, preset, words, {**given, **settings})

    def chosen_method(self, has_tokens: bool = True) -> Method:
        """The one named, or else the default for such features."""
        default = presets.DEFAULT_METHOD if has_tokens else presets.POOLED_METHOD
        method = users_method(self.method or (presets.PAPER_METHOD if self.preset else default))
        if self.word_vectors and not method.reads_word_vectors:
            raise UsageError(f"{method.short_name} reads no word vectors. Leave out --word-vectors.")
        return method

    def settings(
        self,
        method: Method,
        dataset: str,
        blocks: tuple[int, ...] = (1,),
        finetunes: bool = False,
        inherited: Mapping[str, Any] | None = None,
    ) -> RunSettings:
        """The method's defaults, under the inherited values or the preset, under the user's own.

        Unless those name blocks, the head chooses among `blocks`.
        """
        base = presets.paper_settings(method.name, dataset) if self.preset else inherited or {}
        values = method.usable(base, finetunes) | {"gamma": None} | dict(self.overrides)
        if values.get("blocks") is None:
            values["blocks"] = method.head_type.blocks_read(blocks, method.settings(values, finetunes).head)
        settings = method.settings(values, finetunes)
        if settings.training and settings.training.tensorboard:
            require_tensorboard()
        return settings

    def words(self, data: Dataset) -> np.ndarray | None:
        if str(self.word_vectors) == FROM_TEXT:
            return encoded_attribute_names(data.classes, data.source.text_encoder)
        return attribute_vectors(Path(self.word_vectors), data.classes.attribute_names) if self.word_vectors else None

    def options(self) -> dict[str, Any]:
        """The command-line options that ask for the same."""

        def text(value: Any) -> str:
            return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)

        assignments = [f"{key}={text(value)}" for key, value in self.overrides.items()]
        return {"method": self.method, "preset": self.preset, "word_vectors": self.word_vectors, "set": assignments}
