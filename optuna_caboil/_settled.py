"""An end to a search that has little left to gain."""

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.study import costs, outlook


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
        if outlook.is_settled(study, self._tolerance):
            study.stop()
