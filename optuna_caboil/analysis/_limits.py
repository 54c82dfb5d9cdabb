"""Which values of each parameter are known to keep a study's limits, given the winner's others.

A regression on ranks tells which parameters a limit depends on, and how much each run *strains* it
through each. It draws no boundary: a value counts as safe only as far as runs have kept the limit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from optuna.distributions import CategoricalDistribution
from optuna.trial import FrozenTrial
from scipy import stats

from optuna_caboil.models.run import Outcome
from optuna_caboil.models.runs import Runs
from optuna_caboil.study.storage import constraints_of
from optuna_caboil.study.trials import broken_by, to_config

_FALSE_ALARMS = 0.02  # The chance of blaming some parameter that a limit does not depend on.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class Bound:
    """What one limit leaves of one parameter. A choice is given by its index."""

    limit: str  # Empty if it is failures that bound the parameter.
    low: float = -np.inf
    high: float = np.inf
    barred: tuple[float, ...] = ()

    def allows(self, values: np.ndarray) -> np.ndarray:
        return (self.low <= values) & (values <= self.high) & ~np.isin(values, self.barred)


def find_bounds(trials: Sequence[FrozenTrial], winner: int | None) -> dict[str, list[Bound]]:
    """By parameter. ``trials`` holds each run's last, and one that keeps all limits comes first."""
    bounds: dict[str, list[Bound]] = {}
    for limit in sorted({limit for trial in trials for limit in broken_by(trial)}):
        measured = [trial for trial in trials if limit in constraints_of(trial)]
        excess = np.nan_to_num([constraints_of(trial)[limit] for trial in measured], nan=np.inf)
        if not (kept := excess <= 0).any():
            continue
        numbers = [trial.number for trial in measured]
        best = numbers.index(winner) if winner in numbers else int(kept.argmax())
        configs = [to_config(trial.params, trial.distributions) for trial in measured]
        kinds = {name: kind for trial in measured for name, kind in trial.distributions.items()}
        choices = {n for n, kind in kinds.items() if isinstance(kind, CategoricalDistribution)}
        values = {name: np.array([c.get(name, np.nan) for c in configs]) for name in sorted(kinds)}
        features = {name: _features(own, name in choices) for name, own in values.items()}
        strains = _strains(features, stats.rankdata(excess))
        for name, strain in strains.items():
            # A run that kept the limit only by sparing it elsewhere proves nothing for the winner.
            elsewhere = sum(strains.values()) - strain
            proves = kept & (elsewhere >= elsewhere[best] - _ROUNDING)
            find = _of_choices if name in choices else _of_range
            bounds.setdefault(name, []).append(find(limit, values[name], strain, proves, ~kept))
    return bounds


def failure_bound(runs: Runs, name: str) -> Bound:
    """Rules out the choices, and the ends of a range, in which every run has failed."""
    ended = [run for run in runs.all if name in run.config and run.outcome is not Outcome.RUNNING]
    failed = {run.config[name] for run in ended if run.has_failed or run.peak == -np.inf}
    sound = {run.config[name] for run in ended if not run.has_failed and run.peak > -np.inf}
    if runs.space.axes[name].categorical or not sound:
        return Bound("", barred=tuple(failed - sound))
    low, high = min(sound), max(sound)
    return Bound(
        "",
        low if any(value < low for value in failed) else -np.inf,
        high if any(value > high for value in failed) else np.inf,
    )


def _of_range(
    limit: str, values: np.ndarray, strain: np.ndarray, proves: np.ndarray, broke: np.ndarray
) -> Bound:
    def edge(sign: int) -> float:
        outward = np.where(proves & ~np.isnan(values), sign * values, -np.inf)
        last = outward.argmax()
        is_cause = (sign * values > outward[last]) & (strain > strain[last])
        is_held = np.isfinite(outward[last]) and (broke & is_cause).any()
        return float(values[last]) if is_held else sign * np.inf

    return Bound(limit, edge(-1), edge(1))


def _of_choices(
    limit: str, values: np.ndarray, strain: np.ndarray, proves: np.ndarray, broke: np.ndarray
) -> Bound:
    is_cause = strain > strain[proves].max()
    return Bound(limit, barred=tuple(np.unique(values[broke & is_cause])))


def _features(values: np.ndarray, is_choice: bool) -> np.ndarray:
    """``(n, k)``. The square lets a metric peak inside the range."""
    if is_choice:
        return (values[:, None] == np.unique(values)).astype(float)
    ranks = np.nan_to_num(stats.rankdata(values, nan_policy="omit")) / len(values)
    return np.column_stack([ranks, ranks**2])


def _strains(features: Mapping[str, np.ndarray], target: np.ndarray) -> dict[str, np.ndarray]:
    """Each run's fitted share of the target, for the parameters that pass an F test in turn."""

    def fit(names: Sequence[str]) -> tuple[np.ndarray, float, int]:
        design = np.column_stack([*(features[name] for name in names), np.ones(len(target))])
        weights, _, rank, _ = np.linalg.lstsq(design, target, rcond=None)
        return weights, float(np.sum((design @ weights - target) ** 2)), int(rank)

    def chance(name: str) -> float:
        (_, before, used), (_, after, rank) = fit(chosen), fit([*chosen, name])
        added, left = rank - used, len(target) - rank
        if before < _ROUNDING or not added or not left:
            return 1.0
        return stats.f.sf((before - after) / added / max(after / left, _ROUNDING), added, left)

    chosen: list[str] = []
    while others := [name for name in features if name not in chosen]:
        if chance(name := min(others, key=chance)) > _FALSE_ALARMS / len(features):
            break
        chosen.append(name)
    parts = np.split(fit(chosen)[0], np.cumsum([features[n].shape[1] for n in chosen], dtype=int))
    return {name: features[name] @ weights for name, weights in zip(chosen, parts, strict=False)}
