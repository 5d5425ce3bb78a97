"""Methods by name, and users' own as FILE.py:CLASS. A method is a head's class, with its name and its code."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zsltool.config.settings import RunSettings
from zsltool.errors import UsageError, ZslError
from zsltool.heads.base import Head
from zsltool.heads.baselines import APN, Baseline
from zsltool.heads.code import Sources, load_module, own_sources
from zsltool.heads.dppn.head import DPPN
from zsltool.heads.dppn.hybrid import DPPNHybrid
from zsltool.heads.eszsl import ESZSL
from zsltool.heads.generative.cada_vae import CADAVAE
from zsltool.heads.generative.clswgan import CLSWGAN
from zsltool.heads.prototype import Prototype
from zsltool.heads.psvma.head import PSVMA
from zsltool.heads.psvma.hybrid import PSVMAHybrid
from zsltool.heads.ranking import ALE, SJE, DeViSE
from zsltool.heads.sae import SAE

METHODS: dict[str, type[Head]] = {
    "psvma-hybrid": PSVMAHybrid,
    "psvma+": PSVMA,
    "dppn-hybrid": DPPNHybrid,
    "dppn": DPPN,
    "baseline": Baseline,
    "apn": APN,
    "eszsl": ESZSL,
    "ale": ALE,
    "devise": DeViSE,
    "sje": SJE,
    "sae": SAE,
    "cada-vae": CADAVAE,
    "f-clswgan": CLSWGAN,
    "prototype": Prototype,
}


def method_file(name: str) -> Path | None:
    """The file of a user's own method."""
    path = name.rpartition(":")[0]
    return Path(path) if path.endswith(".py") else None


def full_name(name: str) -> str:
    """A method's own spelling, or FILE.py:CLASS with an absolute path."""
    if path := method_file(name):
        if not path.is_file():
            raise UsageError(f"--method {name}: there is no file {path}.")
        return f"{path.resolve()}:{name.rpartition(':')[2]}"
    if name.lower() not in METHODS:
        close = difflib.get_close_matches(name.lower(), METHODS, 1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise UsageError(f"There is no method '{name}'{hint}. --method takes {', '.join(METHODS)} or FILE.py:CLASS.")
    return name.lower()


@dataclass(frozen=True)
class Method:
    name: str
    head_type: type[Head]
    sources: Sources | None = None
    """For a user's own method: its file, and the neighbours that it imports."""

    @classmethod
    def named(cls, name: str) -> "Method":
        """The method that a user names. Their own file is run."""
        name = full_name(name)
        return cls.of_sources(name, own_sources(path)) if (path := method_file(name)) else cls.built_in(name)

    @classmethod
    def built_in(cls, name: str) -> "Method":
        if name not in METHODS:
            raise ZslError(f"This zsltool has no method '{name}'. Upgrade zsltool.")
        return cls(name, METHODS[name])

    @classmethod
    def of_sources(cls, name: str, sources: Sources) -> "Method":
        """Run `sources` in place of what the method's files hold now."""
        path, _, class_name = name.rpartition(":")
        found = getattr(load_module(Path(path), sources), class_name, None)
        if not (isinstance(found, type) and issubclass(found, Head)):
            raise UsageError(f"{path} has no subclass of zsltool.heads.base.Head named '{class_name}'. Check --method.")
        return cls(name, found, sources)

    @property
    def short_name(self) -> str:
        return self.name.rpartition(":")[2].lower()

    @property
    def reads_word_vectors(self) -> bool:
        return self.sources is not None or issubclass(self.head_type, PSVMA)

    def settings(self, values: Mapping[str, Any], finetunes: bool = False) -> RunSettings:
        """The method's defaults, under `values`."""
        head = self.head_type
        values = {**head.training_defaults, **values}
        return RunSettings.parse(values, self.name, head.Settings, not head.is_closed_form(), finetunes)

    def usable(self, values: Mapping[str, Any], finetunes: bool = False) -> dict[str, Any]:
        """Those of the values that this method and stage read."""
        known = self.settings({}, finetunes).values()
        return {key: value for key, value in values.items() if key in known}
