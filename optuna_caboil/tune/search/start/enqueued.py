"""Configurations that the user gives with ``enqueue``. Each is trained once, and in full."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.activity import Activity, activity_of
from optuna_caboil.study.trials import retried
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.output.words import params_text
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import enqueue, is_owed_a_retry
from optuna_caboil.tune.storage.studies import load_study

_BY_USER = "enqueued"  # As the value of FINISHING_RUN, which a trial's retries inherit.


def is_users(trial: FrozenTrial) -> bool:
    return trial.system_attrs.get(keys.FINISHING_RUN) == _BY_USER


def hand_to_running_search(training: Training) -> bool:
    """If another command is running the study, queue for its workers and change nothing else."""
    settings = training.settings
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        if training.study_name not in optuna.get_all_study_names(database.storage):
            return False
        study = load_study(training.study_name, database)
        if activity_of(study) is not Activity.RUNNING:
            return False
        queue_users_own(training, database, study)
    print(
        "Another command is running this study, and its next free worker takes what is queued. "
        "To train here as well, leave out enqueue."
    )
    return True


def queue_users_own(training: Training, database: Database, study: optuna.Study) -> None:
    settings = training.settings
    length = {EPOCHS: training.longest} if settings.method.chooses_length else {}
    for params in settings.enqueue:
        with database.locked(study.study_name):
            known = _trial_of(params, storage.all_trials(study))
            if known is None:
                enqueue(study, params | length, {keys.FINISHING_RUN: _BY_USER})
        fate = "is queued" if known is None else f"was queued before, as trial {known.number}"
        print(f"{params_text(params)} {fate}.", flush=True)


def _trial_of(params: dict[str, Any], trials: Sequence[FrozenTrial]) -> FrozenTrial | None:
    """So that the same command can go on. One that failed or was cut short does not count."""
    run_again = retried(trials)
    for trial in filter(is_users, trials):
        is_over = trial.state in (TrialState.FAIL, TrialState.PRUNED) and not is_owed_a_retry(trial)
        is_same = params.items() <= trial.system_attrs[keys.FIXED_PARAMS].items()
        if is_same and not is_over and trial.number not in run_again:
            return trial
    return None
