"""For parameters of a known kind: a range around the user's value, and which are worth a search."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any

from optuna_caboil.models.kinds import KINDS, Kind, kind_of

Value = float | None  # None is off, or not set.

_RATE_REACH = 120  # Times, each way. So a rate that is a hundred times off lies inside.
# Steps of the kind, each way. A whole number often sets a run's memory and cost.
_REACH = {"log": 3, "1-x": 2.5, "linear": 4}
_WHOLE_LOG_REACH = 2
_RUNS_A_PARAMETER, _MOST_PARAMETERS = 3, 8
_RUNS_FOR_MINOR_KINDS = 20
_LONGEST_WARMUP = 0.3  # Of a run.
_LENGTHS = {
    "warmup_steps": re.compile(r"(.*\.)?(max|total|num)_(train(ing)?_)?(steps?|iters|updates?)"),
    "warmup_epochs": re.compile(r"(.*\.)?(max_|num_|n_)?(train_)?epochs"),
}


def range_around(kind: Kind, value: Value) -> dict[str, Any] | None:
    """An entry of a search space that holds the value, unless that is off on a log scale.

    None if the value is no place to start from, as with a depth of -1.
    """
    if value is None or value <= 0:
        if not kind.can_be_off:
            return None
        low, high = kind.typical[0] if kind.scale == "log" else 0, kind.typical[1]
    elif kind.scale != "log" and not kind.integer and value > 1:
        return None  # It is no share, so the name misleads.
    else:
        low, high = _reach(kind, value)
        low = min(_tidy(max(low, kind.limits[0])), value)
        high = max(_tidy(min(high, kind.limits[1])), value)
    if kind.integer and (value or 0) % 1 == 0:
        return _entry(round(low), round(high), kind)
    return _entry(float(low), float(high), kind)


def range_for(
    name: str, values: Mapping[str, Value], others: Collection[str] = ()
) -> dict[str, Any] | None:
    """The same for one of a program's options, whose names are in ``values`` and ``others``."""
    names = _neighbours([*values, *others])
    if (kind := kind_of(name, names, values[name])) is None or not kind.matters:
        return None
    entry, length = range_around(kind, values[name]), _LENGTHS.get(kind.name)
    lengths = [v for other, v in values.items() if length and length.fullmatch(other) and v]
    if entry and lengths and max(lengths) > 0:
        longest = max(int(_LONGEST_WARMUP * max(lengths)), values[name] or 0)
        low = min(entry["low"], max(longest // 10, 1))
        return _entry(low, min(entry["high"], longest), kind)
    return None if length and not values[name] else entry  # A usual warm-up may outlast the run.


def typical_range(name: str, neighbours: Collection[str] = ()) -> dict[str, Any] | None:
    """For a parameter whose own value is not known."""
    if (kind := kind_of(name, neighbours)) is None or not kind.matters:
        return None
    low, high = map(int if kind.integer else float, kind.typical)
    return _entry(low, high, kind)


def worth_searching(
    values: Mapping[str, Value],
    runs: float,
    typed: Collection[str] = (),
    others: Collection[str] = (),
) -> dict[str, dict[str, Any]]:
    """The search space that the cost of so many full runs can pay for, the most important first.

    Args:
        values: The program's options that hold a number.
        typed: Those that the user gave, and so cares about.
        others: The names of its other options, which help to settle what an ambiguous name means.
    """
    names = _neighbours([*values, *others])
    if {"use_peft", "use_lora"} & ({*others} - {*typed}):  # LoRA is off, so its options are idle.
        names = [name for name in names if name in typed or not name.startswith("lora_")]
    known = {name: kind_of(name, names, values[name]) for name in values if name in names}
    ranges = {name: entry for name in known if (entry := range_for(name, values, others))}
    kinds = {
        name: kind
        for name, kind in known.items()
        # Far beyond its limits, it is something else of that name.
        if kind and name in ranges and (values[name] or 0) <= 2 * kind.limits[1]
    }
    order, seen, ranks = list(KINDS.values()), Counter[str](), {}
    for name in sorted(kinds, key=lambda name: (name not in typed, not values[name])):
        kind = kinds[name]
        # A second dropout, say, adds less than the first of another kind.
        is_repeat = seen[kind.name] > 0 and not kind.is_rate and name not in typed
        seen[kind.name] += 1
        is_minor = kind.matters == 1 or is_repeat
        if name in typed or not is_minor or runs >= _RUNS_FOR_MINOR_KINDS:
            ranks[name] = (is_minor, -kind.matters, name not in typed, order.index(kind))
    most = min(1 + int(runs / _RUNS_A_PARAMETER), _MOST_PARAMETERS)
    return {
        name: ranges[name] for name in sorted(ranks or kinds, key=lambda n: ranks.get(n, ()))[:most]
    }


def _neighbours(names: list[str]) -> list[str]:
    """Beside a batch size, ``max_depth`` is a distance in a scene, and no sign of boosting."""
    has_batches = any(kind_of(name) is KINDS["batch_size"] for name in names)
    return [name for name in names if not (has_batches and kind_of(name) is KINDS["tree_depth"])]


def _reach(kind: Kind, value: float) -> tuple[float, float]:
    steps = _WHOLE_LOG_REACH if kind.integer and kind.scale == "log" else _REACH[kind.scale]
    if kind.scale == "linear":
        return value - steps * kind.step, value + steps * kind.step
    times = _RATE_REACH if kind.is_rate else kind.step**steps
    if kind.scale == "log":
        return value / times, value * times
    rest = 1 - value or 1 - kind.typical[1]
    return 1 - _tidy(rest * times), 1 - _tidy(rest / times)


def _tidy(bound: float) -> float:
    """Two digits, or as many as keep it apart from 1."""
    if bound >= 10:
        return round(bound)
    return round(1 - float(f"{1 - bound:.2g}"), 12) if 0.9 < bound < 1 else float(f"{bound:.2g}")


def _entry(low: float, high: float, kind: Kind) -> dict[str, Any] | None:
    if low >= high:
        return None
    entry = {"type": "int" if isinstance(low, int) else "float", "low": low, "high": high}
    return entry | {"log": True} if kind.scale == "log" else entry
