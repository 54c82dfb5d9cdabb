"""One entry of a search space, in our own form, in Hydra's sweep grammar or as W&B writes it."""

import math
from typing import Annotated, Any, NamedTuple

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, RangeSweep
from hydra.errors import HydraException
from optuna.distributions import FloatDistribution, IntDistribution
from pydantic import Field

from optuna_caboil.tune.config import hydra_grammar
from optuna_caboil.tune.config.schema import (
    NotNegative,
    Number,
    Positive,
    Schema,
    one_of,
    refuse_unknown,
)
from optuna_caboil.tune.errors import BadKeyError

Numbers = FloatDistribution | IntDistribution

AUTO = "auto"  # In place of a range, which then follows from the parameter's kind and own value.

_TYPES = ("float", "uniform", "loguniform", "int", "categorical")
_EXAMPLE = "{type: float, low: 0, high: 1}"
_FORMS = f"{_EXAMPLE}, choice(a, b), range(1, 9) or tag(log, interval(1e-4, 1))"
_NO_LOG_STEP = "a log range cannot have a step. List choices instead."
_DEVIATIONS, _TAIL = 2, 0.023  # Each way: a normal or a beta is searched over its central 95%.
# W&B's distributions, each with the keys that it takes. Those that begin with "q_" also take q.
_DISTRIBUTIONS = {
    "constant": ("value",),
    **dict.fromkeys(["categorical", "categorical_w_probabilities"], ("values", "probabilities")),
    **dict.fromkeys(["int_uniform", "uniform", "q_uniform"], ("min", "max")),
    **dict.fromkeys(["log_uniform", "q_log_uniform", "inv_log_uniform"], ("min", "max")),
    **{f"{form}log_uniform_values": ("min", "max") for form in ("", "q_", "inv_")},
    **dict.fromkeys(["normal", "q_normal", "log_normal", "q_log_normal"], ("mu", "sigma")),
    **dict.fromkeys(["beta", "q_beta"], ("a", "b")),
}
_Choices = Annotated[list[Any], Field(min_length=1)]


class Range(NamedTuple):
    """What every form of a numeric entry comes to."""

    low: float
    high: float
    is_whole: bool = False
    log: bool = False
    step: float | None = None

    @property
    def distribution(self) -> Numbers:
        """Optuna's log ranges have no step, so their suggestions are rounded afterwards."""
        step = None if self.log else self.step
        if self.is_whole:
            return IntDistribution(int(self.low), int(self.high), self.log, int(step or 1))
        return FloatDistribution(self.low, self.high, self.log, step)


class _Entry(Schema):
    when: dict[str, Any] | None = None
    low: Number | None = None  # In W&B's form too, so that one override moves any range's end.
    high: Number | None = None


class _Ours(_Entry):
    type: Annotated[str, one_of(_TYPES)] | None = None
    log: bool | None = None
    step: Positive | None = None
    choices: _Choices | None = None


class _Wandb(_Entry):
    distribution: Annotated[str, one_of(list(_DISTRIBUTIONS))] | None = None
    value: Any = None
    values: _Choices | None = None
    probabilities: list[NotNegative] | None = None
    min: Number | None = None
    max: Number | None = None
    q: Positive = 1
    mu: Number = 0
    sigma: Positive = 1
    a: Positive = 1
    b: Positive = 1


def is_entry(node: dict[str, Any]) -> bool:
    """Whether a mapping describes one parameter, and is not a group of them."""
    # A model's own argument may be called "step" or "type"; then it holds a range of its own.
    known = {*_Ours.model_fields, *_Wandb.model_fields}
    if not all(map(_is_range, node.values())):
        return bool(node.keys() & known)
    lists = any(isinstance(node.get(key), list) for key in ("choices", "values", "value"))
    return lists and node.keys() <= known


def is_auto(entry: Any) -> bool:
    """Whether its range is left to us, but perhaps for one bound."""
    return list(entry) in (["low"], ["high"]) if isinstance(entry, dict) else entry == AUTO


