"""Runs that ended before it was clear which number is the score, or what is searched.

The trial that would run the same again reads such a run's record instead.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.tasks.project import Launch
from optuna_caboil.tune.trial.reading import Reading, UnclearScoreError, Wanted
from optuna_caboil.tune.trial.reading.transcript import LOG, LOGGED, recorded

_FOLDER, _NOTE = "unread", "unread.json"
_RECORD = "first-run.json"


@dataclass
class FirstRun:
    """It was made to complete a task, and stays for the baseline of each study of its command.

    Attributes:
        home: Holds one command's first runs. It has another whenever its code has changed.
        sources: The hashes of the code and configs that it read.
        options: The tap's messages about them.
        affordable: The runs like it that the limit paid for when the parameters were chosen.
        lacks: The metric that it was found not to have, or "" for any. Whoever asks for the same
            again must have mended something, such as the data.
    """

    home: Path
    name: str
    sources: dict[str, str]
    seconds: float
    options: list[dict[str, Any]]
    affordable: float | None
    lacks: str | None = None

    @classmethod
    def latest_in(cls, home: Path) -> "FirstRun | None":
        record = home / _RECORD
        return cls(home, **json.loads(record.read_bytes())) if record.exists() else None

    @property
    def folder(self) -> Path:
        return self.home / self.name

    def save(self) -> None:
        record = {name: value for name, value in asdict(self).items() if name != "home"}
        draft = self.home / f".{_RECORD}.{os.getpid()}"
        draft.write_text(json.dumps(record), encoding="utf-8")
        draft.replace(self.home / _RECORD)


class KeptRun:
    """It lies apart from any study, as the user's answer may change the study's name.

    Args:
        identity: What decides the run besides its arguments, such as the code's hash.
        first: Is taken up in its place.
    """

    def __init__(
        self,
        results: Path,
        launch: Launch,
        identity: Sequence[object],
        wanted: Wanted,
        first: FirstRun | None = None,
    ) -> None:
        self._first = first
        self._run_folder = Path(launch.job.folder)
        words = [word.replace(launch.job.folder, "") for word in launch.arguments]
        digest = hashlib.sha256(repr([words, launch.folder, *identity]).encode()).hexdigest()
        self._folder = results / _FOLDER / digest[:16]
        self._asked = repr([wanted.metrics, wanted.patterns])

    def keep(self, error: UnclearScoreError, seconds: float) -> UnclearScoreError:
        """Returns the error, with a word on where the run is."""
        folder = self._folder
        if folder.exists():  # An earlier run of the same, which lacked the metric too.
            folder.rename(folder.with_name(f"{folder.name}-{folder.stat().st_mtime_ns}"))
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self._run_folder, folder)
        note = {"seconds": seconds, "lacks": self._asked if error.is_missing else None}
        (folder / _NOTE).write_text(json.dumps(note))
        kept = f"The run is kept for that, and its output is in {path_text(folder / LOG)}"
        return UnclearScoreError(f"{error}\n{kept}")

    def take_up(self, reading: Reading) -> float | None:
        """If there is one, make it this trial's run, and return its seconds."""
        if self._first is not None:
            self._take_over(self._first.folder, reading)
            return self._first.seconds
        try:
            note = json.loads((self._folder / _NOTE).read_text())
            if note["lacks"] == self._asked:  # The user must have mended something else.
                return None
            (self._folder / _NOTE).unlink()
        except FileNotFoundError:
            return None
        self._take_over(self._folder, reading)
        shutil.rmtree(self._folder)
        return note["seconds"]

    def _take_over(self, source: Path, reading: Reading) -> None:
        reading.replay(recorded(source))  # Which writes its logs anew.
        shutil.copytree(
            source,
            self._run_folder,
            symlinks=True,
            ignore=lambda folder, _: [LOG, LOGGED] * (Path(folder) == source),
            copy_function=_link,
            dirs_exist_ok=True,
        )


def _link(source: str, target: str) -> None:
    """A checkpoint may be large, and not every disk has links."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
