"""One entry of a search space, in our own form, in Hydra's sweep grammar or as W&B writes it."""

import math
from typing import Annotated, Any

from hydra.core.override_parser.types import ChoiceSweep, IntervalSweep, RangeSweep
from hydra.errors import HydraException
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from pydantic import Field

from optuna_caboil.tune.config import hydra_grammar
from optuna_caboil.tune.config.schema import NotNegative, Number, Positive, Schema, Whole, one_of
from optuna_caboil.tune.errors import BadKeyError, hint

Domain = FloatDistribution | IntDistribution | list[Any]  # A list holds choices.

AUTO = "auto"  # In place of a range, which then follows from the parameter's kind and own value.

_TYPES = ("float", "uniform", "loguniform", "int", "categorical")
_EXAMPLE = "{type: float, low: 0, high: 1}"
_UNBOUNDED = ("normal", "q_normal", "log_normal", "q_log_normal", "beta", "q_beta")
_WANDB_DISTRIBUTIONS = (
    *("constant", "categorical", "categorical_w_probabilities"),
    *("int_uniform", "uniform", "q_uniform"),
    *("log_uniform", "log_uniform_values", "q_log_uniform", "q_log_uniform_values"),
    *("inv_log_uniform", "inv_log_uniform_values", *_UNBOUNDED),
)
_THREE_DECADES = 1000
_DEVIATIONS, _TAIL = 2, 0.023  # Each way: a normal or a beta is searched over its central 95%.
_Choices = Annotated[list[Any], Field(min_length=1)]


class _Entry(Schema):
    when: dict[str, Any] | None = None


class _AnyOfOurs(_Entry):
    type: Annotated[str, one_of(_TYPES)] | None = None
    low: Any = None
    high: Any = None
    log: Any = None
    step: Any = None
    choices: Any = None


class _Choice(_Entry):
    type: str = "categorical"
    choices: _Choices


class _Range(_Entry):
    type: str
    low: Number
    high: Number
    log: bool | None = None
    step: Positive | None = None


class _WholeRange(_Range):
    low: Whole
    high: Whole
    step: Annotated[Whole, Field(gt=0)] | None = None


class _Wandb(_Entry):
    distribution: Annotated[str, one_of(_WANDB_DISTRIBUTIONS)] | None = None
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
    known = {*_AnyOfOurs.model_fields, *_Wandb.model_fields}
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


def read_domain(key: str, entry: Any) -> Domain:
    if isinstance(entry, list):
        return _Choice.read(key, {"choices": entry}).choices
    if isinstance(entry, str):
        return _read_sweep(key, entry)
    if not isinstance(entry, dict) or not entry:
        raise BadKeyError(key, f"expected a range such as {_EXAMPLE}, got {entry!r}.")
    wandb_keys = _Wandb.model_fields.keys() - {"when"}
    if entry.keys() & wandb_keys and not entry.keys() & {"type", "choices"}:
        return _read_wandb(key, entry)
    kind = _AnyOfOurs.read(key, entry).type
    if kind is None and "choices" not in entry:
        raise BadKeyError(f"{key}.type", f"is missing. Choose from: {', '.join(_TYPES)}.")
    if kind in (None, "categorical"):
        return _Choice.read(key, entry).choices
    given = (_WholeRange if kind == "int" else _Range).read(key, entry)
    log = kind == "loguniform" if given.log is None else given.log
    return _numbers(key, given.low, given.high, whole=kind == "int", log=log, step=given.step)


def with_bound(
    entry: Any, known: FloatDistribution | IntDistribution, side: str, bound: float
) -> dict[str, Any]:
    """The keys that, merged into a range's entry, move its "low" or "high" bound."""
    bounds = {"low": known.low, "high": known.high, side: bound}
    if isinstance(entry, str):
        kind = "int" if isinstance(known, IntDistribution) else "float"
        step = {} if known.log or known.step is None else {"step": known.step}
        return {"type": kind, **bounds, **({"log": True} if known.log else step)}
    if "type" in entry:
        return {side: bound}
    kind = _Wandb.read("", entry).distribution or ""
    if kind.endswith("log_uniform") or kind in _UNBOUNDED:
        form = "q_" * kind.startswith("q_") + ("log_uniform_values" if known.log else "uniform")
        return {"distribution": form, "min": bounds["low"], "max": bounds["high"]}
    return {"min" if side == "low" else "max": bound}


