"""The files that decide what a run does: those that the command names, and those that runs read."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from optuna.study import Study

from optuna_caboil.runner.user_code import hash_source
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.tasks.project import relative

SAME_CODE = "If nothing that matters has changed, add same_code=true"

_HIDDEN = re.compile(r"(^|/)\.(?!\./)")  # As are the settings and caches of libraries.
_CONFIG = re.compile(r"conf|cfg|param|setting|option|args")
_LARGEST = 1_000_000  # Bytes.


class Sources:
    """
    Attributes:
        hashes: By each file's path from the task's folder, so that a project can be moved. The
            workers' threads add to it, so go through a copy.
    """

    def __init__(self, settings: Settings, named: Iterable[Path]) -> None:
        self._folder, self._results = settings.task.folders[0], settings.results_dir.resolve()
        self._may_change, self._edited = settings.same_code, list[str]()
        self.hashes = self.now(relative(path, self._folder) for path in named)

    def now(self, names: Iterable[str]) -> dict[str, str]:
        """The hashes of those that are still there."""
        hashes = {}
        for name in names:
            with suppress(OSError):
                hashes[name] = hash_source(self._folder / name)
        return hashes

    def edited(self, since: Mapping[str, str]) -> list[str]:
        return [name for name, mark in self.now(since).items() if mark != since[name]]

    def edited_meanwhile(self) -> bool:
        """Then no run may start."""
        self._edited = [] if self._may_change else self.edited(self.hashes.copy())
        return bool(self._edited)

    def refuse_edits(self) -> None:
        """If they have kept a run from starting."""
        if self._edited:
            raise TuneError(
                f"{', '.join(self._edited)} changed during the search, so no more runs were "
                "started.\nRun the command again to begin a new study that learns from this one. "
                f"{SAME_CODE}, and this one goes on."
            )

    def add(self, path: Path) -> None:
        """A file that a run is about to read."""
        name = relative(path := path.resolve(), self._folder)
        is_data = path.suffix == ".json" and not _CONFIG.search(name)
        is_users = not _HIDDEN.search(name) and self._results not in path.parents
        with suppress(OSError):
            if is_users and not is_data and path.is_file() and path.stat().st_size < _LARGEST:
                self.include([name])

    def include(self, names: Iterable[str]) -> None:
        self.hashes |= self.now(name for name in names if name not in self.hashes)

    def store(self, study: Study) -> None:
        """With those that other commands' runs have read."""
        self.include(known := storage.study_attrs(study).get(keys.STUDY_SOURCES, {}))
        if known != self.hashes:
            storage.set_study_attr(study, keys.STUDY_SOURCES, self.hashes.copy())
