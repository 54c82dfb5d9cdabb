"""Whether a checkpoint belongs to a trial's own run, and what the study holds of that run."""

from typing import Any, NamedTuple

from optuna.trial import BaseTrial, Trial

from optuna_caboil.lightning.distributed.rank_trial import RankTrial
from optuna_caboil.study import storage
from optuna_caboil.study.trials import history_of


class OwnRun(NamedTuple):
    """What the run has stored, which may reach past the checkpoint."""

    reports: list[dict[int, float]]  # For each objective.
    epochs: list[dict[str, Any]]


def signature(trial: BaseTrial) -> tuple[int, str]:
    """The start tells it from another study's trial of the same number."""
    return trial.number, str(trial.datetime_start)


def own_run(trial: BaseTrial, saved_by: tuple[int, str]) -> OwnRun | None:
    """None, unless this trial or one that it goes on with saved it. Every rank must call this."""
    if isinstance(trial, RankTrial):
        return trial.ask_rank_zero(lambda real: own_run(real, saved_by))
    is_own = saved_by == signature(trial)
    if not isinstance(trial, Trial):
        return OwnRun([{}], []) if is_own else None
    history = history_of(trial.study, storage.stored_trial(trial.study, trial))
    if is_own or any(earlier.number == saved_by[0] for earlier in history.trials[:-1]):
        objectives = range(len(trial.study.directions))
        return OwnRun([history.reports_of(k) for k in objectives], history.epochs)
    return None
