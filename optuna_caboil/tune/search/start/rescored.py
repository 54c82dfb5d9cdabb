"""A study from before series were chosen goes on only if its runs would get the same scores now."""

import math
from collections.abc import Mapping
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import reports_of
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.search.checkpoints import trial_folder
from optuna_caboil.tune.search.training import Setup
from optuna_caboil.tune.storage.studies import study_folder
from optuna_caboil.tune.trial.reading import UnclearScoreError, wanted
from optuna_caboil.tune.trial.reading.level import best_stretch
from optuna_caboil.tune.trial.reading.points import BAR
from optuna_caboil.tune.trial.reading.run_reading import Result, read_again
from optuna_caboil.tune.trial.reading.transcript import recorded

_LIGHTNING_BANNER = b"TPU available: "


def how_read_otherwise(setup: Setup, study: optuna.Study) -> str | None:
    task = setup.settings.task
    if not task.is_command or keys.STUDY_SERIES in storage.study_attrs(study):
        return None
    if study.user_attrs.get("metric") != task.metric:
        return None  # That is refused when the study is opened.
    home = study_folder(setup.settings, study.study_name)
    finished = [trial for trial in storage.all_trials(study) if trial.state == TrialState.COMPLETE]
    folders = [trial_folder(home, trial.number) for trial in finished]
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
        now = _from_stored_curve(task, trial) if result is None else result.values
        for name, value in now.items():
            if (old := stored.get(name)) is not None and not math.isclose(old, value):
                return f"trial {trial.number} has {name} {old:g}, and would have {value:g}"
    return None


def _is_of_lightnings_bar(result: Result, folder: Path) -> bool:
    sources = {series["key"].source for series in (result.choice or {}).get("series", {}).values()}
    return BAR in sources and _LIGHTNING_BANNER in next(recorded(folder), b"")


def _from_stored_curve(task: Task, trial: FrozenTrial) -> Mapping[str, float]:
    """For a run whose output is gone, or had its score only in wandb's summary."""
    if not (curve := [value for _, value in sorted(reports_of(trial, 0).items())]):
        return {}
    if task.keys.score == "last" or math.isnan(curve[-1]):
        return {task.metric: curve[-1]}
    return {task.metric: best_stretch(curve, task.signs[0]).value}
