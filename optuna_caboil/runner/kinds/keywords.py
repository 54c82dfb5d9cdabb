"""Whether a constructor with ``**kwargs`` has any use for a keyword, as far as its source shows."""

import ast
import functools
import inspect
import re
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from optuna_caboil.runner.user_code import LIBRARIES

_DEEPEST = 4  # Calls through which the keywords are followed.
# These take any keyword and use none. A base class's constructor is looked at anyway.
_PASSING_ON = re.compile(r"(^|\.)(__init__|save_hyperparameters)$")


def takes(target: Any, name: str, depth: int = _DEEPEST) -> bool:
    """False only if it is sure to be swallowed: a callee that we cannot find may want it."""
    owners = [o for o in getattr(target, "__mro__", [target]) if o is not object]
    for owner in owners:
        with suppress(TypeError, ValueError):
            if name in inspect.signature(owner).parameters:
                return True
    own = [owner for owner in owners if str(owner.__module__).partition(".")[0] not in LIBRARIES]
    if not own or not depth or not _swallows(target):
        return True  # It says so itself if it has no use for it.
    try:
        if any(re.search(rf"\b{re.escape(name)}\b", _source_around(owner)) for owner in own):
            return True
        callees = [callee for owner in own for callee in _given_keywords(owner)]
    except (OSError, TypeError, SyntaxError, AttributeError, KeyError):
        return True
    return any(takes(callee, name, depth - 1) for callee in callees)


def _swallows(target: Any) -> bool:
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return False
    return any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters)


def _source_around(owner: Any) -> str:
    """Its whole file, as a helper may be given ``self.hparams``."""
    return inspect.getsource(inspect.getmodule(owner) or owner)


def _given_keywords(owner: Any) -> Iterator[Any]:
    """What its code calls with ``**``. Raises if one is no global name."""
    names = vars(inspect.getmodule(owner))
    for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(owner)))):
        if isinstance(node, ast.Call) and any(word.arg is None for word in node.keywords):
            first, *rest = (callee := ast.unparse(node.func)).split(".")
            if not _PASSING_ON.search(callee):
                yield functools.reduce(getattr, rest, names[first])
