"""What is known of a parameter from its name. The facts are in ``kinds.toml``."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

# Under such a prefix a familiar name means something else, as in ``batch_norm.momentum``.
_OTHER_OWNER = re.compile(r"bn|\w*norm|ema|eval\w*|valid\w*|(val|test)(_\w+)?")


@dataclass(frozen=True)
class Kind:
    """A kind of parameter, such as a learning rate.

    Args:
        spellings: A pattern for the last dotted part of a name, in lower case with underscores.
        scale: Where equal moves have like effects. ``1-x`` is the logarithm of 1 minus the value.
        limits: No search should go beyond these of its own accord.
        typical: A range that people search, for when there is no value to start from.
        step: A move that makes a difference: a factor, or on a linear scale a distance.
        matters: 3 is tuned first and 2 next. 1 is not worth tuning in under about 20 runs,
            and 0 is searched only if the user gives it a range.
        usual: A value that is good in most tasks. Few kinds have one, as a wrong one costs much.
        can_be_off: Whether 0 switches it off.
        is_rate: Whether it sets how fast a run learns.
        late_gain: How much more a run gains late at the top of a wide range than at its bottom, as
            the logarithm of a ratio. The runs of a study soon overrule it.
        length_power: A run's number of steps may go with this power of it.
        ambiguous: Spellings that count only in the ``field`` and with the ``values`` given here.
    """

    name: str
    spellings: str
    scale: Literal["log", "linear", "1-x"]
    limits: tuple[float, float]
    typical: tuple[float, float]
    step: float
    matters: int
    usual: float | None = None
    integer: bool = False
    can_be_off: bool = False
    is_rate: bool = False
    late_gain: float = 0.0
    length_power: int = 0
    ambiguous: str | None = None
    field: str | None = None
    values: tuple[float, float] | None = None


_TABLE = tomllib.loads(files(__package__).joinpath("kinds.toml").read_text(encoding="utf-8"))
_FIELDS: dict[str, str] = _TABLE.pop("fields")


def _as_field(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


KINDS = {
    name: Kind(name, **{k: _as_field(v) for k, v in row.items()}) for name, row in _TABLE.items()
}


def kind_of(name: str, neighbours: Iterable[str] = (), value: float | None = None) -> Kind | None:
    """The kind of a parameter, or None if its name is unknown or stays ambiguous.

    Args:
        name: Such as ``lr``, ``--weight-decay``, ``optim.lr`` or ``learningRate``.
        neighbours: The task's other names, searched or not. Beside ``max_depth``, for example,
            ``gamma`` is boosting's split loss.
        value: One that the parameter takes. ``eps`` is Adam's only if it is tiny.
    """
    *prefix, last = _parts(name)
    if any(_OTHER_OWNER.fullmatch(part) for part in prefix):
        return None
    context = [*prefix, *(part for other in neighbours if other != name for part in _parts(other))]
    for kind in KINDS.values():
        if re.fullmatch(kind.spellings, last):
            return kind
        if kind.ambiguous and re.fullmatch(kind.ambiguous, last) and _fits(kind, context, value):
            return kind
    return None


def _parts(name: str) -> list[str]:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[- ]", "_", name.lstrip("-+")).lower()
    return re.split(r"[./:]|__", words)


def _fits(kind: Kind, context: list[str], value: float | None) -> bool:
    if kind.field and not any(re.fullmatch(_FIELDS[kind.field], part) for part in context):
        return False
    return kind.values is None or (value is not None and kind.values[0] <= value <= kind.values[1])