def log_form(entry: Any, known: BaseDistribution) -> str | None:
    """For a linear range over three decades: its log range, in the form that the entry has."""
    if not isinstance(known, FloatDistribution | IntDistribution) or known.log:
        return None
    low, high, whole = known.low, known.high, isinstance(known, IntDistribution)
    if low <= 0 or round(high / low, 6) < _THREE_DECADES or known.step != (1 if whole else None):
        return None
    if isinstance(entry, str):
        interval = f"interval({low}, {high})"
        return f"tag(log, int({interval}))" if whole else f"tag(log, {interval})"
    if "type" not in entry:
        return f"{{distribution: {'q_' * whole}log_uniform_values, min: {low}, max: {high}}}"
    bounds = f"low: {low}, high: {high}"
    return f"{{type: int, {bounds}, log: true}}" if whole else f"{{type: loguniform, {bounds}}}"


def _numbers(
    key: str,
    low: float,
    high: float,
    *,
    whole: bool = False,
    log: bool = False,
    step: float | None = None,
    names: tuple[str, str] = ("low", "high"),
) -> Domain:
    if low > high:
        raise BadKeyError(key, f"{names[0]} ({low:g}) is above {names[1]} ({high:g}).")
    if log and low <= 0:
        raise BadKeyError(f"{key}.{names[0]}", f"a log range must start above 0, got {low:g}.")
    if log and step is not None:
        raise BadKeyError(f"{key}.step", "a log range cannot have a step. List choices instead.")
    if whole:
        return IntDistribution(int(low), int(high), log=log, step=int(step or 1))
    return FloatDistribution(low, high, log=log, step=step)


def _read_sweep(key: str, text: str) -> Domain:
    forms = f"{_EXAMPLE}, choice(a, b), range(1, 9) or tag(log, interval(1e-4, 1))"
    try:
        sweep = hydra_grammar.parse(text.strip())
    except HydraException as error:
        reason = str(error).partition("\n")[0]
        raise BadKeyError(key, f"cannot read {text!r} ({reason}). Write {forms}.") from None
    if not isinstance(sweep, ChoiceSweep | RangeSweep | IntervalSweep):
        raise BadKeyError(key, f"expected a range such as {forms}, got {text!r}.")
    if unknown := sweep.tags - {"log"}:
        raise BadKeyError(key, f"the tag {min(unknown)!r} is not known. Write tag(log, ...).")
    log = "log" in sweep.tags
    if isinstance(sweep, ChoiceSweep):
        return hydra_grammar.unquoted(sweep.list)
    if isinstance(sweep, IntervalSweep):
        whole = isinstance(sweep.start, int) and isinstance(sweep.end, int)
        return _numbers(key, sweep.start or 0, sweep.end or 0, whole=whole, log=log)
    return _read_range_sweep(key, text, sweep, log)


def _read_range_sweep(key: str, text: str, sweep: Any, log: bool) -> Domain:
    count = math.ceil(round((sweep.stop - sweep.start) / sweep.step, 9)) if sweep.step else 0
    if count < 1:
        raise BadKeyError(key, f"{text} holds no value. Its end is left out, as in Python.")
    low, high = sorted([sweep.start, round(sweep.start + (count - 1) * sweep.step, 12)])
    whole = all(isinstance(number, int) for number in (sweep.start, sweep.stop, sweep.step))
    step = None if whole and abs(sweep.step) == 1 else abs(sweep.step)
    return _numbers(key, low, high, whole=whole, log=log, step=step)


