"""Which values of each parameter are known to work: they keep the limits, and runs do not fail.

No boundary is modelled. A value counts as safe only as far as runs have shown it to be.
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import stats

from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import Runs

FAILURES = ""  # In the place of a limit's name.
# The chance of blaming some parameter that a limit does not depend on. It is high, since to miss
# one that it does depend on would call values good that break the limit.
_FALSE_ALARMS = 0.25
_ROUNDING = 1e-9


def allowed_values(
    runs: Runs, ranked: Sequence[Run], levels: Mapping[str, np.ndarray]
) -> dict[str, dict[str, np.ndarray]]:
    """By parameter and limit, which of its levels are safe when the others are the winner's.

    Args:
        ranked: The runs that have a score, the winner first.
    """
    axes = runs.space.axes

    def allowed(name: str, among: Sequence[Run], sound: np.ndarray, bad: np.ndarray) -> np.ndarray:
        """Rules out a choice that only bad runs had, and a range's end where a bad run lies."""
        values, own = _values(among, name), levels[name]
        good, blamed = values[sound & ~np.isnan(values)], values[bad]
        if axes[name].categorical or not len(good):
            return ~np.isin(own, np.setdiff1d(blamed, good))
        is_low = (own < good.min()) & (blamed < good.min()).any()
        return ~is_low & ~((own > good.max()) & (blamed > good.max()).any())

    failed = np.array([run.has_failed or run.peak == -np.inf for run in runs.ended])
    found = {name: {FAILURES: allowed(name, runs.ended, ~failed, failed)} for name in levels}
    for limit in runs.constraint_names:
        measured = [run for run in ranked if limit in run.constraints]
        excess = np.nan_to_num([run.constraints[limit] for run in measured], nan=np.inf)
        if (kept := excess <= 0).all() or not kept.any():
            continue
        features = {n: _features(_values(measured, n), axes[n].categorical) for n in levels}
        strains, best = _strains(features, stats.rankdata(excess)), kept.argmax()
        for name, strain in strains.items():
            # A run that kept the limit only by sparing it elsewhere proves nothing for the winner.
            elsewhere = sum(strains.values()) - strain
            proves = kept & (elsewhere >= elsewhere[best] - _ROUNDING)
            found[name][limit] = allowed(name, measured, proves, ~kept & (strain > strain[best]))
    return found


def _values(runs: Sequence[Run], name: str) -> np.ndarray:
    return np.array([run.config.get(name, np.nan) for run in runs])


def _features(values: np.ndarray, is_choice: bool) -> np.ndarray:
    """``(n, k)``. The square lets a metric peak inside the range."""
    if is_choice:
        return (values[:, None] == np.unique(values)).astype(float)
    ranks = np.nan_to_num(stats.rankdata(values, nan_policy="omit")) / len(values)
    return np.column_stack([ranks, ranks**2])


def _strains(features: Mapping[str, np.ndarray], excess: np.ndarray) -> dict[str, np.ndarray]:
    """What each parameter adds to each run's excess, for those that pass an F test in turn."""

    def fit(names: Sequence[str]) -> tuple[np.ndarray, float, int]:
        design = np.column_stack([*(features[name] for name in names), np.ones(len(excess))])
        weights, _, rank, _ = np.linalg.lstsq(design, excess, rcond=None)
        return weights, float(np.sum((design @ weights - excess) ** 2)), int(rank)

    def chance(name: str) -> float:
        (_, before, used), (_, after, rank) = fit(chosen), fit([*chosen, name])
        added, left = rank - used, len(excess) - rank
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
