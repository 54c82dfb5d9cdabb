"""The files that decide what a run does: those that the command names, and those that runs read."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import optuna

from optuna_caboil.runner.user_code import hash_source
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.tasks.project import relative

_HIDDEN = re.compile(r"(^|/)\.(?!\./)")  # As are the settings and caches of libraries.
_CONFIG = re.compile(r"conf|cfg|param|setting|option|args")


class Sources:
    """
    Attributes:
        hashes: By each file's path from the task's folder, so that a project can be moved.
        stopped_by: Those whose edits have kept a run from starting.
    """

    def __init__(self, settings: Settings, named: Iterable[Path]) -> None:
        self._folder, self._results = settings.task.folders[0], settings.results_dir.resolve()
        self._may_change = settings.same_code
        self.stopped_by: list[str] = []
        self.named = self.now(relative(path, self._folder) for path in named)
        self.hashes = dict(self.named)

    def now(self, names: Iterable[str]) -> dict[str, str]:
        """The hashes of those that are still there."""
        hashes = {}
        for name in names:
            with suppress(OSError):
                hashes[name] = hash_source(self._folder / name)
        return hashes

    def edited(self, since: Mapping[str, str]) -> list[str]:
        return [name for name, mark in self.now(since).items() if mark != since[name]]

    def edited_meanwhile(self) -> list[str]:
        return [] if self._may_change else self.edited(self.hashes)

    def add(self, path: Path, mark: str, study: optuna.Study | None) -> None:
        """A file that a run has read. A first run may have no study yet."""
        name = relative(path, self._folder)
        is_data = path.suffix == ".json" and not _CONFIG.search(name)
        is_users = not _HIDDEN.search(name) and self._results not in path.parents
        if name not in self.hashes and is_users and not is_data:
            self.hashes[name] = mark
            if study is not None:
                self.store(study)

    def store(self, study: optuna.Study) -> None:
        """With those that other commands' runs have read."""
        known = storage.study_attrs(study).get(keys.STUDY_SOURCES, {})
        self.hashes = self.now(known.keys() - self.hashes.keys()) | self.hashes
        storage.set_study_attr(study, keys.STUDY_SOURCES, self.hashes)
