"""Whether a study's search is still running."""

import enum
import time

from optuna.study import Study
from optuna.trial import TrialState

from optuna_caboil.study import keys, storage


class Activity(enum.StrEnum):
    ENDED = "ended"
    RUNNING = "running"
    KILLED = "killed"
    RUNNING_OR_KILLED = "running or killed"  # A trial is open, and no command vouches for it.


def note_running(study: Study, seconds: float | None) -> None:
    """For so long from now, which spans the gaps between trials. None if it has ended."""
    storage.set_study_attr(study, keys.STUDY_RUNS_UNTIL, seconds and time.time() + seconds)


def activity_of(study: Study) -> Activity:
    if (until := storage.study_attrs(study).get(keys.STUDY_RUNS_UNTIL)) is not None:
        return Activity.RUNNING if time.time() < until else Activity.KILLED
    is_open = any(trial.state == TrialState.RUNNING for trial in storage.all_trials(study))
    return Activity.RUNNING_OR_KILLED if is_open else Activity.ENDED
