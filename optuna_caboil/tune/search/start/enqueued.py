"""The trials that the user asks for: the baseline, which trains the task as it is written, and the
configurations of ``enqueue``. Each is trained once, and in full."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.activity import Activity, activity_of
from optuna_caboil.study.trials import baseline_of, is_baseline, retried
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.output.words import params_text
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.training import Setup, Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import enqueue, is_owed_a_retry
from optuna_caboil.tune.storage.studies import load_study
from optuna_caboil.tune.tasks.options import name_of, options_of
from optuna_caboil.tune.tasks.project import Project
from optuna_caboil.tune.tasks.template import Template

_BY_USER = "enqueued"  # As the value of FINISHING_RUN, which a trial's retries inherit.


def is_users(trial: FrozenTrial) -> bool:
    return trial.system_attrs.get(keys.FINISHING_RUN) == _BY_USER


def is_asked_for(trial: FrozenTrial) -> bool:
    """Whether the user chose it, and not the search."""
    return is_baseline(trial) or is_users(trial)


def queue_first_trials(training: Training, study: optuna.Study, limits: Limits) -> None:
    with training.database.locked(study.study_name):
        if training.settings.baseline:
            _queue_baseline(training, study, limits)
        _queue_users_own(training, study)
        limits.grid.queue_failed()


def hand_to_running_search(setup: Setup) -> bool:
    """If another command is running the study, queue for its workers and change nothing else."""
    settings, name = setup.settings, setup.study_name
    if not settings.enqueue or settings.trial_mode:  # That begins its study anew.
        return False
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        if name not in optuna.get_all_study_names(database.storage):
            return False
        if activity_of(study := load_study(name, database)) is not Activity.RUNNING:
            return False
        with database.locked(name):
            _queue_users_own(setup, study)
    print(
        "Another command is running this study, and its next free worker takes what is queued. "
        "To train here as well, leave out enqueue."
    )
    return True


def add_defaults(trial: Trial, setup: Setup, messages: Sequence[dict[str, Any]]) -> bool:
    """Give a command's baseline the values that the tap saw it take. Returns whether any is new."""
    task = setup.settings.task
    if not task.is_command or not messages:
        return False
    options = options_of(Template(task).words, messages)
    known = storage.stored_trial(trial.study, trial).system_attrs[keys.BASELINE]
    values = dict(known)
    for parameter in task.space.parameters:
        option = options.get(name_of(parameter.name))
        if option and option.value is not None and parameter.is_active(values):
            values.setdefault(parameter.name, _as_stored(parameter, option.value))
    if values != known:
        storage.set_system_attr(trial.study, trial, keys.BASELINE, values)
        trial.set_user_attr(keys.OWN_VALUES, values)
        storage.fix_params(trial, task.space.storable(values))
        task.space.record(trial, values)
    return values != known


def _queue_baseline(setup: Setup, study: optuna.Study, limits: Limits) -> None:
    """As a new study's first trial. It is run again if only a timeout cut it short."""
    trials = storage.all_trials(study)
    if (last := baseline_of(trials)) is not None:
        if last.state != TrialState.PRUNED or not limits.have_time([last]):
            return
        values = last.system_attrs[keys.BASELINE]
    else:
        try:
            if trials:
                raise TuneError("this study began without one.")
            values = _own_values(setup.project)
        except TuneError as error:
            print(unresolved(f"No baseline is run: {error}"))
            return
    params = setup.settings.task.space.storable(values) | _full_length(setup)
    attrs = {keys.BASELINE: values, keys.FINISHING_RUN: True, keys.TAKES_UP: last and last.number}
    enqueue(study, params, attrs, {keys.OWN_VALUES: values})


def _own_values(project: Project) -> dict[str, Any]:
    space, found = project.task.space, project.own_values()

    def own(parameter: Parameter) -> Any:
        if parameter.name not in found:
            raise TuneError(f"{parameter.name} has neither a fixed value nor a default.")
        return _as_stored(parameter, found[parameter.name])

    if project.task.is_command:  # It has defaults of its own for the others.
        return {p.name: own(p) for p in space.parameters if p.name in found}
    return space.fill(own)


def _as_stored(parameter: Parameter, value: Any) -> Any:
    """A choice by its label, and a secret by its variable."""
    return parameter.label_of(unresolved(value)) if parameter.choices else unresolved(value)


def _queue_users_own(setup: Setup, study: optuna.Study) -> None:
    for params in setup.settings.enqueue:
        if (known := _trial_of(params, storage.all_trials(study))) is None:
            enqueue(study, params | _full_length(setup), {keys.FINISHING_RUN: _BY_USER})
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


def _full_length(setup: Setup) -> dict[str, int]:
    return {EPOCHS: setup.longest} if setup.settings.method.chooses_length else {}