def _read_wandb(key: str, entry: dict[str, Any]) -> Domain:
    given = _Wandb.read(key, entry)
    kind = given.distribution
    if "q" in entry and not str(kind).startswith("q_"):
        problem = f"does not go with {kind or 'uniform'}. Write distribution: q_uniform."
        raise BadKeyError(f"{key}.q", problem)
    if kind in _UNBOUNDED:
        return _rounded_range(key, kind, *_central_part(key, kind, given), given.q)
    if kind is None and entry.keys() & {"mu", "sigma", "a", "b"}:
        raise BadKeyError(f"{key}.distribution", f"is missing. {hint('', _UNBOUNDED)}")
    kind = kind and kind.removesuffix("_w_probabilities")
    if len(entry.keys() & {"value", "values", "min"}) > 1:
        raise BadKeyError(key, "takes one of value, values, or min and max.")
    if "value" in entry and kind in (None, "constant"):
        return [given.value]
    if given.values is not None and kind in (None, "categorical"):
        return _possible(key, given.values, given.probabilities)
    if kind in ("constant", "categorical"):
        raise BadKeyError(f"{key}.{'value' if kind == 'constant' else 'values'}", "is missing.")
    if given.min is None or given.max is None:
        raise BadKeyError(f"{key}.{'min' if given.min is None else 'max'}", "is missing.")
    if kind is None:
        are_whole = all(isinstance(entry[bound], int) for bound in ("min", "max"))
        kind = "int_uniform" if are_whole else "uniform"
    return _wandb_range(key, kind, given.min, given.max, given.q)


def _possible(key: str, values: list[Any], probabilities: list[float] | None) -> list[Any]:
    """How often each is tried is for the search to learn."""
    if probabilities is None:
        return values
    if len(probabilities) != len(values) or not any(probabilities):
        problem = f"expected one for each of the {len(values)} values, and not all of them 0."
        raise BadKeyError(f"{key}.probabilities", problem)
    return [value for value, chance in zip(values, probabilities, strict=True) if chance]


def _central_part(key: str, kind: str, given: _Wandb) -> tuple[float, float]:
    if kind.endswith("beta"):
        from scipy.special import betaincinv  # Slow to import, and seldom needed.

        low, high = betaincinv(given.a, given.b, [_TAIL, 1 - _TAIL]).tolist()
        return low, high
    low, high = (round(given.mu + way * _DEVIATIONS * given.sigma, 14) for way in (-1, 1))
    if "log" not in kind:
        return low, high
    if max(-low, high) > 700:
        raise BadKeyError(key, f"{kind} takes the mu and sigma of the value's logarithm.")
    return math.exp(low), math.exp(high)


def _may_be_exponents(low: float, high: float) -> bool:
    """Nobody means a range from just above 1, or to more than 10 billion."""
    begins_just_above_one = 0 < low < math.log(2) - 0.01 or (low >= 0 and high < 1)
    return not begins_just_above_one and high <= math.log(1e10) + 0.1 and low >= -700


def _wandb_range(key: str, kind: str, low: float, high: float, q: float) -> Domain:
    if low > high:
        return _numbers(key, low, high, names=("min", "max"))
    if kind.endswith("log_uniform"):  # These take the bounds' logarithms.
        if not _may_be_exponents(low, high):
            raise BadKeyError(
                key,
                f"{kind} takes the bounds' logarithms, as in exp({low:g}) to exp({high:g}). "
                f"For values from {low:g} to {high:g}, write distribution: {kind}_values.",
            )
        low, high = (-high, -low) if kind.startswith("inv") else (low, high)
        low, high = math.exp(low), math.exp(high)
    if kind == "int_uniform" and (low % 1 or high % 1):
        raise BadKeyError(key, "int_uniform takes whole numbers. Write distribution: uniform.")
    return _rounded_range(key, kind, low, high, q)


def _rounded_range(key: str, kind: str, low: float, high: float, q: float) -> Domain:
    names, log = ("min", "max"), "log" in kind
    if not kind.startswith("q_") or (log and low <= 0):
        return _numbers(key, low, high, whole=kind == "int_uniform", log=log, names=names)
    low, high = (nearest_multiple(max(bound, q) if log else bound, q) for bound in (low, high))
    return _numbers(key, low, high, whole=q % 1 == 0, log=log, step=None if log else q, names=names)


def log_step(entry: Any) -> float | None:
    """The ``q`` of a log range, which Optuna's distributions cannot hold."""
    given = _Wandb.read("", entry) if isinstance(entry, dict) and "distribution" in entry else None
    is_stepped = given and str(given.distribution).startswith("q_log") and given.q != 1
    return given.q if given and is_stepped else None


def nearest_multiple(value: float, q: float) -> float:
    return round(value / q) * int(q) if q % 1 == 0 else round(round(value / q) * q, 12)
