"""Keeping what a config reads from the environment out of all that is printed or saved."""

import functools
import operator
import os
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from omegaconf import OmegaConf

_SECRET_NAME = re.compile(r"(?i)TOKEN($|_)|SECRET|PASSW|CREDENTIAL|(^|_)(API_?)?KEY$|_PASS$")
_READ = re.compile(r"oc\.env:\s*(\w+)")
_SHORTEST = 6  # A shorter value may well turn up by chance inside a text.
_GUARDED = "CABOIL_GUARDED_VARIABLES"  # Their names, which workers and ranks inherit.


def variables_read_by(config: str) -> tuple[str, ...]:
    return tuple(sorted(set(_READ.findall(config))))


def guard(names: Iterable[str]) -> None:
    """Take these variables for secrets whatever they are called, unless they hold a path."""
    secret = (name for name in names if not os.path.exists(os.environ.get(name, "")))
    os.environ[_GUARDED] = " ".join(secret)


def unresolved(node: Any, also: Collection[str] = ()) -> Any:
    """Put ``${oc.env:NAME}`` back for secrets, and for the variables in ``also``."""
    guarded = os.environ.get(_GUARDED, "").split()

    def is_secret(name: str, value: str) -> bool:
        return len(value) >= _SHORTEST and (name in guarded or bool(_SECRET_NAME.search(name)))

    variables = {
        name: value
        for name, value in sorted(os.environ.items(), key=lambda item: -len(item[1]))
        if value and (name in also or is_secret(name, value))
    }

    return _restored(node, variables) if variables else node


def _restored(node: Any, variables: Mapping[str, str]) -> Any:
    """The same object if it holds none of the values, so that its type is kept."""
    if isinstance(node, str):
        for name, value in variables.items():
            if value in node and (len(value) >= _SHORTEST or value == node):
                node = node.replace(value, f"${{oc.env:{name}}}")
        return node
    if OmegaConf.is_config(node):
        # Always a new one: a node is pickled with its parents, in which Hydra has resolved all.
        content = _restored(OmegaConf.to_container(node, resolve=True), variables)
        return OmegaConf.create(content, flags={"allow_objects": True})
    if isinstance(node, functools.partial):
        given = (node.args, node.keywords)
        arguments, options = restored = _restored(given, variables)
        return node if restored is given else functools.partial(node.func, *arguments, **options)
    if isinstance(node, Mapping):
        new = {key: _restored(item, variables) for key, item in node.items()}
        return node if all(new[key] is item for key, item in node.items()) else new
    if isinstance(node, list | tuple):
        items = [_restored(item, variables) for item in node]
        return node if all(map(operator.is_, items, node)) else items
    return node
