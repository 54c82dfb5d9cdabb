"""Tell a bad configuration, which costs one trial, from a fault that would fail them all."""

import itertools

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.study.trials import has_score, is_baseline, is_confirming, was_lost
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.errors import GOES_ON, RunFailedError, TuneError
from optuna_caboil.tune.storage.studies import note_giving_up

_LIMIT_WITHOUT_A_SCORE = 3
_LIMIT = 10


def describe(error: BaseException) -> str:
    """One line, fit to be stored in the study."""
    kind = "" if isinstance(error, RunFailedError) else f"{type(error).__name__}: "
    line = f"{kind}{error}".partition("\n")[0]
    return unresolved(hide_passwords(line))[:500]


def report_failure(
    settings: Settings, study: optuna.Study, trial: FrozenTrial, error: BaseException, seat: str
) -> None:
    """End a search in which nothing succeeds.

    Args:
        seat: The name of the worker that ran it.
    """
    if isinstance(error, TuneError):
        note_giving_up(study)
        raise error
    if is_confirming(trial):  # They are few, and their failures are findings.
        return

    trials = storage.all_trials(study)
    own = [t for t in trials if t.system_attrs.get(keys.WORKER, "").startswith(seat)]
    failed = itertools.takewhile(lambda t: t.state == TrialState.FAIL, reversed(own))
    # A command's first fault may show only at its end, so its baseline counts as a try.
    tries = (t for t in failed if settings.task.is_command or not is_baseline(t))
    in_a_row = sum(not was_lost(trial) for trial in tries)
    # It is run as it is written, so its success does not show that the searched arguments work.
    proofs = (t for t in trials if not (settings.task.is_command and is_baseline(t)))
    if in_a_row >= (_LIMIT if any(map(has_score, proofs)) else _LIMIT_WITHOUT_A_SCORE):
        note_giving_up(study)
        lines = error.details if isinstance(error, RunFailedError) else []
        details = "".join(f"{line}\n" for line in lines)
        raise TuneError(
            f"{settings.task.source}: {in_a_row} trials in a row failed, so the search stops. "
            f"The last had {trial.params}:\n{_where(error)}{describe(error)}\n{details}{GOES_ON}"
        )


def _where(error: BaseException) -> str:
    return unresolved(hide_passwords(error.where)) if isinstance(error, RunFailedError) else ""
