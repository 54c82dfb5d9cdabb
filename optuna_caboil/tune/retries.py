"""Run again a trial that lost its worker, and count the two as one."""

from collections.abc import Mapping, Sequence
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import earlier_attempts, was_lost

# Trial system attributes.
FINISHING_RUN = "caboil:tune:finishing_run"  # Never pruned.
_HAS_DIED = "caboil:tune:has_died"  # An earlier attempt lost its worker.
_ORIGINAL = "failed_trial"  # Optuna's own name, which its tools understand.


def retry_lost(study: optuna.Study, trials: Sequence[FrozenTrial]) -> bool:
    """Queue the trials that are owed a retry, and say whether there were any. Needs the lock."""
    retried = _retried(trials)
    lost = [trial for trial in trials if _is_owed_a_retry(trial) and trial.number not in retried]
    for trial in lost:
        _requeue(study, trial, died=True)
    return bool(lost)


def requeue_last_of(study: optuna.Study, worker: str, *, died: bool) -> None:
    """Queue again the trial that a worker was stopped in, without waiting for its heartbeat."""
    trials = storage.all_trials(study)
    own = [trial for trial in trials if trial.system_attrs.get(keys.WORKER) == worker]
    if not own or own[-1].value is not None or own[-1].number in _retried(trials):
        return
    if own[-1].state == TrialState.RUNNING:
        study._storage.set_trial_state_values(own[-1]._trial_id, TrialState.FAIL)
    if not (died and own[-1].system_attrs.get(_HAS_DIED)):
        _requeue(study, own[-1], died=died)


def enqueue(study: optuna.Study, params: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
    """``Study.enqueue_trial`` with system attributes."""
    attrs = {**attrs, "fixed_params": params}
    study.add_trial(optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs))


def counted_trials(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The trials that ``n_trials`` counts.

    A trial that is run again counts through its retry. Until there is a score, failures do not
    count, so that the shortest search ends with a result or with the reason for having none.
    """
    retried = _retried(trials)
    any_score = any(trial.value is not None for trial in trials)

    def counts(trial: FrozenTrial) -> bool:
        if trial.state == TrialState.FAIL:
            return any_score and trial.number not in retried and not _is_owed_a_retry(trial)
        return trial.state != TrialState.WAITING

    return list(filter(counts, trials))


def _is_owed_a_retry(trial: FrozenTrial) -> bool:
    # A trial that dies twice may be what kills its worker.
    return was_lost(trial) and not trial.system_attrs.get(_HAS_DIED)


def _requeue(study: optuna.Study, trial: FrozenTrial, *, died: bool) -> None:
    # Optuna's own retry would copy the cost and the epoch rows, which then count twice.
    old = trial.system_attrs
    history = [*earlier_attempts(trial), trial.number]
    attrs = {key: old[key] for key in (keys.PLAN, FINISHING_RUN) if key in old}
    attrs |= {
        keys.RETRY_HISTORY: history,
        _ORIGINAL: history[0],
        _HAS_DIED: old.get(_HAS_DIED) or died,
    }
    enqueue(study, old.get("fixed_params", {}) | trial.params, attrs)


def _retried(trials: Sequence[FrozenTrial]) -> set[int]:
    return {number for trial in trials for number in earlier_attempts(trial)}
