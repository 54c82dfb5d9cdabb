"""Callbacks that end a search: by what it has cost, or by what it has left to gain."""

import warnings

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import budget, costs, outlook, storage

_CHECKS = 100  # A long search is judged this often while it doubles, so the cost stays flat.


class CostBudget:
    """A callback for ``study.optimize`` that ends the search once the study has cost ``total``.

    The sum is over all workers and earlier runs, with failed and pruned trials. Trials that are
    running when it is reached go on, so it is overshot by at most one trial a worker. The total is
    left in the study, where the samplers use it to avoid runs that would overshoot by far.

    Args:
        total: In the unit of the trials' ``cost`` attribute: seconds, unless the objective sets it.
    """

    def __init__(self, total: float) -> None:
        amount = costs.as_cost(total)
        if not amount:
            raise ValueError(f"total must be a positive, finite number, but is {total!r}.")
        self._total = amount

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if not self.is_spent(study):
            return
        study.stop()
        if not study.get_trials(deepcopy=False, states=(TrialState.COMPLETE, TrialState.RUNNING)):
            warnings.warn(
                f"optuna-caboil: The budget of {self._total:g} was spent before any trial "
                "finished, so the study has no best trial. Go on with a larger budget.",
                stacklevel=2,
            )

    def is_spent(self, study: Study) -> bool:
        """Whether the study has reached the total, which this also stores in it.

        Optuna calls callbacks only after a trial: ask this first to start none on a spent study.
        """
        storage.claim_format(study)
        budget.declare(study, self._total)
        return budget.is_spent(study, storage.all_trials(study), self._total)


class StopWhenSettled:
    """A callback for ``study.optimize`` that ends the search once going on is not worth it.

    That is when spending as much again is unlikely to improve the best score by more than
    ``tolerance``. It works with any sampler and pruner, and judges the trials of all workers. It
    never ends a search that is too small to judge, has no best trial, or in which nothing has
    learnt yet, so give the search a limit too: ``n_trials``, ``timeout`` or a ``CostBudget``.

    Args:
        tolerance: The gain that is not worth doubling the cost for, in the objective's own unit.
    """

    def __init__(self, tolerance: float) -> None:
        amount = costs.as_cost(tolerance)
        if amount is None:
            raise ValueError(f"tolerance must be a finite number, 0 or more, but is {tolerance!r}.")
        self._tolerance = amount

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        if len(study.directions) > 1:
            raise ValueError("StopWhenSettled judges one objective. Use a CostBudget for a front.")
        is_due = trial.number % (1 + trial.number // _CHECKS) == 0
        if is_due and outlook.is_settled(study, self._tolerance):
            study.stop()
