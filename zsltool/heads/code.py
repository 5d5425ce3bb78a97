"""A method's code: which files it is made of, and running a user's own."""

import ast
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from zsltool.config.recipe import fingerprint
from zsltool.errors import ZslError

Sources = dict[str, bytes]
"""Python files by their paths, which start at the folder of the method's file."""

_PACKAGE = Path(__file__).resolve().parents[1]
_SHAPING = ("features/", "model/", "training/", "protocol/", "backbone/", "metrics", "data/transforms.py")
"""The parts of zsltool, besides the head, that decide what a run learns from given data."""


def _imported_paths(path: Path, roots: Sequence[Path]) -> Iterator[Path]:
    """Each import in the file as a path without its ending, for every folder that it could be in."""
    try:
        tree = ast.parse(path.read_bytes())
    except (SyntaxError, ValueError):  # Running the file reports it.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import | ast.ImportFrom):
            level, module = getattr(node, "level", 0), getattr(node, "module", None) or ""
            for alias in node.names:
                parts = f"{module}.{alias.name}".strip(".").split(".")
                absolute = [_PACKAGE.parent] if parts[0] == _PACKAGE.name else roots
                for folder in path.parents[level - 1 : level] if level else absolute:
                    yield from (folder.joinpath(*parts[:end]) for end in range(1, len(parts) + 1))


def _with_imports(file: Path, roots: Sequence[Path]) -> list[Path]:
    """The file, and all that it imports from `roots` and from zsltool's heads, directly or not."""
    found = [file]
    for path in found:
        if path.is_relative_to(_PACKAGE) and not path.is_relative_to(_PACKAGE / "heads"):
            continue
        for stem in dict.fromkeys(_imported_paths(path, roots)):
            found += [f for f in (stem.with_suffix(".py"), stem / "__init__.py") if f not in found and f.is_file()]
    return found


def own_sources(path: Path) -> Sources:
    """A user's file, and the modules in and below its folder that it imports."""
    files = [file for file in _with_imports(path, [path.parent]) if not file.is_relative_to(_PACKAGE) or file == path]
    return {f.relative_to(path.parent).as_posix(): f.read_bytes() for f in files if f.is_relative_to(path.parent)}


def sources_digest(sources: Sources) -> str:
    return fingerprint({name: code.replace(b"\r\n", b"\n").hex() for name, code in sources.items()})


@cache
def _package_files() -> Sources:
    """Read once, since a module that is edited later stays as it was imported."""
    return {file.relative_to(_PACKAGE).as_posix(): file.read_bytes() for file in _PACKAGE.rglob("*.py")}


def code_digest(head_type: type) -> str:
    """Of the code that shapes a run of this head: its file, what that imports, and the protocol around it.

    Installed libraries do not count, and neither do other heads.
    """
    return _module_digest(head_type.__module__)


@cache
def _module_digest(module: str) -> str:
    installed = [Path(folder).resolve() for folder in (*sysconfig.get_paths().values(), *site.getsitepackages())]
    roots = [root for root in map(Path.resolve, map(Path, sys.path)) if not any(map(root.is_relative_to, installed))]
    start = Path(sys.modules[module].__file__ or "")
    files = _with_imports(start, [start.parent, *roots]) if start.is_file() else []
    imported = {file.relative_to(_PACKAGE).as_posix() for file in files if file.is_relative_to(_PACKAGE / "heads")}
    ours = {name: code for name, code in _package_files().items() if name in imported or name.startswith(_SHAPING)}
    others = {
        f"{n}/{file.name}": file.read_bytes() for n, file in enumerate(f for f in files if _PACKAGE not in f.parents)
    }
    return sources_digest(ours | others)


class _Neighbours(MetaPathFinder, Loader):
    """Lets a method's file import its neighbours, from the same sources that a run keeps."""

    def __init__(self, package: str, folder: Path, sources: Sources) -> None:
        self.package, self.folder, self.sources = package, folder, sources

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        stem = name.removeprefix(f"{self.package}.").replace(".", "/")
        is_package = any(file.startswith(f"{stem}/") for file in self.sources)
        file = f"{stem}/__init__.py" if is_package else f"{stem}.py"
        return (
            ModuleSpec(name, self, origin=file, is_package=is_package) if is_package or file in self.sources else None
        )

    def exec_module(self, module: ModuleType) -> None:
        file = str(module.__spec__ and module.__spec__.origin)
        module.__file__ = str(self.folder / file)
        exec(compile(self.sources.get(file, b""), module.__file__, "exec"), vars(module))


def load_module(path: Path, sources: Sources) -> ModuleType:
    """Run a user's file, once for each version of its sources."""
    name = f"zsltool_method_{sources_digest(sources)[:16]}"
    if name not in sys.modules:
        # Another method, or an earlier version of this one, may have had neighbours of the same names.
        for other, module in list(sys.modules.items()):
            if isinstance(getattr(module, "__loader__", None), _Neighbours) and not other.startswith("zsltool_method_"):
                del sys.modules[other]
        sys.meta_path.insert(0, neighbours := _Neighbours(name, path.parent, sources))
        sys.modules[name] = module_from_spec(ModuleSpec(name, neighbours, origin=path.name, is_package=True))
        try:
            neighbours.exec_module(sys.modules[name])
        except Exception as error:
            del sys.modules[name]
            raise ZslError(f"{path} failed to load ({type(error).__name__}: {error}). Mend the file.") from error
    return sys.modules[name]
