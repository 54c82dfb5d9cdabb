"""A limit on what a study may cost."""

import warnings

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import budget, costs, storage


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
