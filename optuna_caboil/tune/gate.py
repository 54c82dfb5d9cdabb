"""Decide, one worker at a time, whether the study may have another trial."""

import time
import warnings
from collections.abc import Sequence
from contextlib import ExitStack

import optuna
from optuna.exceptions import ExperimentalWarning
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.study import costs, keys, storage
from optuna_caboil.study.trials import best_trial
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.database import Database
from optuna_caboil.tune.retries import FINISHING_RUN, counted_trials, enqueue, retry_lost
from optuna_caboil.tune.settings import Settings

_POLL_SECONDS = 0.25


class Gate:
    """Holds the database's lock from counting the trials until the new one exists.

    So ``n_trials`` is exact over all workers, and no two of them take the same queued trial.
    """

    def __init__(self, settings: Settings, database: Database, study: optuna.Study) -> None:
        self._settings = settings
        self._database = database
        self._study = study
        self._held = ExitStack()

    def admit(self) -> bool:
        """Return True with the lock held, or False once the study is over.

        While the last trials run elsewhere it waits, as they may die and need running again.
        """
        while True:
            interrupts.raise_if_interrupted()
            with ExitStack() as stack:
                stack.enter_context(self._database.lock(self._study.study_name))
                trials = self._trials_after_burying_the_dead()
                running = any(trial.state == TrialState.RUNNING for trial in trials)
                if self._may_start(trials, running):
                    self._held = stack.pop_all()
                    return True
                if not running:
                    return False
            time.sleep(_POLL_SECONDS)

    def is_over(self) -> bool:
        """Whether nothing is left to do, so that no process need be started."""
        trials = storage.all_trials(self._study)
        states = {trial.state for trial in trials}
        settled = TrialState.COMPLETE in states and TrialState.RUNNING not in states
        return settled and not self._has_room(trials, after_one_more=False)

    def enter(self, number: int, worker: str) -> FrozenTrial:
        """Let the next worker in, now that the admitted trial exists."""
        trial = storage.all_trials(self._study)[number]
        self._start_heartbeat(trial, worker)
        self.close()
        return trial

    def close(self) -> None:
        self._held.close()

    def _trials_after_burying_the_dead(self) -> list[FrozenTrial]:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            optuna.storages.fail_stale_trials(self._study)
        trials = storage.all_trials(self._study)
        for trial in trials:
            # Its worker died before the first heartbeat, and without one it would never go stale.
            if trial.state == TrialState.RUNNING and keys.WORKER not in trial.system_attrs:
                self._start_heartbeat(trial, "unknown")
        return storage.all_trials(self._study) if retry_lost(self._study, trials) else trials

    def _start_heartbeat(self, trial: FrozenTrial, worker: str) -> None:
        self._database.storage.record_heartbeat(trial._trial_id)
        storage.set_system_attr(self._study, trial, keys.WORKER, worker)

    def _may_start(self, trials: Sequence[FrozenTrial], running: bool) -> bool:
        has_room = self._has_room(trials, after_one_more=False)
        if not self._settings.method.prunes or any(t.state == TrialState.COMPLETE for t in trials):
            return has_room
        # The user must leave with a finished run, however short the search.
        states = {trial.state for trial in trials if FINISHING_RUN in trial.system_attrs}
        if TrialState.WAITING in states:
            return True
        is_last = not self._has_room(trials, after_one_more=True)
        if is_last and TrialState.RUNNING not in states and (has_room or not running):
            leader = best_trial(self._study, trials, TrialState.PRUNED)
            enqueue(self._study, leader.params if leader else {}, {FINISHING_RUN: True})
            return True
        return has_room

    def _has_room(self, trials: Sequence[FrozenTrial], *, after_one_more: bool) -> bool:
        n_trials, budget = self._settings.n_trials, self._settings.budget
        if n_trials is not None and len(counted_trials(trials)) + after_one_more >= n_trials:
            return False
        if budget is None:
            return True
        dearest = max((cost or 0.0 for cost in costs.trial_costs(trials)), default=0.0)
        return costs.total_cost(trials) + after_one_more * dearest < budget
