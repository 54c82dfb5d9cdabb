"""Typed reading of config values, with errors that name the key."""

import math
import re
from collections.abc import Collection, Mapping
from typing import Any

from optuna_caboil.tune.errors import BadKeyError, hint

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def mapping(key: str, value: Any, known: Collection[str] | None = None) -> dict[str, Any]:
    """The value as a dict. With ``known``, any other key in it is refused."""
    if not isinstance(value, Mapping):
        raise BadKeyError(key, f"expected 'key: value' entries, got {value!r}.")
    for name in value:
        if known is not None and name not in known:
            raise BadKeyError(f"{key}.{name}".lstrip("."), f"unknown key. {hint(name, known)}")
    return dict(value)


def number(key: str, value: Any, *, minimum: float = -math.inf) -> float:
    try:
        result = math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError):
        result = math.nan
    if not math.isfinite(result):
        raise BadKeyError(key, f"expected a number, got {value!r}.")
    if result < minimum:
        raise BadKeyError(key, f"must be at least {minimum:g}, got {value!r}.")
    return result


def integer(key: str, value: Any, *, minimum: float = -math.inf) -> int:
    result = number(key, value, minimum=minimum)
    if not result.is_integer():
        raise BadKeyError(key, f"expected a whole number, got {value!r}.")
    return int(result)


def seed(key: str, value: Any) -> int:
    result = integer(key, value, minimum=0)
    if result >= 2**32:
        raise BadKeyError(key, f"must be below 2**32, got {value!r}.")
    return result


def flag(key: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise BadKeyError(key, f"expected true or false, got {value!r}.")
    return str(value).lower() == "true"


def text(key: str, value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float) or value == "":
        raise BadKeyError(key, f"expected text, got {value!r}.")
    return str(value)


def choice(key: str, value: Any, known: Collection[str]) -> str:
    word = str(value).strip().lower()
    if word not in known:
        raise BadKeyError(key, f"{value!r} is not known. {hint(word, known)}")
    return word


def seconds(key: str, value: Any) -> float:
    """A positive duration such as ``90``, ``45m`` or ``2h``."""
    match = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *([smhd]?)", str(value).strip().lower())
    if match is None or not 0 < float(match[1]) < math.inf:
        raise BadKeyError(key, f"expected a positive time such as 90, 45m or 2h, got {value!r}.")
    return float(match[1]) * _SECONDS_IN[match[2]]
