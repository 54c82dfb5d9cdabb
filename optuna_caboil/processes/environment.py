"""Keeping what a config reads from the environment out of all that is printed or saved."""

import functools
import itertools
import json
import operator
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from omegaconf import OmegaConf

_SECRET_NAME = re.compile(r"(?i)TOKEN($|_)|SECRET|PASSW|CREDENTIAL|(^|_)(API_?)?KEY$|_PASS$")
_READ = re.compile(r"oc\.env:\s*(\w+)")
_SHORTEST = 6  # A shorter value may well turn up by chance inside a text.
_GUARDED = "CABOIL_GUARDED_VARIABLES"  # Their names, which workers and ranks inherit.
# A secret that was typed into a command. The user is shown the last part of its variable's name.
_TYPED = re.compile(r"CABOIL_SECRET_\d+_(?=\w)")


def typed_variable(name: str, secret: str) -> str:
    """Keep a secret in a variable that nothing else uses. Returns the text that reads it."""
    variables = (f"CABOIL_SECRET_{number}_{name}" for number in itertools.count())
    variable = next(v for v in variables if os.environ.setdefault(v, secret) == secret)
    return f"${{oc.env:{variable}}}"


def with_public_names(node: Any) -> Any:
    """For whoever runs it later, a typed secret is in a variable such as ``HF_TOKEN``."""
    return _restored(node, lambda text: _TYPED.sub("", text))


def variables_read_by(config: str) -> tuple[str, ...]:
    return tuple(sorted(set(_READ.findall(config))))


def guard(names: Iterable[str]) -> None:
    """Take these variables for secrets whatever they are called, unless they hold a path."""
    os.environ[_GUARDED] = " ".join(names)


def unresolved(node: Any, also: Collection[str] = ()) -> Any:
    """Put ``${oc.env:NAME}`` back for secrets, and for the variables in ``also``."""
    hide = hider(also)
    return node if hide is _unchanged else _restored(node, hide)


def hider(also: Collection[str] = ()) -> Callable[[str], str]:
    """``unresolved`` for many texts. One without a secret is returned itself."""
    # Only now is it known which hold a path: a project's script may set PROJECT_ROOT itself.
    named = os.environ.get(_GUARDED, "").split()
    guarded = [name for name in named if not os.path.exists(os.environ.get(name, ""))]
    variables: dict[str, str] = {}
    for name, value in os.environ.items():
        is_secret = len(value) >= _SHORTEST and (name in guarded or _SECRET_NAME.search(name))
        if value and (is_secret or name in also or _TYPED.match(name)):
            # A program may print it in quotes, or as a URL spells it.
            spellings = (value, repr(value)[1:-1], json.dumps(value)[1:-1], unquote(value))
            variables |= dict.fromkeys(spellings, name)
    longest_first = sorted(variables.items(), key=lambda item: -len(item[0]))

    def hide(text: str) -> str:
        for value, name in longest_first:
            if value in text:
                variable = f"${{oc.env:{_TYPED.sub('', name)}}}"
                if len(value) >= _SHORTEST or value == text:
                    text = text.replace(value, variable)
                elif _TYPED.match(name):
                    text = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\.?\w)", variable, text)
        return text

    return hide if variables else _unchanged


def _unchanged(text: str) -> str:
    return text


def _restored(node: Any, hide: Callable[[str], str]) -> Any:
    """The same object if it holds none of the values, so that its type is kept."""
    if isinstance(node, str):
        return hide(node)
    if OmegaConf.is_config(node):
        # Always a new one: a node is pickled with its parents, in which Hydra has resolved all.
        content = _restored(OmegaConf.to_container(node, resolve=True), hide)
        return OmegaConf.create(content, flags={"allow_objects": True})
    if isinstance(node, functools.partial):
        given = (node.args, node.keywords)
        arguments, options = restored = _restored(given, hide)
        return node if restored is given else functools.partial(node.func, *arguments, **options)
    if isinstance(node, Mapping):
        new = {key: _restored(item, hide) for key, item in node.items()}
        return node if all(new[key] is item for key, item in node.items()) else new
    if isinstance(node, list | tuple):
        items = [_restored(item, hide) for item in node]
        return node if all(map(operator.is_, items, node)) else items
    return node
