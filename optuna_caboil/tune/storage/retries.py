"""Run again a trial that lost its worker, and count the two as one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import steps_of
from optuna_caboil.study.resumption import continued
from optuna_caboil.study.trials import earlier_attempts, has_score, retried, was_lost


def retry_lost(study: optuna.Study, trials: Sequence[FrozenTrial]) -> None:
    """Queue the trials that are owed a retry. Needs the lock."""
    for trial in _owed(trials):
        requeue(study, trial, died=True)


def requeue_open(study: optuna.Study, own: Iterable[FrozenTrial]) -> None:
    """Queue again the trials that a command was stopped in. Needs the lock."""
    for trial in own:
        if storage.stored_trial(study, trial).state == TrialState.RUNNING:
            study.tell(trial.number, state=TrialState.FAIL)
            requeue(study, storage.stored_trial(study, trial), died=False)


def enqueue(
    study: optuna.Study,
    params: Mapping[str, Any],
    attrs: Mapping[str, Any],
    user_attrs: Mapping[str, Any] | None = None,
) -> None:
    """``Study.enqueue_trial`` with system attributes."""
    attrs = {**attrs, keys.FIXED_PARAMS: params}
    shown = dict(user_attrs or {})
    waiting = optuna.create_trial(state=TrialState.WAITING, user_attrs=shown, system_attrs=attrs)
    study.add_trial(waiting)


def counted_trials(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The trials that ``n_trials`` counts.

    A trial that is run again counts through its retry. Until there is a score, failures do not
    count, so that the shortest search ends with a result or with the reason for having none.
    """
    run_again = retried(trials)
    any_score = any(map(has_score, trials))

    def counts(trial: FrozenTrial) -> bool:
        if trial.state == TrialState.FAIL:
            is_over = trial.number not in run_again and not is_owed_a_retry(trial)
            never_began = not trial.params and keys.WORKER not in trial.system_attrs
            return any_score and is_over and not never_began
        return trial.state != TrialState.WAITING

    return list(filter(counts, trials))


def is_owed_a_retry(trial: FrozenTrial) -> bool:
    return was_lost(trial) and may_be_retried(trial)


def may_be_retried(trial: FrozenTrial) -> bool:
    """A run that dies twice and gets no further may be what kills its process."""
    return keys.WAS_SAVED in trial.system_attrs or not trial.system_attrs.get(keys.HAS_DIED)


def could_not_go_on(trial: FrozenTrial) -> bool:
    """It failed before it added to the run that it took up, as when the device was full."""
    has_added = steps_of(trial) or keys.WAS_SAVED in trial.system_attrs
    has_raised = trial.state == TrialState.FAIL and keys.ERROR in trial.user_attrs
    return has_raised and continued(trial) is not None and not has_added


def forerunners(trial: FrozenTrial, trials: Sequence[FrozenTrial]) -> Iterator[int]:
    """The trials whose checkpoint this one may start from, the furthest first."""
    for attempt in (trial, *(trials[number] for number in reversed(earlier_attempts(trial)))):
        if attempt is not trial:
            yield attempt.number
        numbers = continued(attempt), attempt.system_attrs.get(keys.TAKES_UP)
        yield from (number for number in numbers if number is not None)


def awaited(trials: Sequence[FrozenTrial]) -> set[int]:
    """The trials whose checkpoint a running, queued or owed trial may be about to take."""
    owed = _owed(trials)
    coming = [*owed, *(trial for trial in trials if not trial.state.is_finished())]
    return {t.number for t in owed} | {n for trial in coming for n in forerunners(trial, trials)}


def requeue(study: optuna.Study, trial: FrozenTrial, *, died: bool) -> None:
    # Optuna's own retry would copy the cost and the epoch rows, which then count twice.
    old = trial.system_attrs
    history = [*earlier_attempts(trial), trial.number]
    attrs = {key: old[key] for key in (keys.PLAN, keys.BASELINE, keys.FINISHING_RUN) if key in old}
    attrs |= {
        keys.RETRY_HISTORY: history,
        keys.FIRST_ATTEMPT: history[0],
        keys.HAS_DIED: keys.WAS_SAVED not in old and (old.get(keys.HAS_DIED) or died),
    }
    shown = {k: v for k, v in trial.user_attrs.items() if k in (keys.OWN_VALUES, keys.CONFIRMING)}
    enqueue(study, old.get(keys.FIXED_PARAMS, {}) | trial.params, attrs, shown)


def _owed(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    run_again = retried(trials)
    return [trial for trial in trials if is_owed_a_retry(trial) and trial.number not in run_again]
