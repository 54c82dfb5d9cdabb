"""The override that widens a searched range, in whatever form the task wrote it."""

import math
import re
from typing import Any

from optuna.distributions import FloatDistribution, IntDistribution

from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.ranges import with_bound
from optuna_caboil.tune.config.space import Parameter

_FEWEST_TIMES, _MOST_TIMES = 2, 10  # By which a bound of a log range moves.


def widening_override(parameter: Parameter, side: str, winner: Any = None) -> str | None:
    """The new range holds the winner's value, which for a baseline may lie outside the old one.

    None if the bound has no room, or Hydra's grammar cannot spell the parameter's key.
    """
    known = parameter.distribution
    if isinstance(known, FloatDistribution | IntDistribution):
        old, outermost = getattr(known, side), min if side == "low" else max
        held = outermost(old, winner) if parameter.can_store(winner) else old
        bound = _wider_bound(known, side, held)
        if bound == old or outermost(bound, held) != bound:
            return None
        return _override(parameter.path, with_bound(parameter.entry, known, side, bound))
    if (choices := _one_more(parameter.choices, side)) is None:
        return None
    if not isinstance(parameter.entry, dict):
        return _override(parameter.path, choices)
    return _override(
        parameter.path, {"values" if "values" in parameter.entry else "choices": choices}
    )


def _override(path: tuple[str, ...], changes: Any) -> str | None:
    if all(re.fullmatch(r"[A-Za-z_][\w-]*", key, re.ASCII) for key in path):
        if isinstance(changes, dict) and len(changes) == 1:
            ((key, changes),) = changes.items()
            path = (*path, key)
        return f"{'.'.join(['task.search_space', *path])}={written(changes)}"
    if not all(re.fullmatch(r"[\w+./@-]+", key, re.ASCII) for key in path):
        return None
    for key in reversed(path):  # Hydra merges a mapping, whose keys may hold more.
        changes = {key: changes}
    return f"task.search_space={written(changes)}"


def _one_more(choices: list[Any], side: str) -> list[Any] | None:
    """An ordered list of numbers, taken one step further in the manner of its last three."""
    rising = sorted(choices)
    first, middle, last = rising[:3] if side == "low" else rising[-3:]
    is_log = first > 0 and abs(math.sqrt(first * last) - middle) < abs((first + last) / 2 - middle)
    kind = IntDistribution if all(isinstance(c, int) for c in choices) else FloatDistribution
    ends = (first, middle) if side == "low" else (middle, last)
    new = _wider_bound(kind(*ends, log=is_log), side, first if side == "low" else last)
    return None if new in choices else sorted([*choices, new], reverse=choices != rising)


def _wider_bound(known: FloatDistribution | IntDistribution, side: str, held: float) -> float:
    """Beyond ``held`` by the range's width, but short of 0 and 1, where many arguments end."""
    old, outward = (known.low, -1) if side == "low" else (known.high, 1)
    if known.log:
        times = min(max(math.sqrt(known.high / known.low), _FEWEST_TIMES), _MOST_TIMES)
        distance = abs(held * times**outward - held)
    else:
        distance = known.high - known.low
    if old * outward < 0 and held * outward <= 0:
        distance = min(distance, abs(held) * (1 - 1 / _MOST_TIMES))
    elif side == "high" and old < 1 and 0 < held <= 1:
        distance = min(distance, (1 - held) / 2)
    if known.step is not None:
        steps = math.floor((abs(held - old) + distance) / known.step + 1e-9)
        return round(old + outward * known.step * steps, 12)
    if not distance:
        return held
    new = held + outward * distance
    return round(new, 1 - math.floor(math.log10(min(distance, abs(new) or distance))))
