"""From what ``warm_start`` names to the earlier studies themselves."""

import copy
import functools
import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import optuna
from optuna.storages import InMemoryStorage, RDBStorage

from optuna_caboil.study import keys, storage
from optuna_caboil.study.databases import DEFAULT_DATABASE, load_studies, local_path, read_url
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.storage.studies import folder_name, version_of
from optuna_caboil.tune.storage.urls import reading_url, storage_password_hidden

_KEY = "warm_start"
_MOST_LISTED = 20
_FOR_REPORTS = (keys.EPOCHS, keys.CONFUSION)  # Most of a trial's bytes.


class _Found(NamedTuple):
    place: object  # Equal for two spellings of one database.
    study: optuna.Study


def find_earlier(settings: Settings, own_name: str) -> list[optuna.Study]:
    """Copies in memory, so that all workers start from the same, and none needs a password.

    Call it before the command opens its own database: closing any other handle of an SQLite
    file ends the locks that this process holds on it.
    """
    earlier: dict[tuple[object, str], optuna.Study] = {}
    with storage_password_hidden(), ExitStack() as connections:
        finder = _Finder(settings, connections)
        for source in settings.warm_start:
            # A sampler attends most to the first: this task's studies, and of those the newest.
            listed = sorted(
                finder.find(source),
                key=lambda each: version_of(settings.task.name, each.study.study_name) is None,
            )
            found = {(place, study.study_name): study for place, study in listed}
            found.pop((_place(settings.storage), own_name), None)
            if not found:
                print(
                    f"{_KEY}: {source} holds no search but this command's own, so it adds nothing. "
                    "To start a new study from that one, add task.name=NAME."
                )
            earlier |= found
        copies = list(map(in_memory, earlier.values()))
    if copies:
        print(f"Starting warm from {_some([study.study_name for study in copies])}.")
    return copies


class _Finder:
    def __init__(self, settings: Settings, connections: ExitStack) -> None:
        self._home, self._connections = settings.named_studies_in, connections

    def find(self, source: str) -> list[_Found]:
        path = Path(source).expanduser()
        if "://" in source or _holds_a_database(path):
            if found := self._searches_in(source):
                return found
            raise BadKeyError(_KEY, f"{source} holds no search. {self._those_that_exist(path)}")
        found = [found for found in self._at_home if found.study.study_name == source]
        if found := found or list(self._with_files_in(path)):
            return found
        raise BadKeyError(
            _KEY, f"{source!r} is no search, and no folder of one. {self._those_that_exist(path)}"
        )

    def _with_files_in(self, path: Path) -> Iterator[_Found]:
        """For a study's own folder, or a results folder whose studies are on a server."""
        if not os.path.isdir(path):
            return
        folder = path.resolve()
        for found in self._beside(folder) or self._at_home:
            name = folder_name(found.study.study_name)
            if name == folder.name or (folder / name).is_dir():
                yield found

    def _beside(self, path: Path) -> list[_Found]:
        database = path.parent / DEFAULT_DATABASE
        return self._searches_in(str(database)) if os.path.isfile(database) else []

    @functools.cached_property
    def _at_home(self) -> list[_Found]:
        file = local_path(self._home)
        return self._searches_in(self._home) if file is None or file.is_file() else []

    def _those_that_exist(self, path: Path) -> str:
        names = [found.study.study_name for found in self._beside(path) or self._at_home]
        return f"These exist: {_some(names)}." if names else f"{self._home} has no study yet."

    def _searches_in(self, source: str) -> list[_Found]:
        """The newest first."""
        try:
            url = reading_url(source) if "://" in source else source
            if (file := local_path(url)) is not None and not os.path.isfile(file):
                return []
            studies = load_studies(url)
        except ValueError as error:
            is_empty_server = source == self._home and "not an Optuna database" in str(error)
            if is_empty_server:
                return []
            raise BadKeyError(_KEY, str(error)) from None
        if studies and isinstance(opened := storage.storage_of(studies[0]), RDBStorage):
            self._connections.callback(opened.engine.dispose)
            self._connections.callback(opened.remove_session)
        searches = [study for study in reversed(studies) if keys.CONFIRMS not in study.user_attrs]
        return [_Found(_place(source), study) for study in searches]


def _holds_a_database(path: Path) -> bool:
    return os.path.isfile(path) or os.path.isfile(path / DEFAULT_DATABASE)


def _place(source: str) -> object:
    if (file := local_path(source)) is not None:
        return file.expanduser().resolve()
    url = read_url(source)
    return url.host or url.query.get("host"), url.port or 5432, url.database


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_LISTED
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
