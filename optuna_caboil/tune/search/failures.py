"""Tell a bad configuration, which costs one trial, from a fault that would fail them all."""

import itertools
import math
import re
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.study.trials import (
    earlier_attempts,
    has_score,
    is_baseline,
    is_confirming,
    was_lost,
)
from optuna_caboil.tune.config.settings import Settings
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
    """One line, fit to be stored in the study."""
    kind = "" if isinstance(error, RunFailedError) else f"{type(error).__name__}: "
    return unresolved(hide_passwords(f"{kind}{error}")).partition("\n")[0][:500]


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
    failed = list(itertools.takewhile(lambda t: t.state == TrialState.FAIL, reversed(own)))
    lines = error.details if isinstance(error, RunFailedError) else []
    in_a_row = sum(_is_a_try(settings, trial, trials) for trial in failed)
    if in_a_row >= _limit(settings, trials, in_a_row, "\n".join([str(error), *lines])):
        note_giving_up(study)
        details = "".join(f"{line}\n" for line in lines)
        raise TuneError(
            f"{settings.task.source}: {in_a_row} trials in a row failed, so the search stops. "
            f"The last had {trial.params}:\n{_where(error)}{describe(error)}\n{details}{GOES_ON}"
        )


def _is_a_try(settings: Settings, trial: FrozenTrial, trials: Sequence[FrozenTrial]) -> bool:
    """Whether its failure may be a sign of a fault that fails all runs."""
    failed_before = any(keys.ERROR in trials[n].user_attrs for n in earlier_attempts(trial))
    if was_lost(trial) or (failed_before and any(map(has_score, trials))):
        return False
    # A command's first fault may show only at its end, so its baseline counts.
    return settings.task.is_command or not is_baseline(trial)


def _limit(settings: Settings, trials: Sequence[FrozenTrial], in_a_row: int, said: str) -> float:
    """How many failures in a row are too many, given what the last one said."""
    scored = list(filter(has_score, trials))
    # A command's baseline may work only because it lacks the searched arguments.
    is_unproven = settings.task.is_command and all(map(is_baseline, scored))
    if not scored or (is_unproven and _REFUSES_AN_ARGUMENT.search(said)):
        return _LIMIT_WITHOUT_A_SCORE
    # Where many combinations are forbidden, long rows of failures come by chance.
    earlier = max(0, sum(keys.ERROR in trial.user_attrs for trial in trials) - in_a_row)
    share = (earlier + 1) / (earlier + len(scored) + 2)
    return min(max(_LIMIT, math.log(_TOO_UNLIKELY, share)), _HIGHEST_LIMIT)


def _where(error: BaseException) -> str:
    return unresolved(hide_passwords(error.where)) if isinstance(error, RunFailedError) else ""
