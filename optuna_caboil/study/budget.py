"""A study's budget: the one rule that ``CostBudget`` and the application share."""

from collections.abc import Sequence

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.study import keys, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.table import read_table


def declare(study: Study, total: float | None) -> None:
    """Leave the budget in the study, where the samplers use it to avoid overshooting by far."""
    if storage.study_attrs(study).get(keys.STUDY_BUDGET) != total:
        storage.set_study_attr(study, keys.STUDY_BUDGET, total)


def is_spent(study: Study, trials: Sequence[FrozenTrial], total: float, *, more: int = 0) -> bool:
    """Whether the trials have reached the total, or would with ``more`` like their costliest."""
    tally = read_table(study, trials).tally
    if tally.has_estimates:
        Notices(study).costs_are_estimated()
    return tally.total + more * max(filter(None, tally.costs), default=0.0) >= total
