"""The classes that a config names by ``_target_``: finding, checking and building them."""

import inspect
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.runner.kinds.keywords import takes
from optuna_caboil.runner.mistakes import MistakeError, hint

# get_object logs each error before raising it, and we tell it in our own words.
logging.getLogger("hydra.utils").setLevel(logging.CRITICAL)

_NONE = inspect.Parameter.empty
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")


def check_targets(nodes: Mapping[str, Any], searched: Collection[str], *, is_whole: bool) -> None:
    """Import every ``_target_`` and match its arguments.

    Args:
        is_whole: Whether the config gives all arguments, as no main function can add any.
    """
    try:
        for key, node in nodes.items():
            for place, named in _with_targets(key, node):
                target = locate(f"{place}._target_", named["_target_"])
                _check_arguments(place, target, named, is_whole)
                for name in searched:
                    owner, _, argument = name.lstrip("+").rpartition(".")
                    if owner == place and argument not in _HYDRA_KEYS:
                        refuse_unread(name, target, argument)
    except MistakeError as error:
        if any(f"{name.lstrip('+')}.".startswith(f"{error.key}.") for name in searched):
            raise MistakeError(f"search_space.{error.key}", error.problem) from None
        raise


def refuse_unread(key: str, target: Any, name: str) -> None:
    """A searched argument that ``**kwargs`` swallows would be tuned for nothing but its luck."""
    if not takes(target, name):
        known = inspect.signature(target).parameters.values()
        near = hint(
            name, [p.name for p in known if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        )
        raise MistakeError(
            f"search_space.{key}",
            f"goes into the **kwargs of {target.__name__}, whose code never names it. {near} "
            "If other code reads it, name it in the constructor's signature.",
        )


def instantiate(node: Any, **options: Any) -> Any:
    try:
        return hydra.utils.instantiate(node, **options)
    except InstantiationException as error:
        raise error.__cause__ or error from None


def locate(key: str, path: Any) -> Callable[..., Any]:
    """Import a class or function by its dotted path."""
    parts = str(path).split(".")
    if len(parts) < 2 or not all(part.isidentifier() for part in parts):
        raise MistakeError(key, f"expected a dotted path such as model.Net, got {path!r}.")
    try:
        found = hydra.utils.get_object(path)
    except ImportError as error:
        raise MistakeError(key, _why_not_found(parts, error.__cause__ or error)) from None
    if not callable(found):
        raise MistakeError(key, f"{path} is not a class or a function.")
    return found


def named_in(node: Any, key: str) -> Iterator[Any]:
    """The classes and functions that a config names under this key, at any depth."""
    if isinstance(node, dict) and key in node:
        with suppress(MistakeError):
            yield locate(key, node[key])
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from named_in(child, key)


def values_in(config: DictConfig, names: Iterable[str]) -> dict[str, Any]:
    """Each one's fixed value, or else its constructor's default. One with neither is left out."""
    values = {name: _value(config, name.lstrip("+")) for name in names}
    return {name: value for name, value in values.items() if value is not _NONE}


def _value(config: DictConfig, path: str) -> Any:
    owner, _, argument = path.rpartition(".")
    try:
        value = OmegaConf.select(config, path, default=_NONE, throw_on_missing=True)
        if OmegaConf.is_config(value):
            return OmegaConf.to_container(
                value, resolve=True, throw_on_missing=True, enum_to_str=True
            )
        target = OmegaConf.select(config, f"{owner}._target_") if owner else None
    except OmegaConfBaseException:  # It is ???, or stands for a value that only the search sets.
        return _NONE
    return _default(locate(owner, target), argument) if value is _NONE and target else value


def _default(target: Any, argument: str) -> Any:
    """A constructor that takes ``**kwargs`` is taken to pass them on to its base class."""
    for constructor in target.__mro__ if isinstance(target, type) else [target]:
        try:
            parameters = inspect.signature(constructor).parameters
        except (TypeError, ValueError):
            break
        if argument in parameters:
            return parameters[argument].default
        if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters.values()):
            break
    return _NONE


def _why_not_found(parts: list[str], cause: BaseException) -> str:
    """Tell a misspelt name from a module that fails while it is imported."""
    parent, count = None, 0
    with suppress(ImportError):
        while count < len(parts) - 1:
            parent = hydra.utils.get_object(".".join(parts[: count + 1]))
            count += 1
    missing = ".".join(parts[: count + 1])
    is_absent = isinstance(cause, ModuleNotFoundError) and cause.name == missing
    if not is_absent and (parent is None or inspect.ismodule(parent)):
        return f"importing {missing} failed: {type(cause).__name__}: {cause}"
    if parent is None:
        return (
            f"cannot import {'.'.join(parts)}: there is no module {missing!r} beside the task "
            "file, in the working folder or among the installed packages."
        )
    names = [name for name in dir(parent) if not name.startswith("_")]
    return f"{'.'.join(parts[:count])} has no {parts[count]!r}. {hint(parts[count], names)}"


def _with_targets(key: str, node: Any) -> Iterator[tuple[str, dict[str, Any]]]:
    if isinstance(node, dict) and "_target_" in node:
        yield key, node
        if node.get("_recursive_") is False:
            return
    if isinstance(node, dict | list):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from _with_targets(f"{key}.{name}", child)


def _check_arguments(
    key: str, target: Callable[..., Any], node: Mapping[str, Any], is_whole: bool
) -> None:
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
                raise MistakeError(f"{key}.{name}", problem)
    for parameter in named:
        value = node.get(parameter.name)
        if isinstance(value, str) and _NUMBER.fullmatch(value) and _wants_a_number(parameter):
            problem = f"is the text {value!r}, not a number. Remove its quotes."
            raise MistakeError(f"{key}.{parameter.name}", problem)
    if is_whole and not node.get("_partial_"):
        for parameter in named[len(node.get("_args_", ())) :]:
            if parameter.default is parameter.empty and parameter.name not in node:
                problem = f"is missing, and {node['_target_']} needs it."
                raise MistakeError(f"{key}.{parameter.name}", problem)


def _wants_a_number(parameter: inspect.Parameter) -> bool:
    if parameter.annotation is parameter.empty:
        return type(parameter.default) in (int, float)
    return parameter.annotation in (int, float, "int", "float")