def _is_range(value: Any) -> bool:
    is_sweep = isinstance(value, str) and ("(" in value or "," in value.strip("0123456789,"))
    return is_sweep or isinstance(value, dict | list | None)


def read_domain(key: str, entry: Any) -> Range | list[Any]:
    """A list holds choices."""
    entry = {"choices": entry} if isinstance(entry, list) else entry
    if isinstance(entry, str):
        found = _read_sweep(key, entry)
    elif not isinstance(entry, dict) or not entry:
        raise BadKeyError(key, f"expected a range such as {_EXAMPLE}, got {entry!r}.")
    else:
        is_wandb = entry.keys() & _Wandb.model_fields.keys() - _Entry.model_fields.keys()
        is_ours = not is_wandb or entry.keys() & {"type", "choices"}
        found = _read_ours(key, entry) if is_ours else _read_wandb(key, entry)
    if isinstance(found, Range):
        if found.low > found.high:
            raise BadKeyError(key, f"it begins at {found.low:g}, above its end {found.high:g}.")
        if found.log and found.low <= 0:
            raise BadKeyError(key, f"a log range must start above 0, got {found.low:g}.")
        if found.is_whole and (found.low % 1 or found.high % 1 or (found.step or 0) % 1):
            raise BadKeyError(key, f"a range of integers takes whole numbers, got {entry!r}.")
    return found


def nearest_multiple(value: float, q: float) -> float:
    return round(value / q) * int(q) if q % 1 == 0 else round(round(value / q) * q, 12)


def _needed(key: str, given: Schema, name: str) -> Any:
    if (value := getattr(given, name)) is None:
        raise BadKeyError(f"{key}.{name}", "is missing.")
    return value


def _read_ours(key: str, entry: dict[str, Any]) -> Range | list[Any]:
    given = _Ours.read(key, entry)
    if given.type == "categorical" or "choices" in entry:
        if given.type not in (None, "categorical"):
            raise BadKeyError(f"{key}.choices", f"does not go with type {given.type}.")
        refuse_unknown(key, entry, ("type", "choices", "when"))
        return _needed(key, given, "choices")
    if given.type is None:
        raise BadKeyError(f"{key}.type", f"is missing. Choose from: {', '.join(_TYPES)}.")
    log = given.type == "loguniform" if given.log is None else given.log
    if log and given.step:
        raise BadKeyError(f"{key}.step", _NO_LOG_STEP)
    low, high = _needed(key, given, "low"), _needed(key, given, "high")
    return Range(low, high, given.type == "int", log, given.step)


def _read_sweep(key: str, text: str) -> Range | list[Any]:
    try:
        sweep: Any = hydra_grammar.parse(text.strip())
    except HydraException as error:
        reason = str(error).partition("\n")[0]
        raise BadKeyError(key, f"cannot read {text!r} ({reason}). Write {_FORMS}.") from None
    if not isinstance(sweep, ChoiceSweep | RangeSweep | IntervalSweep):
        raise BadKeyError(key, f"expected a range such as {_FORMS}, got {text!r}.")
    if unknown := sweep.tags - {"log"}:
        raise BadKeyError(key, f"the tag {min(unknown)!r} is not known. Write tag(log, ...).")
    log = "log" in sweep.tags
    if isinstance(sweep, ChoiceSweep):
        return hydra_grammar.unquoted(sweep.list)
    if isinstance(sweep, IntervalSweep):
        is_whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
        return Range(sweep.start or 0, sweep.end or 0, is_whole, log)
    start, stop, step = (number or 0 for number in (sweep.start, sweep.stop, sweep.step))
    if not step or (count := math.ceil(round((stop - start) / step, 9))) < 1:
        raise BadKeyError(key, f"{text} holds no value. Its end is left out, as in Python.")
    low, high = sorted([start, round(start + (count - 1) * step, 12)])
    is_whole = all(isinstance(number, int) for number in (sweep.start, sweep.stop, sweep.step))
    if log and not (is_whole and abs(step) == 1):
        raise BadKeyError(key, _NO_LOG_STEP)
    return Range(low, high, is_whole, log, abs(step))


