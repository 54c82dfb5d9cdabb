"""The classes that a config names by ``_target_``: finding, checking and building them."""

import ast
import functools
import inspect
import logging
import re
import textwrap
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from inspect import Parameter
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from optuna_caboil.runner.mistakes import MistakeError, hint
from optuna_caboil.runner.user_code import LIBRARIES

# get_object logs each error before raising it, and we tell it in our own words.
logging.getLogger("hydra.utils").setLevel(logging.CRITICAL)

_NONE = Parameter.empty
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
_HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_convert_", "_recursive_")
_DEEPEST = 4  # Calls through which a constructor's keywords are followed.
# These take any keyword and use none. A base class's constructor is looked at anyway.
_PASSING_ON = re.compile(r"(^|\.)(__init__|save_hyperparameters)$")
_STEP = re.compile(r"forward|step$")  # The methods that are given a batch.


def instantiate(node: Any, **options: Any) -> Any:
    try:
        return hydra.utils.instantiate(node, **options)
    except InstantiationException as error:
        raise error.__cause__ or error from None


def locate(key: str, path: Any) -> Callable[..., Any]:
    """Import a class or function by its dotted path."""
    try:
        found = hydra.utils.get_object(str(path))
    except (ImportError, ValueError) as error:
        cause, (parent, _, name) = error.__cause__ or error, str(path).rpartition(".")
        problem = f"cannot import {path} ({type(cause).__name__}: {cause})."
        if isinstance(cause, ModuleNotFoundError) and cause.name == path and parent:
            names = (n for n in dir(hydra.utils.get_object(parent)) if not n.startswith("_"))
            problem = f"{parent} has no {name!r}. {hint(name, names)}"
        raise MistakeError(key, problem) from None
    if not callable(found):
        raise MistakeError(key, f"{path} is not a class or a function.")
    return found


def named_in(config: Any, key: str) -> Iterator[Any]:
    """The classes and functions that a config names under this key, at any depth."""
    if isinstance(config, dict) and key in config:
        with suppress(MistakeError):
            yield locate(key, config[key])
    for _, child in _children(config):
        yield from named_in(child, key)


def check_targets(config: Any, searched: Collection[str], is_whole: bool, at: str = "") -> None:
    """Import every ``_target_`` and match its arguments.

    Args:
        is_whole: Whether the config gives all arguments, as no main function can add any.
    """
    if isinstance(config, dict) and "_target_" in config:
        keys = (name.lstrip("+") for name in searched)
        own = [key.removeprefix(at) for key in keys if key.startswith(at)]
        try:
            _check_arguments(locate("_target_", config["_target_"]), config, own, is_whole)
        except MistakeError as error:
            is_searched = any(name.partition(".")[0] == error.key for name in own)
            section = "search_space." if is_searched else ""
            raise MistakeError(f"{section}{at}{error.key}", error.problem) from None
        if config.get("_recursive_") is False:
            return
    for name, child in _children(config):
        check_targets(child, searched, is_whole, f"{at}{name}.")


def refuse_unread(key: str, target: Any, name: str) -> None:
    """A searched argument that ``**kwargs`` swallows would be tuned for nothing but its luck."""
    if not _may_read(target, name):
        raise MistakeError(
            key,
            f"goes into the **kwargs of {target.__name__}, whose code never names it. "
            f"{hint(name, _parameters(target)[0])} "
            "If other code reads it, name it in the constructor's signature.",
        )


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
    if value is _NONE and target and (parameter := _parameter(locate(owner, target), argument)):
        return parameter.default
    return value


def _children(node: Any) -> Iterable[tuple[Any, Any]]:
    return node.items() if isinstance(node, dict) else enumerate(node if type(node) is list else ())


def _parameters(target: Any) -> tuple[dict[str, Parameter], bool]:
    """Those that it names, and whether it may take other keywords."""
    try:
        every = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):  # Some built-in callables publish no signature.
        return {}, True
    named = {p.name: p for p in every if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    return named, any(parameter.kind == parameter.VAR_KEYWORD for parameter in every)


def _parameter(target: Any, name: str) -> Parameter | None:
    """A constructor that takes ``**kwargs`` is taken to pass them on to its base class."""
    for constructor in getattr(target, "__mro__", [target]):
        named, takes_others = _parameters(constructor)
        if name in named or not takes_others:
            return named.get(name)
    return None


def _check_arguments(
    target: Any, node: Mapping[str, Any], searched: Collection[str], is_whole: bool
) -> None:
    named, takes_others = _parameters(target)
    for name in (name for name in node if name not in named and name not in _HYDRA_KEYS):
        if not takes_others:
            problem = f"{node['_target_']} has no such argument. {hint(name, named)}"
            raise MistakeError(str(name), problem)
        if name in searched:
            refuse_unread(name, target, name)
    needs_all = is_whole and not node.get("_partial_")
    for name, parameter in list(named.items())[len(node.get("_args_", ())) :]:
        if needs_all and name not in node and parameter.default is _NONE:
            raise MistakeError(name, f"is missing, and {node['_target_']} needs it.")
        kind = type(parameter.default) if parameter.annotation is _NONE else parameter.annotation
        wants_a_number = kind in (int, float, "int", "float")
        if wants_a_number and isinstance(text := node.get(name), str) and _NUMBER.fullmatch(text):
            raise MistakeError(name, f"is the text {text!r}, not a number. Remove its quotes.")


def _may_read(target: Any, name: str, depth: int = _DEEPEST) -> bool:
    """False only if the keyword is sure to be swallowed: code that we cannot find may want it."""
    owners = getattr(target, "__mro__", [target])
    own = [owner for owner in owners if str(owner.__module__).partition(".")[0] not in LIBRARIES]
    if not own or not depth or not _parameters(target)[1] or _parameter(target, name):
        return True  # It says so itself if it has no use for it.
    try:
        # The whole file, as a helper may be given ``self.hparams``.
        sources = (inspect.getsource(inspect.getmodule(owner) or owner) for owner in own)
        if any(re.search(rf"\b{re.escape(name)}\b", source) for source in sources):
            return True
        callees = [callee for owner in own for callee in _given_the_keywords(owner)]
    except (OSError, TypeError, SyntaxError, AttributeError, KeyError):
        return True
    return any(_may_read(callee, name, depth - 1) for callee in callees)


def _given_the_keywords(owner: Any) -> Iterator[Any]:
    """What its code calls with ``**``. Raises if one is no global name."""
    names = vars(inspect.getmodule(owner))
    tree = ast.parse(textwrap.dedent(inspect.getsource(owner)))
    # What a step spreads, as in ``self.model(**batch)``, is its own unless it is an attribute.
    methods = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    in_steps = {node for each in methods if _STEP.search(each.name) for node in ast.walk(each)}
    for node in ast.walk(tree):
        spread = [ast.unparse(w.value) for w in getattr(node, "keywords", ()) if w.arg is None]
        if isinstance(node, ast.Call) and any("self." in s or node not in in_steps for s in spread):
            first, *rest = (callee := ast.unparse(node.func)).split(".")
            if not _PASSING_ON.search(callee):
                yield functools.reduce(getattr, rest, names[first])
