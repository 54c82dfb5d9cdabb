"""From what ``warm_start`` names to the earlier studies themselves."""

import copy
import functools
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import optuna
from optuna.storages import InMemoryStorage, RDBStorage

from optuna_caboil.study import keys, storage
from optuna_caboil.study.databases import DEFAULT_DATABASE, load_studies, local_path, read_url
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.storage.studies import folder_name, version_of
from optuna_caboil.tune.storage.urls import reading_url

_KEY = "warm_start"
_MOST_LISTED = 20
_FOR_REPORTS = (keys.EPOCHS, keys.CONFUSION)  # Most of a trial's bytes.


def find_earlier(settings: Settings, own_name: str) -> list[optuna.Study]:
    """Copies in memory, so that all workers start from the same, and none needs a password.

    Call it before the command opens its own database: closing any other handle of an SQLite
    file ends the locks that this process holds on it.
    """
    earlier: dict[tuple[object, str], optuna.Study] = {}
    home, task = settings.named_studies_in, settings.task.name
    with ExitStack() as connections:
        searches_in = functools.cache(lambda place: _searches_in(place, home, connections))
        for source in settings.warm_start:
            place, studies = _named_by(source, home, searches_in)
            # A sampler attends most to the first: this task's studies, and of those the newest.
            studies = sorted(studies, key=lambda study: version_of(task, study.study_name) is None)
            found = {(_place(place), study.study_name): study for study in studies}
            found.pop((_place(settings.storage), own_name), None)
            if not found:
                print(
                    f"{_KEY}: {source} holds no search but this command's own, so it adds nothing. "
                    "To start a new study from that one, add task.name=NAME."
                )
            earlier |= found
        copies = list(map(in_memory, earlier.values()))
    if copies:
        print(f"Starting warm from {_some(copies)}.")
    return copies


def _named_by(
    source: str, home: str, searches_in: Callable[[str], list[optuna.Study]]
) -> tuple[str, list[optuna.Study]]:
    """Their database, and the searches."""
    path = Path(os.path.realpath(os.path.expanduser(source)))
    if "://" in source or os.path.isfile(path) or os.path.isfile(path / DEFAULT_DATABASE):
        place, found = source, searches_in(source)
    else:  # A study's name or folder, or a results folder whose studies are on a server.
        beside = path.parent / DEFAULT_DATABASE
        place = str(beside) if os.path.isdir(path) and os.path.isfile(beside) else home
        found = [s for s in searches_in(place) if s.study_name == source or _has_files_in(path, s)]
    if not found:
        known = searches_in(place) or searches_in(home)
        others = f"These exist: {_some(known)}." if known else f"{home} has no study yet."
        problem = "is not the name of a study, nor a folder or database that holds one."
        raise BadKeyError(_KEY, f"{source!r} {problem} {others}")
    return place, found


def _has_files_in(path: Path, study: optuna.Study) -> bool:
    name = folder_name(study.study_name)
    return os.path.isdir(path) and (name == path.name or (path / name).is_dir())


def _searches_in(source: str, home: str, connections: ExitStack) -> list[optuna.Study]:
    """The newest first."""
    try:
        url = reading_url(source) if "://" in source else source
        is_absent = (file := local_path(url)) is not None and not os.path.isfile(file)
        studies = [] if is_absent else load_studies(url)
    except ValueError as error:
        if source == home and "not an Optuna database" in str(error):  # An empty server.
            return []
        raise BadKeyError(_KEY, str(error)) from None
    if studies and isinstance(opened := storage.storage_of(studies[0]), RDBStorage):
        connections.callback(opened.engine.dispose)
        connections.callback(opened.remove_session)
    return [study for study in reversed(studies) if keys.CONFIRMS not in study.user_attrs]


def _place(source: str) -> object:
    if (file := local_path(source)) is not None:
        return file.expanduser().resolve()
    url = read_url(source)
    return url.host or url.query.get("host"), url.port or 5432, url.database


def _some(studies: list[optuna.Study]) -> str:
    names, more = [study.study_name for study in studies], len(studies) - _MOST_LISTED
    return ", ".join(names[:_MOST_LISTED]) + (f" and {more} more" if more > 0 else "")


def in_memory(study: optuna.Study) -> optuna.Study:
    """Optuna's ``copy_study`` refuses a trial with a value outside its range."""
    try:
        storage.check_format(study)
    except ValueError as error:
        raise BadKeyError(_KEY, str(error)) from None
    memory = InMemoryStorage()
    number = memory.create_new_study(study.directions, study.study_name)
    for name, value in study.user_attrs.items():
        memory.set_study_user_attr(number, name, value)
    for name, value in storage.study_attrs(study).items():
        memory.set_study_system_attr(number, name, value)
    for trial in map(copy.copy, storage.all_trials(study)):
        trial.system_attrs = {k: v for k, v in trial.system_attrs.items() if k not in _FOR_REPORTS}
        memory.create_new_trial(number, trial)
    return optuna.load_study(study_name=study.study_name, storage=memory, sampler=study.sampler)
