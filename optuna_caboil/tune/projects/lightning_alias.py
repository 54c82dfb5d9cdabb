"""Let a model written for ``pytorch_lightning`` run unchanged.

That package and ``lightning.pytorch`` are one code base under two names, but each refuses the
other's classes. In the application's own processes, the first name is made to import the second.
"""

import importlib
import importlib.util
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

_OLD, _NEW = "pytorch_lightning", "lightning.pytorch"


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != _OLD or not importlib.util.find_spec(_renamed(name)):
            return None
        return ModuleSpec(name, self)

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(_renamed(module.__name__))


def _renamed(name: str) -> str:
    return _NEW + name.removeprefix(_OLD)


def alias_pytorch_lightning() -> None:
    if _OLD not in sys.modules and not any(isinstance(f, _Alias) for f in sys.meta_path):
        sys.meta_path.insert(0, _Alias())
