"""The baseline: the trial that trains the task as it is written."""

from collections.abc import Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import baseline_of
from optuna_caboil.tune.config.space import Parameter
from optuna_caboil.tune.config.task import EPOCHS, Task
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import enqueue
from optuna_caboil.tune.tasks.options import name_of, options_of
from optuna_caboil.tune.tasks.project import Project
from optuna_caboil.tune.tasks.template import Template


def queue_baseline(training: Training, database: Database, study: optuna.Study) -> None:
    """Make it a new study's first trial. Run it again if only a timeout cut it short."""
    if not training.settings.baseline:
        return
    with database.locked(study.study_name):
        trials = storage.all_trials(study)
        if (last := baseline_of(trials)) is not None:
            if last.state == TrialState.PRUNED and Limits(training, study).have_time([last]):
                _enqueue(training, study, last.system_attrs[keys.BASELINE], last.number)
        elif trials:
            print("No baseline is run: this study began without one.")
        else:
            try:
                _enqueue(training, study, _own_values(training.project))
            except TuneError as error:
                print(unresolved(f"No baseline is run: {error}"))


def own_values_in(trials: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    """The sampler's ``default_params``. They are the study's, whatever the code says by now."""
    baseline = baseline_of(trials)
    return None if baseline is None else baseline.system_attrs[keys.BASELINE]


def add_defaults(trial: Trial, task: Task, messages: Sequence[dict[str, Any]]) -> bool:
    """Give a command's baseline the values that the tap saw it take. Returns whether any is new."""
    if not task.is_command or not messages:
        return False
    options = options_of(Template(task).words, messages)
    known = storage.stored_trial(trial.study, trial).system_attrs[keys.BASELINE]
    values = dict(known)
    for parameter in task.space.parameters:
        option = options.get(name_of(parameter.name))
        if option and option.value is not None and parameter.is_active(values):
            value = parameter.label_of(option.value) if parameter.choices else option.value
            values.setdefault(parameter.name, value)
    if values != known:
        storage.set_system_attr(trial.study, trial, keys.BASELINE, values)
        trial.set_user_attr(keys.OWN_VALUES, values)
        storage.fix_params(trial, task.space.storable(values))
        task.space.record(trial, values)
    return values != known


def _enqueue(
    training: Training, study: optuna.Study, values: dict[str, Any], cut_short: int | None = None
) -> None:
    params = training.settings.task.space.storable(values)
    if training.settings.method.chooses_length:
        params[EPOCHS] = training.longest
    attrs = {keys.BASELINE: values, keys.FINISHING_RUN: True, keys.TAKES_UP: cut_short}
    enqueue(study, params, attrs, {keys.OWN_VALUES: values})


def _own_values(project: Project) -> dict[str, Any]:
    """As the study stores them: a choice by its label, and a secret by its variable."""
    space = project.task.space
    found = project.own_values()

    def own(parameter: Parameter) -> Any:
        if (name := parameter.name) not in found:
            raise TuneError(f"{name} has neither a fixed value nor a default.")
        value = unresolved(found[name])
        return parameter.label_of(value) if parameter.choices else value

    if project.task.is_command:  # It has defaults of its own for the others.
        return {p.name: own(p) for p in space.parameters if p.name in found}
    return space.fill(own)
