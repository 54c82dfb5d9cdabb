"""Telling that a run can no longer meet a limit, as when its model is too large.

A metric that is far off, or stuck, may still come within its limit as the model learns. So a run
is given up only where the study's runs, a whole one among them, show that training hardly moves it.
"""

import math
from collections.abc import Mapping, Sequence

from lightning.pytorch import Trainer
from optuna.trial import BaseTrial, FrozenTrial, TrialState

from optuna_caboil.lightning.distributed.rank_trial import real_trial, set_system_attr
from optuna_caboil.lightning.trial_callback import mean_over_ranks
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.constraints import Constraint
from optuna_caboil.tune.storage.retries import FINISHING_RUN

# A trial system attribute, from its second validation on: each limit's least and greatest excess.
_EXCESSES = "caboil:tune:excesses"
_OUT_OF_REACH = 20  # Times the most that the metric has moved within any run.
_PLAINLY_FIXED = 3  # Different values that never moved. Stuck accuracies share one or two.


class LimitWatch:
    """Every rank calls it after each validation."""

    def __init__(self, trial: BaseTrial, constraints: Sequence[Constraint]) -> None:
        self._trial, self._constraints = trial, constraints
        self._excesses: dict[str, list[float]] = {}

    def lost_limit(self, trainer: Trainer) -> str | None:
        if not self._constraints:
            return None
        earlier, metrics = dict(self._excesses), trainer.callback_metrics
        for constraint in (c for c in self._constraints if c.metric in metrics):
            excess = constraint.excess(mean_over_ranks(trainer, metrics[constraint.metric]))
            seen = [excess, *earlier.get(str(constraint), ())]
            self._excesses[str(constraint)] = [min(seen), max(seen)]
        if earlier:
            set_system_attr(
                self._trial, _EXCESSES, {name: self._excesses[name] for name in earlier}
            )
        broken = {name: least for name, (least, _) in self._excesses.items() if least > 0}
        lost = None
        if broken and (trial := real_trial(self._trial)) is not None:
            lost = lost_limit(broken, trial.number, storage.all_trials(trial.study))
        return trainer.strategy.broadcast(lost)


def lost_limit(
    broken: Mapping[str, float], number: int, trials: Sequence[FrozenTrial]
) -> str | None:
    """One of the limits that this trial has broken all along, by at least so much."""
    if {keys.BASELINE, FINISHING_RUN} & trials[number].system_attrs.keys():
        return None  # The user is owed their scores.
    for limit, excess in broken.items():
        seen = {
            trial.number: trial.system_attrs[_EXCESSES][limit]
            for trial in trials
            if limit in trial.system_attrs.get(_EXCESSES, ())
        }
        has_whole_run = any(trials[other].state == TrialState.COMPLETE for other in seen)
        movement = max((most - least for least, most in seen.values()), default=math.inf)
        is_fixed = not movement and len({least for least, _ in seen.values()}) >= _PLAINLY_FIXED
        # Where no run has kept it, none may have begun to learn.
        is_steady = number in seen and any(most <= 0 for _, most in seen.values())
        if has_whole_run and (is_fixed or is_steady) and excess > _OUT_OF_REACH * movement:
            return limit
    return None
