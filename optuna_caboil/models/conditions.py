"""Learns, from the trials so far, when a parameter is asked for and in what range."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from optuna_caboil.models.runs import Runs, representative
from optuna_caboil.models.space import Space, point_keys

# A parameter that nothing explains is taken as removed once this many trials went without it.
_RETIRED_AFTER = 3
_MAX_RUNS = 150
_MAX_PATHS = 1024


class _Rule(NamedTuple):
    complexity: float
    parent: int
    holds: Callable[[np.ndarray], np.ndarray]


class Conditions:
    """For each conditional parameter, the simplest test on one other that explains every run."""

    def __init__(self, runs: Runs) -> None:
        # One that failed may not have asked for all that it needed.
        self._runs, self._complete = runs, [run for run in runs.ended if not run.has_failed]
        space, units = runs.space, runs.units(representative(self._complete, _MAX_RUNS))
        asked = ~np.isnan(units)
        self._rules: dict[int, _Rule] = {}
        self._retired: list[int] = []
        for column in np.flatnonzero(~asked.all(axis=0)).tolist():
            rules = list(_explanations(space, units, column))
            if rules:
                self._rules[column] = min(rules, key=lambda rule: rule.complexity)
            elif len(units) > _RETIRED_AFTER and not asked[-_RETIRED_AFTER:, column].any():
                self._retired.append(column)

    def blank_inactive(self, units: np.ndarray) -> np.ndarray:
        """A copy of ``(m, p)`` candidates, with NaN for what they would not be asked."""
        blanked = units.copy()
        blanked[:, self._retired] = np.nan
        # A parent may itself be conditional, so go on until nothing changes.
        for _ in self._rules:
            before = np.isnan(blanked).sum()
            for column, rule in self._rules.items():
                blanked[~rule.holds(blanked[:, rule.parent]), column] = np.nan
            if np.isnan(blanked).sum() == before:
                break
        return blanked

    def as_asked(self, units: np.ndarray) -> np.ndarray:
        """Where ``(m, p)`` candidates would end up, going by the runs that began like them.

        The same answers lead an objective to the same next question, whatever its rule is.
        """
        units = units.copy()
        for column, ranges in self._ranges_after.items():
            found = [ranges.get(key, (-np.inf, np.inf)) for key in point_keys(units[:, :column])]
            units[:, column] = units[:, column].clip(*np.array(found).T)
        return units

    @cached_property
    def _ranges_after(self) -> dict[int, dict[bytes, np.ndarray]]:
        """For each column that varies, its range after given earlier values. NaN if not asked."""
        runs, found = self._complete[-_MAX_PATHS:], {}
        for column, (name, axis) in enumerate(self._runs.space.axes.items()):
            whole = (axis.low, axis.high)
            asked = [r.ranges.get(name, whole) if name in r.config else (np.nan,) * 2 for r in runs]
            if any(bounds != whole for bounds in asked):
                keys = point_keys(self._runs.units(runs)[:, :column])
                found[column] = dict(zip(keys, axis.to_unit(np.array(asked)), strict=True))
        return found


def _explanations(space: Space, units: np.ndarray, column: int) -> Iterator[_Rule]:
    asked = ~np.isnan(units[:, column])
    if not asked.any():
        return
    for parent, axis in enumerate(space.axes.values()):
        with_it, without = units[asked, parent], units[~asked, parent]
        without = without[~np.isnan(without)]
        if parent == column or not len(without) or np.isnan(with_it).any():
            continue
        if axis.categorical:
            if not set(with_it.tolist()) & set(without.tolist()):
                yield _by_choice(parent, np.unique(without), axis.size)
        elif axis.step or len(units) >= 10:  # A few floats are often ordered by chance.
            for sign in (1, -1):
                lowest, highest = (sign * with_it).min(), (sign * without).max()
                if lowest > highest:
                    yield _by_threshold(parent, sign, (lowest + highest) / 2, axis.size)


def _by_choice(parent: int, excluded: np.ndarray, size: float) -> _Rule:
    return _Rule(size, parent, lambda unit: ~np.isnan(unit) & ~np.isin(unit, excluded))


def _by_threshold(parent: int, sign: int, threshold: float, size: float) -> _Rule:
    return _Rule(min(size, 10) + 2, parent, lambda unit: sign * unit > threshold)
