"""Run again a trial that lost its worker, and count the two as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import earlier_attempts, was_lost

# Trial system attributes.
FINISHING_RUN = "caboil:tune:finishing_run"  # Never pruned.
TRAINED_WITH = "caboil:tune:trained_with"  # The hash of the user's code when it began.
_HAS_DIED = "caboil:tune:has_died"  # An earlier attempt lost its worker.
_ORIGINAL = "failed_trial"  # Optuna's own name, which its tools understand.

# Trial user attributes, which the dashboard and a trial's other ranks see.
OWN_VALUES = "baseline"  # keys.BASELINE again.
RERUN = "rerun"  # Of a confirming run: the search's "trial", its "params", a "round" and a "seed".


def retry_lost(study: optuna.Study, trials: Sequence[FrozenTrial]) -> bool:
    """Queue the trials that are owed a retry, and say whether there were any. Needs the lock."""
    retried = _retried(trials)
    lost = [trial for trial in trials if is_owed_a_retry(trial) and trial.number not in retried]
    for trial in lost:
        _requeue(study, trial, died=True)
    return bool(lost)


def last_of(study: optuna.Study, worker: str) -> FrozenTrial | None:
    own = [t for t in storage.all_trials(study) if t.system_attrs.get(keys.WORKER) == worker]
    return own[-1] if own else None


def requeue_last_of(study: optuna.Study, worker: str, *, died: bool) -> None:
    """Queue again the trial that a worker was stopped in, without waiting for its heartbeat."""
    if (trial := last_of(study, worker)) is not None and trial.state == TrialState.RUNNING:
        storage.set_state(study, trial, TrialState.FAIL)
        trial = storage.stored_trial(study, trial)
    if trial is None or not was_lost(trial) or trial.number in _retried(storage.all_trials(study)):
        return
    if not died or is_owed_a_retry(trial):
        _requeue(study, trial, died=died)


def enqueue(
    study: optuna.Study,
    params: Mapping[str, Any],
    attrs: Mapping[str, Any],
    user_attrs: Mapping[str, Any] | None = None,
) -> None:
    """``Study.enqueue_trial`` with system attributes."""
    attrs = {**attrs, "fixed_params": params}
    shown = dict(user_attrs or {})
    waiting = optuna.create_trial(state=TrialState.WAITING, user_attrs=shown, system_attrs=attrs)
    study.add_trial(waiting)


def counted_trials(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The trials that ``n_trials`` counts.

    A trial that is run again counts through its retry. Until there is a score, failures do not
    count, so that the shortest search ends with a result or with the reason for having none.
    """
    retried = _retried(trials)
    any_score = any(trial.value is not None for trial in trials)

    def counts(trial: FrozenTrial) -> bool:
        if trial.state == TrialState.FAIL:
            is_over = trial.number not in retried and not is_owed_a_retry(trial)
            never_began = not trial.params and keys.WORKER not in trial.system_attrs
            return any_score and is_over and not never_began
        return trial.state != TrialState.WAITING

    return list(filter(counts, trials))


def is_owed_a_retry(trial: FrozenTrial) -> bool:
    # A trial that dies twice may be what kills its worker.
    return was_lost(trial) and not trial.system_attrs.get(_HAS_DIED)


def _requeue(study: optuna.Study, trial: FrozenTrial, *, died: bool) -> None:
    # Optuna's own retry would copy the cost and the epoch rows, which then count twice.
    old = trial.system_attrs
    history = [*earlier_attempts(trial), trial.number]
    attrs = {key: old[key] for key in (keys.PLAN, keys.BASELINE, FINISHING_RUN) if key in old}
    attrs |= {
        keys.RETRY_HISTORY: history,
        _ORIGINAL: history[0],
        _HAS_DIED: old.get(_HAS_DIED) or died,
    }
    shown = {key: trial.user_attrs[key] for key in (OWN_VALUES, RERUN) if key in trial.user_attrs}
    enqueue(study, old.get("fixed_params", {}) | trial.params, attrs, shown)


def _retried(trials: Sequence[FrozenTrial]) -> set[int]:
    return {number for trial in trials for number in earlier_attempts(trial)}
