"""A run that ended before it was clear which number is its score.

Once the user has chosen, the trial that would run the same again reads this one's record instead.
"""

import hashlib
import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.tasks.project import Launch
from optuna_caboil.tune.trial.reading import Reading, UnclearScoreError, Wanted
from optuna_caboil.tune.trial.reading.transcript import LOG, LOGGED, recorded

_FOLDER, _NOTE = "unread", "unread.json"


class KeptRun:
    """It lies apart from any study, as the user's answer may change the study's name.

    Args:
        identity: What decides the run besides its arguments, such as the code's hash.
    """

    def __init__(self, results: Path, launch: Launch, identity: Sequence[object], wanted: Wanted):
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
        try:
            note = json.loads((self._folder / _NOTE).read_text())
            if note["lacks"] == self._asked:  # The user must have mended something else.
                return None
            (self._folder / _NOTE).unlink()
        except FileNotFoundError:
            return None
        reading.replay(recorded(self._folder))
        for path in self._folder.iterdir():
            if path.name in (LOG, LOGGED):
                path.unlink()  # The reading has written them anew.
            elif not (self._run_folder / path.name).exists():
                shutil.move(path, self._run_folder / path.name)
        shutil.rmtree(self._folder)
        return note["seconds"]
