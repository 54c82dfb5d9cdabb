"""The classes that a config names by ``_target_``: finding, checking and building them."""

import importlib
import inspect
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
from hydra.errors import InstantiationException

from optuna_caboil.tune.errors import BadKeyError, hint
from optuna_caboil.tune.projects.lightning_alias import alias_pytorch_lightning

_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")


def make_importable(code_dir: Path | str | None) -> None:
    """Let ``_target_`` name code in the working folder or in this one."""
    for folder in (os.getcwd(), code_dir):
        if folder is not None and str(folder) not in sys.path:
            sys.path.insert(0, str(folder))
    alias_pytorch_lightning()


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


def check_targets(nodes: Mapping[str, Any], searched: Collection[str]) -> None:
    """Import every ``_target_`` and match its arguments."""
    try:
        for key, node in nodes.items():
            _check_node(key, node)
    except BadKeyError as error:
        if any(f"{name.lstrip('+')}.".startswith(f"{error.key}.") for name in searched):
            raise BadKeyError(f"search_space.{error.key}", error.problem) from None
        raise


def instantiate(node: Any, **options: Any) -> Any:
    try:
        return hydra.utils.instantiate(node, **options)
    except InstantiationException as error:
        raise error.__cause__ or error from None


def build(node: Any) -> Any:
    return instantiate(node, _convert_="all") if node else None


def listed(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.values())
    return value if isinstance(value, list) else [] if value is None else [value]


def locate(key: str, path: Any) -> Callable[..., Any]:
    """Import a class or function by its dotted path.

    Hydra's own lookup cannot tell a misspelt name from a module that fails while it is imported.
    """
    parts = str(path).split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise BadKeyError(key, f"expected a dotted path such as model.Net, got {path!r}.")
    found = _import(key, parts[0])
    if found is None:
        raise BadKeyError(
            key,
            f"cannot import {path}: there is no module {parts[0]!r} beside the task file, in the "
            "working folder or among the installed packages.",
        )
    for index, part in enumerate(parts[1:], start=1):
        parent = ".".join(parts[:index])
        if hasattr(found, part):
            found = getattr(found, part)
        elif hasattr(found, "__path__") and (module := _import(key, f"{parent}.{part}")):
            found = module
        else:
            names = [name for name in dir(found) if not name.startswith("_")]
            raise BadKeyError(key, f"{parent} has no {part!r}. {hint(part, names)}")
    if not callable(found):
        raise BadKeyError(key, f"{path} is not a class or a function.")
    return found


def _import(key: str, name: str) -> Any:
    try:
        return importlib.import_module(name)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == name:
            return None
        problem = f"importing {name} failed: {type(error).__name__}: {error}"
        raise BadKeyError(key, problem) from None


def _check_node(key: str, node: Any) -> None:
    if isinstance(node, dict) and "_target_" in node:
        _check_arguments(key, locate(f"{key}._target_", node["_target_"]), node)
        if node.get("_recursive_") is False:
            return
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            _check_node(f"{key}.{name}", child)


def _check_arguments(key: str, target: Callable[..., Any], node: Mapping[str, Any]) -> None:
    try:
        parameters = list(inspect.signature(target).parameters.values())
    except (TypeError, ValueError):  # Some built-in callables publish no signature.
        return
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    known = [parameter.name for parameter in named]
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        for name in node:
            if name not in known and name not in _HYDRA_KEYS:
                problem = f"{node['_target_']} has no such argument. {hint(name, known)}"
                raise BadKeyError(f"{key}.{name}", problem)
    for parameter in named:
        value = node.get(parameter.name)
        if isinstance(value, str) and _NUMBER.fullmatch(value) and _wants_a_number(parameter):
            problem = f"is the text {value!r}, not a number. Remove its quotes."
            raise BadKeyError(f"{key}.{parameter.name}", problem)
    if not node.get("_partial_"):
        for parameter in named[len(node.get("_args_", ())) :]:
            if parameter.default is parameter.empty and parameter.name not in node:
                problem = f"is missing, and {node['_target_']} needs it."
                raise BadKeyError(f"{key}.{parameter.name}", problem)


def _wants_a_number(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) in (int, float)
    return parameter.annotation in (int, float, "int", "float")
