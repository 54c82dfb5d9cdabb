"""A study from before series were chosen goes on only if its runs would get the same scores now."""

import math
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import reports_of
from optuna_caboil.tune.search.checkpoints import trial_folder
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.studies import load_study
from optuna_caboil.tune.tasks.project import fingerprint_of
from optuna_caboil.tune.trial.reading import UnclearScoreError, wanted
from optuna_caboil.tune.trial.reading.level import best_stretch
from optuna_caboil.tune.trial.reading.points import BAR
from optuna_caboil.tune.trial.reading.run_reading import Result, read_again
from optuna_caboil.tune.trial.reading.transcript import recorded

_LIGHTNING_BANNER = b"TPU available: "


def apart_from_other_readings(training: Training) -> Training:
    """The same, or with the name of a new study."""
    settings = training.settings
    if not settings.task.is_command or settings.trial_mode:
        return training
    with closing(Database(settings.storage, settings.heartbeat)) as database:
        return _apart(training, database)


def _apart(training: Training, database: Database) -> Training:
    fingerprint = fingerprint_of(f"{training.spec.fingerprint} in series")
    anew = replace(training, spec=replace(training.spec, fingerprint=fingerprint))
    names = optuna.get_all_study_names(database.storage)
    if anew.study_name in names:
        return anew
    if training.study_name not in names:
        return training
    study = load_study(training.study_name, database)
    is_of_series = keys.STUDY_SERIES in storage.study_attrs(study)
    if is_of_series or not (difference := _difference(training, study)):
        return training
    print(
        f"The scores of {training.study_name} would now be read otherwise: {difference}. "
        "It stays as it is, and a new study begins.",
        flush=True,
    )
    return anew


def _difference(training: Training, study: optuna.Study) -> str | None:
    task = training.settings.task
    if study.user_attrs.get("metric") != task.metric:
        return None  # That is refused when the study is opened.
    finished = [trial for trial in storage.all_trials(study) if trial.state == TrialState.COMPLETE]
    folders = [trial_folder(training.folder, trial.number) for trial in finished]
    results = read_again(wanted(task), folders)
    for trial in finished:
        stored = dict(zip(task.metrics, trial.values, strict=True))
        stored |= trial.user_attrs.get(keys.CONSTRAINED, {})
        try:
            result = next(results, None)
        except UnclearScoreError as error:
            if not error.is_missing:
                return f"several of the numbers that it prints may be {task.metric}"
            result = None
        if result is not None and result.failure:
            return f"trial {trial.number} would have failed, as {result.failure}"
        if result is not None and _is_of_lightnings_bar(result, folders[0]):
            return "they came from Lightning's progress bar, and now its exact values are read"
        now = _from_stored_curve(training, trial) if result is None else result.values
        for name, value in now.items():
            if (old := stored.get(name)) is not None and not math.isclose(old, value):
                return f"trial {trial.number} has {name} {old:g}, and would have {value:g}"
    return None


def _is_of_lightnings_bar(result: Result, folder: Path) -> bool:
    sources = {series["key"].source for series in (result.choice or {}).get("series", {}).values()}
    return BAR in sources and _LIGHTNING_BANNER in next(recorded(folder), b"")


def _from_stored_curve(training: Training, trial: FrozenTrial) -> Mapping[str, float]:
    """For a run whose output is gone, or had its score only in wandb's summary."""
    task = training.settings.task
    if not (curve := [value for _, value in sorted(reports_of(trial, 0).items())]):
        return {}
    if task.keys.score == "last" or math.isnan(curve[-1]):
        return {task.metric: curve[-1]}
    return {task.metric: best_stretch(curve, task.signs[0]).value}
