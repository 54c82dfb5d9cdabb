"""What to add to the command to widen the ranges that look too narrow, and build on the study."""

import math
import re
import shlex
from typing import Any

import optuna
from optuna.distributions import FloatDistribution, IntDistribution

from optuna_caboil.analysis.answer import Answer
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.hydra_grammar import written
from optuna_caboil.tune.config.ranges import Numbers
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.search.start.changes import warm_overrides
from optuna_caboil.tune.search.training import Training

_FEWEST_TIMES, _MOST_TIMES = 2, 10  # By which a bound of a log range moves.


def offer_widening(study: optuna.Study, training: Training, found: Answer) -> None:
    """Store the overrides in the study, where the answer and the report find them."""
    settings, sides, winner = training.settings, found.widen, found.params
    overrides = [
        override
        for parameter in settings.task.space.parameters
        if (side := sides.get(parameter.name))
        and (override := widening_override(parameter, side, winner.get(parameter.name)))
    ]
    if settings.method.chooses_length and sides.get(EPOCHS) == "high":
        overrides.append(_twice_the_epochs(training))
    if overrides and not settings.trial_mode:  # warm_start does not look among smoke runs.
        offer = f"{shlex.join(overrides)} {warm_overrides(settings, study.study_name)}"
        storage.set_study_attr(study, keys.STUDY_WIDEN, offer)
    else:
        withdraw_widening(study)


def withdraw_widening(study: optuna.Study) -> None:
    if storage.study_attrs(study).get(keys.STUDY_WIDEN):
        storage.set_study_attr(study, keys.STUDY_WIDEN, None)


def _twice_the_epochs(training: Training) -> str:
    task, epochs = training.settings.task, 2 * training.longest
    if task.kind == "module":
        return f"task.max_epochs={epochs}"
    return f"task.overrides={written([*task.keys.overrides, f'trainer.max_epochs={epochs}'])}"


def widening_override(parameter: Parameter, side: str, winner: Any = None) -> str | None:
    """The new range holds the winner's value, which for a baseline may lie outside the old one.

    None if the bound has no room, or Hydra's grammar cannot spell the parameter's key.
    """
    known, entry = parameter.distribution, parameter.entry
    if isinstance(known, Numbers):
        old, outermost = getattr(known, side), min if side == "low" else max
        held = outermost(old, winner) if parameter.can_store(winner) else old
        bound = _wider_bound(known, side, held)
        if bound == old or outermost(bound, held) != bound:
            return None
        if isinstance(entry, dict):
            return _override(parameter.path, {side: bound})
        kind = "int" if isinstance(known, IntDistribution) else "float"
        scale = {"log": True} if known.log else {"step": known.step} if known.step else {}
        whole = {"type": kind, "low": known.low, "high": known.high, side: bound, **scale}
        return _override(parameter.path, whole)
    if (choices := _one_more(parameter.choices, side)) is None:
        return None
    key = "values" if "values" in entry else "choices"
    return _override(parameter.path, {key: choices} if isinstance(entry, dict) else choices)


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


def _wider_bound(known: Numbers, side: str, held: float) -> float:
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
