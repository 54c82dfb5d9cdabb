"""Run again a trial that lost its worker, and count the two as one."""

from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil import _attrs, _storage

# Trial system attributes.
FINISHING_RUN = "caboil:tune:finishing_run"  # Never pruned.
WORKER = "caboil:tune:worker"  # Stored after the trial's first heartbeat.
_DEATHS = "caboil:tune:deaths"
_HISTORY = "retry_history"  # Optuna's own names, which its tools understand.
_ORIGINAL = "failed_trial"


def retry_once(study: optuna.Study, trial: FrozenTrial) -> None:
    """The heartbeat callback. A trial that dies twice may be what kills its worker."""
    if not trial.system_attrs.get(_DEATHS):
        _requeue(study, trial, deaths=1)


def requeue_last_of(study: optuna.Study, worker: str, *, died: bool) -> None:
    """Queue again the trial that a worker was stopped in, without waiting for its heartbeat."""
    trials = _storage.all_trials(study)
    own = [trial for trial in trials if trial.system_attrs.get(WORKER) == worker]
    if not own or own[-1].number in _retried(trials):
        return
    if own[-1].state == TrialState.RUNNING:
        study._storage.set_trial_state_values(own[-1]._trial_id, TrialState.FAIL)
    elif own[-1].state != TrialState.FAIL:
        return
    if died:
        retry_once(study, own[-1])
    else:
        _requeue(study, own[-1], deaths=0)


def _requeue(study: optuna.Study, trial: FrozenTrial, *, deaths: int) -> None:
    """Queue the trial's configuration again.

    Optuna's own callback would copy the cost and the epoch rows, which then count twice.
    """
    old = trial.system_attrs
    history = [*old.get(_HISTORY, []), trial.number]
    attrs = {key: old[key] for key in (_attrs.PLAN, FINISHING_RUN) if key in old}
    attrs |= {_HISTORY: history, _ORIGINAL: history[0], _DEATHS: old.get(_DEATHS, 0) + deaths}
    enqueue(study, old.get("fixed_params", {}) | trial.params, attrs)


def enqueue(study: optuna.Study, params: dict[str, object], attrs: dict[str, object]) -> None:
    """``Study.enqueue_trial`` with system attributes."""
    attrs = {**attrs, "fixed_params": params}
    study.add_trial(optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs))


def counted_trials(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    """The trials that ``n_trials`` counts.

    A trial that was queued again counts through its retry. While there is no score, failures do
    not count: they are usually a mistake in the model, and the search must go on once it is mended.
    """
    retried = _retried(trials)
    scored = (TrialState.COMPLETE, TrialState.PRUNED)
    any_score = any(trial.state in scored for trial in trials)
    return [
        trial
        for trial in trials
        if trial.state != TrialState.WAITING
        and not (trial.state == TrialState.FAIL and (trial.number in retried or not any_score))
    ]


def _retried(trials: Sequence[FrozenTrial]) -> set[int]:
    return {number for trial in trials for number in trial.system_attrs.get(_HISTORY, [])}
