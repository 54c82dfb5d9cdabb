"""The user's Python code: making it importable, and telling when it has changed."""

import hashlib
import importlib
import importlib.util
import inspect
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_OLD, _NEW = "pytorch_lightning", "lightning.pytorch"
# An upgrade of these is no edit of the user's.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "lightning", _OLD} - {"__main__"}


def make_importable(code_dir: Path | str | None) -> None:
    """Let ``_target_`` name code in the working folder or in this one."""
    for folder in (os.getcwd(), code_dir):
        if folder is not None and str(folder) not in sys.path:
            sys.path.insert(0, str(folder))


@contextmanager
def forgetting_project_code() -> Iterator[None]:
    """The next job of a sweep may tune another project, with modules of the same names."""
    path, known = list(sys.path), set(sys.modules)
    try:
        yield
    finally:
        added = {Path(folder) for folder in sys.path if folder not in path}
        own = {name for name in sys.modules.keys() - known if _homes(name) & added}
        sys.path[:] = path
        for name in [name for name in sys.modules if name.partition(".")[0] in own]:
            del sys.modules[name]


def _homes(name: str) -> set[Path]:
    """The folders in which a module or package was found."""
    module = getattr(sys.modules[name], "__dict__", {})
    is_top_level = "." not in name
    places = is_top_level and (module.get("__path__") or [module.get("__file__")])
    return {Path(place).parent for place in places or () if place}


def hash_sources(targets: Iterable[Any]) -> dict[str, str]:
    """With their base classes. Files go by their modules' names, so a project can be moved."""
    hashes = {}
    for target in targets:
        for defined in target.__mro__ if isinstance(target, type) else [target]:
            module = str(getattr(defined, "__module__", None))
            if module.partition(".")[0] in _LIBRARIES:
                continue
            with suppress(TypeError, OSError):  # It has no source.
                path = Path(inspect.getfile(inspect.unwrap(defined)))
                folders = module.split(".")[: None if path.stem == "__init__" else -1]
                hashes["/".join([*folders, path.name])] = hash_source(path)
    return hashes


def hash_source(path: Path) -> str:
    content = b"\n".join(path.read_bytes().splitlines())  # Git may change line ends.
    return hashlib.sha256(content).hexdigest()[:16]


def alias_pytorch_lightning() -> None:
    """The two packages are one code base, but each refuses the other's classes."""
    if _OLD not in sys.modules and not any(isinstance(f, _Alias) for f in sys.meta_path):
        sys.meta_path.insert(0, _Alias())


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _OLD or not importlib.util.find_spec(_renamed(name)):
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_renamed(module.__name__))


def _renamed(name: str) -> str:
    return _NEW + name.removeprefix(_OLD)
