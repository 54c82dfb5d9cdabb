"""The source files of a task's classes, by their hashes."""

import hashlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.projects.targets import locate

# An upgrade of these is no edit of the user's.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "lightning", "pytorch_lightning"} - {"__main__"}


def named_in(node: Any, key: str) -> Iterator[Any]:
    """The classes and functions that a config names under this key, at any depth."""
    if isinstance(node, dict) and key in node:
        with suppress(BadKeyError):
            yield locate(key, node[key])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from named_in(child, key)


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
                content = b"\n".join(path.read_bytes().splitlines())  # Git may change line ends.
                hashes["/".join([*folders, path.name])] = hashlib.sha256(content).hexdigest()[:16]
    return hashes
