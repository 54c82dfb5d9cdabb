"""The types of config values, and pydantic's findings as errors that name the key."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ByteSize,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    WrapValidator,
)

from optuna_caboil.tune.errors import BadKeyError, hint

_Section = TypeVar("_Section")

_SECONDS_IN = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PROBLEMS = {
    "missing": "is missing.",
    "float_": "expected a number, got {got}.",
    "finite_number": "expected a number, got {got}.",
    "int_": "expected a whole number, got {got}.",
    "bool_": "expected true or false, got {got}.",
    "string_": "expected text, got {got}.",
    "dict_type": "expected 'key: value' entries, got {got}.",
    "model_type": "expected 'key: value' entries, got {got}.",
    "list_type": "expected a list such as [a, b], got {got}.",
    "too_short": "expected a list such as [a, b], got {got}.",
    "greater_than_equal": "must be at least {ge:g}, got {got}.",
    "greater_than": "must be above {gt:g}, got {got}.",
    "less_than": "must be below {lt}, got {got}.",
    "byte_size": "expected a size such as 500MB or 20GB, got {got}.",
    "value_error": "{error}",
}


class Schema(BaseModel):
    """A section of a config. A key that is null counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @classmethod
    def read(cls, key: str, node: Any) -> Self:
        if isinstance(node, Mapping):
            refuse_unknown(key, node, cls.model_fields)
            node = without_nulls(node)
        return validated(cls, key, node)


def without_nulls(node: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in node.items() if value is not None}


def validated(kind: type[_Section], key: str, node: Any) -> _Section:
    try:
        return TypeAdapter(kind).validate_python(node)
    except ValidationError as error:
        found = error.errors()[0]
    path = ".".join([key, *(part for part in found["loc"] if isinstance(part, str))])
    problems = (text for name, text in _PROBLEMS.items() if found["type"].startswith(name))
    problem = next(problems, "cannot be {got}.")
    details = found.get("ctx", {})
    raise BadKeyError(path.strip("."), problem.format(got=repr(found["input"]), **details))


def refuse_unknown(key: str, node: Mapping[Any, Any], known: Collection[str]) -> None:
    for name in node:
        if name not in known:
            raise BadKeyError(f"{key}.{name}".lstrip("."), f"unknown key. {hint(name, known)}")


def one_of(spellings: Mapping[str, str] | Collection[str]) -> BeforeValidator:
    """Takes a word in any letter case, and with any separators. A mapping gives its meaning."""

    def bare(word: object) -> str:
        return re.sub(r"[-_ ]", "", str(word).lower())

    def choose(value: Any) -> str:
        for word in spellings:
            if bare(word) == bare(value):
                return spellings[word] if isinstance(spellings, Mapping) else word
        raise ValueError(f"{value!r} is not known. {hint(value, spellings)}")

    return BeforeValidator(choose)


def _number(value: Any) -> float:
    try:
        if not isinstance(value, bool) and math.isfinite(number := float(value)):
            return value if isinstance(value, int) else number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"expected a number, got {value!r}.")


def _seconds(value: Any) -> float:
    match = re.fullmatch(r"(\d*\.?\d+(?:e[+-]?\d+)?) *([smhd]?)", str(value).strip().lower())
    if match is None or not 0 < float(match[1]) < math.inf:
        raise ValueError(f"expected a positive time such as 90, 45m or 2h, got {value!r}.")
    return float(match[1]) * _SECONDS_IN[match[2]]


def _folder(value: Any) -> Path:
    if not isinstance(value, str | int | float) or value == "":
        raise ValueError(f"expected a folder, got {value!r}.")
    return Path(str(value)).expanduser().absolute()


_IS_NUMBER = BeforeValidator(_number)
ONE_OR_MORE = WrapValidator(
    lambda value, check: check(value if isinstance(value, list) else [value])
)

Number = Annotated[float, _IS_NUMBER]
Positive = Annotated[float, Field(gt=0), _IS_NUMBER]
NotNegative = Annotated[float, Field(ge=0), _IS_NUMBER]
Index = Annotated[int, Field(ge=0), _IS_NUMBER]
Count = Annotated[int, Field(ge=1), _IS_NUMBER]
Seed = Annotated[int, Field(ge=0, lt=2**32), _IS_NUMBER]
Seconds = Annotated[float, BeforeValidator(_seconds)]
Size = Annotated[float, BeforeValidator(lambda v: TypeAdapter(ByteSize).validate_python(str(v)))]
Text = Annotated[str, Field(min_length=1)]
Folder = Annotated[Path, BeforeValidator(_folder)]
