"""A run's constraints: storing them, and telling that one can no longer be met.

A metric that is far off, or stuck, may still come within its limit as the model learns. So a run
is given up only where the study's runs, a whole one among them, show that training hardly moves it.
"""

import math
from collections.abc import Mapping, Sequence

from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import is_baseline, is_finishing_run
from optuna_caboil.tune.config.constraints import Constraint

_OUT_OF_REACH = 20  # Times the most that the metric has moved within any run.
_PLAINLY_FIXED = 3  # Different values that never moved. Stuck accuracies share one or two.


class ConstraintWatch:
    def __init__(self, trial: Trial, constraints: Sequence[Constraint]) -> None:
        self._trial, self._constraints = trial, constraints
        self._seen: dict[str, list[float]] = {}

    def excesses(self, metrics: Mapping[str, float]) -> dict[str, float]:
        known = (c for c in self._constraints if c.metric in metrics)
        return {str(c): c.excess(metrics[c.metric]) for c in known}

    def store(self, metrics: Mapping[str, float]) -> None:
        """Given the metrics at the run's best step."""
        known = {c.metric: metrics[c.metric] for c in self._constraints if c.metric in metrics}
        if not known:
            return
        excesses = self.excesses(known)
        for name, excess in excesses.items():
            self._set(f"{keys.CONSTRAINT}{name}", excess)  # Trial.set_constraint keeps the first.
        shown = {name: value if math.isfinite(value) else None for name, value in known.items()}
        self._trial.set_user_attr(keys.CONSTRAINED, shown)
        self._set(keys.CONSTRAINTS, [*excesses.values()])  # For the dashboard, and Optuna 4.

    def is_lost(self, metrics: Mapping[str, float], step: int) -> bool:
        """Given the latest metrics after each step. If it is, the trial is told why."""
        trial, earlier = self._trial, dict(self._seen)
        for name, excess in self.excesses(metrics).items():
            seen = [excess, *earlier.get(name, ())]
            self._seen[name] = [min(seen), max(seen)]
        if earlier:
            self._set(keys.EXCESSES, {name: self._seen[name] for name in earlier})
        broken = {name: least for name, (least, _) in self._seen.items() if least > 0}
        limit = broken and lost_limit(broken, trial.number, storage.all_trials(trial.study))
        if limit:
            trial.set_user_attr(keys.STOP_REASON, f"limit: it cannot meet {limit} (step {step})")
        return bool(limit)

    def _set(self, key: str, value: object) -> None:
        storage.set_system_attr(self._trial.study, self._trial, key, value)


def lost_limit(
    broken: Mapping[str, float], number: int, trials: Sequence[FrozenTrial]
) -> str | None:
    """One of the limits that this trial has broken all along, by at least so much."""
    if is_baseline(trials[number]) or is_finishing_run(trials[number]):
        return None  # The user is owed their scores.
    for limit, excess in broken.items():
        seen = {
            trial.number: trial.system_attrs[keys.EXCESSES][limit]
            for trial in trials
            if limit in trial.system_attrs.get(keys.EXCESSES, ())
        }
        has_whole_run = any(trials[other].state == TrialState.COMPLETE for other in seen)
        movement = max((most - least for least, most in seen.values()), default=math.inf)
        is_fixed = not movement and len({least for least, _ in seen.values()}) >= _PLAINLY_FIXED
        # Where no run has kept it, none may have begun to learn.
        is_steady = number in seen and any(most <= 0 for _, most in seen.values())
        if has_whole_run and (is_fixed or is_steady) and excess > _OUT_OF_REACH * movement:
            return limit
    return None
