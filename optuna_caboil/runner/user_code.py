"""The user's Python code: telling when it has changed, and running it under either Lightning."""

import hashlib
import importlib
import importlib.util
import inspect
import sys
from collections.abc import Iterable
from contextlib import suppress
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

_OLD, _NEW = "pytorch_lightning", "lightning.pytorch"
# An upgrade of these is no edit of the user's.
LIBRARIES = {*sys.stdlib_module_names, "torch", "lightning", _OLD} - {"__main__"}


def hash_sources(targets: Iterable[Any]) -> dict[str, str]:
    """With their base classes. Files go by their modules' names, so a project can be moved."""
    hashes = {}
    for target in targets:
        for defined in target.__mro__ if isinstance(target, type) else [target]:
            module = str(getattr(defined, "__module__", None))
            if module.partition(".")[0] in LIBRARIES:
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
    for name in [name for name in sys.modules if name.partition(".")[0] == _OLD]:
        del sys.modules[name]
    sys.modules[_OLD] = importlib.import_module(_NEW)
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