def _read_wandb(key: str, entry: dict[str, Any]) -> Range | list[Any]:
    given = _Wandb.read(key, entry)
    kind = given.distribution or _implied_distribution(key, entry)
    takes = [*_DISTRIBUTIONS[kind], *["q"] * kind.startswith("q_")]
    for name in entry.keys() - {*takes, *_Entry.model_fields, "distribution"}:
        raise BadKeyError(f"{key}.{name}", f"does not go with the distribution {kind}.")
    if kind == "constant":
        return [entry["value"] if "value" in entry else _needed(key, given, "value")]
    if "values" in takes:
        return _possible(key, _needed(key, given, "values"), given.probabilities)
    low, high = _bounds(key, kind, given) if "min" in takes else _central_part(key, kind, given)
    low, high = low if given.low is None else given.low, high if given.high is None else given.high
    log, q = "log" in kind, given.q
    if "q" not in takes or (log and low <= 0):
        return Range(low, high, kind == "int_uniform", log)
    low, high = (nearest_multiple(max(bound, q) if log else bound, q) for bound in (low, high))
    return Range(low, high, q % 1 == 0, log, q)


def _implied_distribution(key: str, entry: dict[str, Any]) -> str:
    if entry.keys() & {"value", "values"}:
        return "constant" if "value" in entry else "categorical"
    if not entry.keys() & {"min", "max"}:
        raise BadKeyError(f"{key}.distribution", "is missing. Name one, such as normal or beta.")
    are_whole = all(isinstance(entry.get(bound), int) for bound in ("min", "max"))
    return "int_uniform" if are_whole else "uniform"


def _possible(key: str, values: list[Any], probabilities: list[float] | None) -> list[Any]:
    """How often each is tried is for the search to learn."""
    probabilities = [1] * len(values) if probabilities is None else probabilities
    if len(probabilities) != len(values) or not any(probabilities):
        problem = f"expected one for each of the {len(values)} values, and not all of them 0."
        raise BadKeyError(f"{key}.probabilities", problem)
    return [value for value, chance in zip(values, probabilities, strict=True) if chance]


def _bounds(key: str, kind: str, given: _Wandb) -> tuple[float, float]:
    low, high = _needed(key, given, "min"), _needed(key, given, "max")
    if not kind.endswith("log_uniform") or low > high:  # Only these take the bounds' logarithms.
        return low, high
    # Nobody means a range from just above 1, or to more than 10 billion.
    begins_just_above_one = 0 < low < math.log(2) - 0.01 or (low >= 0 and high < 1)
    if begins_just_above_one or high > math.log(1e10) + 0.1 or low < -700:
        raise BadKeyError(
            key,
            f"{kind} takes the bounds' logarithms, as in exp({low:g}) to exp({high:g}). "
            f"For values from {low:g} to {high:g}, write distribution: {kind}_values.",
        )
    low, high = (-high, -low) if kind.startswith("inv") else (low, high)
    return math.exp(low), math.exp(high)


def _central_part(key: str, kind: str, given: _Wandb) -> tuple[float, float]:
    if kind.endswith("beta"):
        from scipy.special import betaincinv  # Slow to import, and seldom needed.

        return tuple(betaincinv(given.a, given.b, [_TAIL, 1 - _TAIL]).tolist())
    low, high = (round(given.mu + way * _DEVIATIONS * given.sigma, 14) for way in (-1, 1))
    if "log" in kind and max(-low, high) > 700:
        raise BadKeyError(key, f"{kind} takes the mu and sigma of the value's logarithm.")
    return (math.exp(low), math.exp(high)) if "log" in kind else (low, high)
