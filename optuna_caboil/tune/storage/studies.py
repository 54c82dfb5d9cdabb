"""Which study a command means, and where its files go."""

import hashlib
import itertools
import re
import shutil
import uuid
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import optuna
from optuna.exceptions import ExperimentalWarning, StorageInternalError
from optuna.trial import TrialState

from optuna_caboil.study import budget, keys, storage
from optuna_caboil.study.activity import note_running
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.heartbeats import MISSED_HEARTBEATS, beating
from optuna_caboil.tune.storage.own_trials import OwnTrialsCache
from optuna_caboil.tune.storage.retries import could_not_go_on

_MARK_FILE = ".study"  # How the name of an empty file begins.


def study_name(settings: Settings, fingerprint: str) -> str:
    method = settings.method.label.replace(" ", "-")
    return f"{settings.task.name}-{fingerprint}-{method}-seed{settings.seed}"


def version_of(task: str, name: str) -> str | None:
    """The fingerprint in a study's name, if the study is one of this task's."""
    match = re.match(rf"{re.escape(task)}-([0-9a-f]{{8}})-", name)
    return match[1] if match else None


def study_folder(settings: Settings, name: str) -> Path:
    """Where its files go, unless `claim_folder` finds another study's there."""
    return settings.results_dir / folder_name(name)


def claim_folder(settings: Settings, study: optuna.Study) -> Path:
    """The study's own folder. Another database may have had a study of the same name here."""
    usual = study_folder(settings, study.study_name)
    mark = storage.study_attrs(study)[keys.STUDY_FOLDER_MARK]
    folders = itertools.chain([usual], (Path(f"{usual}.{n}") for n in itertools.count(2)))
    for file in usual.parent.glob(f"{usual.name}*/{_MARK_FILE}-{mark}"):
        if not settings.trial_mode:
            return file.parent
        shutil.rmtree(file.parent)  # Its study has begun anew.
    for folder in folders:
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
        is_unmarked = folder == usual and not any(folder.glob(f"{_MARK_FILE}-*"))
        if is_unmarked and (storage.all_trials(study) or not any(folder.iterdir())):
            break  # Earlier releases left no mark.
    (folder / f"{_MARK_FILE}-{mark}").touch()
    if folder != usual:
        print(f"{usual} belongs to a study in another database, so this one uses {folder}.")
    return folder


def folder_name(name: str) -> str:
    # No "=": the folder's path is typed as the value of an override.
    folder = re.sub(r"[^\w.-]", "_", name.replace("=", "")).lstrip(".")[:80]
    if folder != name.replace("=", ""):
        folder += f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    return folder


def open_study(settings: Settings, fingerprint: str, database: Database) -> optuna.Study:
    """Create the command's study, or load it after checking that it still means the same."""
    name = study_name(settings, fingerprint)
    with database.locked("studies"):
        names = optuna.get_all_study_names(database.storage)
        study = create_or_load(name, settings, database)
        if "metric" not in study.user_attrs:
            _describe(study, settings, fingerprint, names)
        _refuse_other_goal(study, settings)
        study.set_user_attr("targets", settings.task.keys.targets)
        budget.declare(study, settings.budget)
    return study


def create_or_load(name: str, settings: Settings, database: Database) -> optuna.Study:
    """Needs the lock on "studies"."""
    exists = name in optuna.get_all_study_names(database.storage)
    attrs = storage.study_attrs(load_study(name, database)) if exists else {}
    if exists and (settings.trial_mode or _is_false_start(name, database)):
        optuna.delete_study(study_name=name, storage=database.storage)
    study = optuna.create_study(
        storage=OwnTrialsCache(database.storage),
        study_name=name,
        directions=[optuna.study.StudyDirection[way.upper()] for way in settings.task.directions],
        load_if_exists=True,
    )
    try:
        storage.claim_format(study)
    except ValueError as error:
        raise TuneError(str(error)) from None
    mark = attrs.get(keys.STUDY_FOLDER_MARK, uuid.uuid4().hex)  # One begun anew keeps its folder.
    storage.set_study_attr(study, keys.STUDY_FOLDER_MARK, mark)
    return study


def load_study(name: str, database: Database) -> optuna.Study:
    return optuna.load_study(study_name=name, storage=database.storage)


def full_steps(study: optuna.Study) -> int | None:
    """The step at which the study's full runs end, once one has begun."""
    return storage.study_attrs(study).get(keys.STUDY_FULL_STEPS)


def settle_full_steps(study: optuna.Study, database: Database, steps: int) -> int:
    """The first run to ask decides, so that all curves are on one scale."""
    if full_steps(study) is None:
        with database.locked(study.study_name):
            storage.set_study_attr(study, keys.STUDY_FULL_STEPS, full_steps(study) or steps)
    return full_steps(study) or steps


@contextmanager
def marked_as_running(study: optuna.Study, heartbeat: int) -> Iterator[None]:
    """So that a report which is made meanwhile does not read as final."""
    try:
        with beating(heartbeat, lambda: note_running(study, MISSED_HEARTBEATS * heartbeat)):
            yield
    finally:
        with suppress(StorageInternalError):  # The mark then lapses.
            note_running(study, None)


def note_giving_up(study: optuna.Study) -> None:
    storage.set_study_attr(study, keys.STUDY_GAVE_UP, True)


def _is_false_start(name: str, database: Database) -> bool:
    """Whether a fault ended the study before any trial had a result.

    Its failures would count against ``n_trials``, and teach the sampler to avoid sound regions.
    """
    study = load_study(name, database)
    trials = storage.all_trials(study)
    is_empty = {trial.state for trial in trials} <= {TrialState.FAIL, TrialState.WAITING}
    has_saved_run = any(map(could_not_go_on, trials))
    return is_empty and not has_saved_run and keys.STUDY_GAVE_UP in storage.study_attrs(study)


def _describe(
    study: optuna.Study, settings: Settings, fingerprint: str, other_studies: list[str]
) -> None:
    task = settings.task
    # A report compares the studies of one label, so each version of a task needs its own.
    versions = [version for name in other_studies if (version := version_of(task.name, name))]
    is_first = not versions or versions[0] == fingerprint
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ExperimentalWarning)
        study.set_metric_names(task.metrics)
    study.set_user_attr("task", task.name if is_first else f"{task.name} {fingerprint}")
    study.set_user_attr("method", settings.method.label)
    study.set_user_attr("seed", settings.seed)
    study.set_user_attr("cost_unit", "s")
    if task.is_command:  # A study without this key is from before series were chosen.
        storage.set_study_attr(study, keys.STUDY_SERIES, None)
    study.set_user_attr("metric", task.metric)  # Last: it marks the description as complete.


def _refuse_other_goal(study: optuna.Study, settings: Settings) -> None:
    task = settings.task
    metric, direction = study.user_attrs["metric"], study.directions[0].name.lower()
    if (metric, direction) == (task.metric, task.direction):
        return
    key = "metric" if metric != task.metric else "direction"
    raise TuneError(
        f"{task.source}: {key}: study {study.study_name} was begun to {direction} {metric}, so it "
        f"cannot go on to {task.direction} {task.metric}.\n"
        "Change it back, or start a new study with task.name=NAME."
    )
