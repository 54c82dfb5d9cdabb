"""Runs that ended before it was clear which number is the score, or what is searched.

The trial that would run the same again reads such a run's record instead. They lie apart from any
study, as the user's answer may change the study's name.
"""

import json
import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.tasks.project import fingerprint_of
from optuna_caboil.tune.trial.reading import Reading
from optuna_caboil.tune.trial.reading.transcript import LOG, LOGGED, recorded

_RECORD = "latest.json"


@dataclass
class KeptRun:
    """
    Attributes:
        sources: The hashes of the code and configs that it read.
        options: The tap's messages about the program's.
        affordable: The runs like it that the limit paid for when the parameters were chosen.
        lacks: What was asked of it and found missing. Whoever asks for the same again must have
            mended something, such as the data.
    """

    folder: Path
    sources: dict[str, str]
    seconds: float
    options: list[dict[str, Any]]
    affordable: float | None
    lacks: str | None

    def save(self) -> None:
        draft = self.folder.with_name(f".{_RECORD}.{os.getpid()}")
        draft.write_text(json.dumps(asdict(self) | {"folder": self.folder.name}))
        draft.replace(draft.with_name(_RECORD))

    def replay(self, reading: Reading, folder: Path) -> None:
        """As if it had just run in that folder."""
        reading.replay(recorded(self.folder))  # Which writes its logs anew.
        shutil.copytree(
            self.folder,
            folder,
            symlinks=True,
            ignore=lambda within, _: [LOG, LOGGED] * (Path(within) == self.folder),
            copy_function=_link,
            dirs_exist_ok=True,
        )


class KeptRuns:
    """Those of one command, which ``identity`` tells from others. Only the latest can be used."""

    def __init__(self, settings: Settings, sources: Sources, identity: Sequence[object]) -> None:
        self._settings, self._sources = settings, sources
        self.home = settings.results_dir / "first-runs" / fingerprint_of(repr(identity))

    def current(self) -> KeptRun | None:
        """The latest, unless the code has changed since or it lacks what the task asks for."""
        settings, run = self._settings, self._latest()
        if run is None or not run.folder.is_dir() or run.lacks == asked_by(settings.task):
            return None
        if not settings.same_code and self._sources.edited(run.sources):
            return None
        self._sources.include(run.sources)
        return run

    def new_folder(self) -> Path:
        numbers = (re.match(r"run-(\d+)", path.name) for path in self.home.glob("*"))
        return self.home / f"run-{max((int(n[1]) + 1 for n in numbers if n), default=0)}"

    def add(
        self, folder: Path, seconds: float, options: list[dict[str, Any]], lacks: str | None = None
    ) -> KeptRun:
        """The run in that folder, which is moved here if it lies elsewhere."""
        if folder.parent != self.home:
            self.home.mkdir(parents=True, exist_ok=True)
            folder = Path(shutil.move(folder, self.new_folder()))
        affordable = latest.affordable if (latest := self._latest()) else None
        run = KeptRun(folder, self._sources.hashes.copy(), seconds, options, affordable, lacks)
        run.save()
        return run

    def _latest(self) -> KeptRun | None:
        if not (record := self.home / _RECORD).exists():
            return None
        fields = json.loads(record.read_bytes())
        return KeptRun(**fields | {"folder": self.home / fields["folder"]})


def asked_by(task: Task) -> str:
    return repr([task.printed_metrics, task.keys.pattern])


def _link(source: str, target: str) -> None:
    """A checkpoint may be large, and not every disk has links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
