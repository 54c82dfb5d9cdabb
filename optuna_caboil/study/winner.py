"""Which trial wins: the one that was best under fresh seeds, or else the best that finished."""

import math
from collections.abc import Sequence

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.agreement import best_of
from optuna_caboil.models.front import undominated
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import baseline_of, broken_by, sign_of


def winner_of(study: Study, trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    return confirmed_trial(study, trials) or best_trial(study, trials)


def confirmed_trial(study: Study, trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """The one that won under fresh seeds, if any did. `analysis.confirmation` decides that."""
    # The attribute's name is an ordinary word, which a user's own study may use too.
    noted = study.user_attrs.get(keys.CONFIRMED)
    number = noted.get("trial") if isinstance(noted, dict) and "mean" in noted else None
    return next((trial for trial in trials if trial.number == number), None)


def best_trial(study: Study, trials: Sequence[FrozenTrial] | None = None) -> FrozenTrial | None:
    best = best_of(read_table(study, trials).standing(TrialState.COMPLETE), sign_of(study))
    return None if best is None else best.trial


def baseline_trial(study: Study) -> FrozenTrial | None:
    """The last trial of the baseline's run."""
    trials, continued_by = storage.all_trials(study), read_table(study).continued_by
    baseline = baseline_of(trials)
    while baseline is not None and baseline.number in continued_by:
        baseline = trials[continued_by[baseline.number]]
    return baseline


def counts(trial: FrozenTrial) -> bool:
    """Whether it finished with finite values, within the constraints."""
    is_finished = trial.state == TrialState.COMPLETE
    return is_finished and all(map(math.isfinite, trial.values)) and not broken_by(trial)


def front_trials(study: Study, trials: Sequence[FrozenTrial] | None = None) -> list[FrozenTrial]:
    """The finished trials that keep the constraints and that no other beats on every objective.

    The best on the first objective comes first. Of equals, only the one that ended first is there.
    """
    rows = read_table(study, trials).standing(TrialState.COMPLETE)
    rows = [row for row in rows if not math.isnan(row.score)]
    values = np.array([[run.peak for run in row.run.by_objective] for row in rows])
    return [rows[index].trial for index in undominated(values)]
