"""Tell a bad configuration, which costs one trial, from a fault that would fail them all."""

import sys
import traceback
from pathlib import Path

import optuna
from optuna.trial import FrozenTrial, TrialState
from tqdm import tqdm

from optuna_caboil.analysis._text import hide_passwords
from optuna_caboil.study import storage
from optuna_caboil.tune.database import storage_failure
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.settings import Settings
from optuna_caboil.tune.studies import note_giving_up

_LIMIT_WITHOUT_A_SCORE = 3
_LIMIT = 10


def describe(error: BaseException) -> str:
    """One line, fit to be stored in the study."""
    return hide_passwords(f"{type(error).__name__}: {error}".partition("\n")[0])[:500]


class FailureWatch:
    """Reports each failed trial in a line, and ends a search in which nothing succeeds."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._in_a_row = 0

    def check(self, study: optuna.Study, trial: FrozenTrial, error: Exception | None) -> None:
        if trial.state != TrialState.FAIL:
            self._in_a_row = 0
            return
        task = self._settings.task
        if isinstance(error, TuneError):
            note_giving_up(study)
            raise error
        if error is not None and (failure := storage_failure(error, self._settings.storage)):
            raise failure
        cause = "another rank failed" if error is None else describe(error)
        tqdm.write(f"Trial {trial.number} failed: {cause}", file=sys.stderr)

        self._in_a_row += 1
        scored = any(other.value is not None for other in storage.all_trials(study))
        if self._in_a_row >= (_LIMIT if scored else _LIMIT_WITHOUT_A_SCORE):
            note_giving_up(study)
            raise TuneError(
                f"{task.source}: {self._in_a_row} trials in a row failed, so the search stops. "
                f"The last had {trial.params}:\n{_where(error)}{cause}"
            )


class CrashWatch:
    """Lets lost processes be replaced, for as long as trials finish in between."""

    def __init__(self, workers: int = 1) -> None:
        self._limit = _LIMIT_WITHOUT_A_SCORE * workers
        self._scored = self._in_a_row = 0

    def note(self, study: optuna.Study, cause: str) -> None:
        scored = sum(trial.value is not None for trial in storage.all_trials(study))
        self._in_a_row = 1 if scored > self._scored else self._in_a_row + 1
        self._scored = scored
        if self._in_a_row >= self._limit:
            raise TuneError(f"{self._in_a_row} crashes with no trial finished in between. {cause}")
        tqdm.write(f"Starting a worker again after a crash. {cause}", file=sys.stderr)


def _where(error: Exception | None) -> str:
    """The innermost frames outside the installed libraries: usually the user's own."""
    frames = traceback.extract_tb(error.__traceback__) if error else []
    own = [
        frame
        for frame in frames
        if not {"site-packages", "dist-packages", "optuna_caboil"} & set(Path(frame.filename).parts)
    ]
    return "".join(traceback.format_list(own[-3:]))
