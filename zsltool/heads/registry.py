"""Methods by name, and users' own as FILE.py:CLASS."""

import difflib
import sys
import types
from pathlib import Path

from zsltool.config.recipe import fingerprint
from zsltool.errors import UsageError, ZslError
from zsltool.heads.base import Head
from zsltool.heads.baselines import APN, Baseline
from zsltool.heads.dppn.head import DPPN
from zsltool.heads.eszsl import ESZSL
from zsltool.heads.prototype import Prototype
from zsltool.heads.psvma.head import PSVMA

METHODS: dict[str, type[Head]] = {
    "psvma+": PSVMA,
    "dppn": DPPN,
    "baseline": Baseline,
    "apn": APN,
    "eszsl": ESZSL,
    "prototype": Prototype,
}


def method_file(method: str) -> Path | None:
    """The file of a user's own method."""
    path = method.rpartition(":")[0]
    return Path(path) if path.endswith(".py") else None


def full_method(method: str) -> str:
    """A method's own spelling, or FILE.py:CLASS with an absolute path."""
    if path := method_file(method):
        if not path.is_file():
            raise UsageError(f"--method {method}: there is no file {path}.")
        return f"{path.resolve()}:{method.rpartition(':')[2]}"
    if method.lower() not in METHODS:
        close = difflib.get_close_matches(method.lower(), METHODS, 1)
        hint = f" (did you mean {close[0]}?)" if close else ""
        raise UsageError(f"There is no method '{method}'{hint}. --method takes {', '.join(METHODS)} or FILE.py:CLASS.")
    return method.lower()


def head_class(method: str, code: bytes | None = None) -> type[Head]:
    """For a user's own method, `code` is run in place of its file's present content."""
    if (path := method_file(method)) is None:
        if method not in METHODS:
            raise ZslError(f"This zsltool has no method '{method}'. Upgrade zsltool.")
        return METHODS[method]
    code = path.read_bytes() if code is None else code
    name = f"zsltool_method_{fingerprint(code.hex())[:16]}"
    if name not in sys.modules:
        module = sys.modules[name] = types.ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except Exception as error:
            del sys.modules[name]
            raise ZslError(f"{path} failed to load ({type(error).__name__}: {error}). Mend the file.") from error
    found = getattr(sys.modules[name], class_name := method.rpartition(":")[2], None)
    if not (isinstance(found, type) and issubclass(found, Head)):
        raise UsageError(f"{path} has no subclass of zsltool.heads.base.Head named '{class_name}'. Check --method.")
    return found
