"""Tell a bad configuration, which costs one trial, from a fault that would fail them all."""

import itertools
import math
import re
from collections.abc import Sequence

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.study.trials import earlier_attempts, has_score, is_baseline, was_lost
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.errors import GOES_ON, RunFailedError, TuneError
from optuna_caboil.tune.storage.studies import note_giving_up

_LIMIT_WITHOUT_A_SCORE = 3
_LIMIT, _HIGHEST_LIMIT = 10, 30
_TOO_UNLIKELY = 1e-4  # The chance of a row of failures, had they stayed as common as before.
_REFUSES_AN_ARGUMENT = re.compile(
    r"(unrecogni[sz]ed|unknown|unexpected|unused|no such) (\S+ ){0,2}(option|arg|flag|key|param)"
    r"|could not (override|consume)|arguments are not used|^\W*usage:",
    re.IGNORECASE | re.MULTILINE,
)


def describe(error: BaseException) -> str:
    """One line, fit to be stored in the study. The names of our own errors tell a user nothing."""
    kind = "" if isinstance(error, RunFailedError | TuneError) else f"{type(error).__name__}: "
    return unresolved(hide_passwords(f"{kind}{error}")).partition("\n")[0].removesuffix(":")[:500]


def end_if_all_fail(
    task: Task, study: Study, trial: FrozenTrial, error: Exception, seat: str
) -> None:
    """Given a trial that has failed, and the name of the worker that ran it."""
    if not isinstance(error, RunFailedError):
        note_giving_up(study)
        raise error
    if keys.CONFIRMING in trial.user_attrs:  # They are few, and their failures are findings.
        return
    trials = storage.all_trials(study)
    own = [t for t in trials if t.system_attrs.get(keys.WORKER, "").startswith(seat)]
    failed = itertools.takewhile(lambda t: t.state == TrialState.FAIL, reversed(own))
    in_a_row = sum(_is_a_try(task, trial, trials) for trial in failed)
    details = "".join(f"{line}\n" for line in error.details)
    if in_a_row >= _limit(task, trials, in_a_row, f"{error}\n{details}"):
        note_giving_up(study)
        raise TuneError(
            f"{task.source}: {in_a_row} trials in a row failed, so the search stops. "
            f"The last had {trial.params}:\n{error.where}{describe(error)}\n{details}{GOES_ON}"
        )


def _is_a_try(task: Task, trial: FrozenTrial, trials: Sequence[FrozenTrial]) -> bool:
    """Whether its failure may be a sign of a fault that fails all runs."""
    failed_before = any(keys.ERROR in trials[n].user_attrs for n in earlier_attempts(trial))
    if was_lost(trial) or (failed_before and any(map(has_score, trials))):
        return False
    # A command's first fault may show only at its end, so its baseline counts.
    return task.is_command or not is_baseline(trial)


def _limit(task: Task, trials: Sequence[FrozenTrial], in_a_row: int, said: str) -> float:
    """How many failures in a row are too many, given what the last one said."""
    scored = list(filter(has_score, trials))
    # A command's baseline may work only because it lacks the searched arguments.
    is_unproven = task.is_command and all(map(is_baseline, scored))
    if not scored or (is_unproven and _REFUSES_AN_ARGUMENT.search(said)):
        return _LIMIT_WITHOUT_A_SCORE
    # Where many combinations are forbidden, long rows of failures come by chance.
    earlier = max(0, sum(keys.ERROR in trial.user_attrs for trial in trials) - in_a_row)
    share = (earlier + 1) / (earlier + len(scored) + 2)
    return min(max(_LIMIT, math.log(_TOO_UNLIKELY, share)), _HIGHEST_LIMIT)
