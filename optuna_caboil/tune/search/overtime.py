"""``trial_timeout``: fail a trial that runs for too long, and end the processes that train it.

It is done from outside the worker. Code that hangs in C heeds no signal, and may hold the lock
that all other threads of its interpreter need.
"""

import faulthandler
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import cast

import optuna
import psutil
from optuna.exceptions import UpdateFinishedTrialError
from optuna.storages import RDBStorage
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.processes.children import Child
from optuna_caboil.study import clock, keys, storage
from optuna_caboil.tune.errors import GOES_ON
from optuna_caboil.tune.search.failures import describe, report_failure
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.search.worker import seat_of, trials_in_training
from optuna_caboil.tune.storage.heartbeats import beating

_GRACE_SECONDS = 5.0  # For a worker to end its run by itself.
_POLL_SECONDS = 0.5


class Overtime:
    """Watches this command's workers. Its clock stands still while the database is away."""

    def __init__(self, training: Training, study: optuna.Study) -> None:
        self._training, self._settings, self._study = training, training.settings, study
        self._first_seen: dict[int, float] = {}
        self._orphans: set[int] = set()
        self._next_heartbeat = 0.0

    def overdue(self) -> dict[int, FrozenTrial]:
        """By their workers' indices."""
        if (limit := self._settings.trial_timeout) is None:
            return {}
        running, now = self._running(), clock.now()
        self._keep_alive(list(running.values()))
        return {
            index: trial
            for index, trial in running.items()
            if now - self._first_seen.setdefault(trial.number, now) > limit
        }

    def forget(self, index: int) -> None:
        """That worker is lost, so its trial is owed a retry and is not its successor's."""
        if self._settings.trial_timeout is not None and (trial := self._running().get(index)):
            self._orphans.add(trial.number)

    def end(self, worker: Child, index: int, trial: FrozenTrial) -> bool:
        """Return False if the trial has ended by itself just now, and the worker lives."""
        if not self._blame(trial):
            return False
        with suppress(psutil.NoSuchProcess), _killing_children(worker.process.pid) as process:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(_GRACE_SECONDS)
        worker.process.kill()
        worker.process.wait()
        worker.release()
        self._fail(trial)
        seat = seat_of(self._training, index)
        report_failure(self._settings, self._study, trial, self._error, seat)
        return True

    @contextmanager
    def watching_own_process(self) -> Iterator[None]:
        """Under torchrun no process of ours is outside, so an overdue trial ends the command."""
        if (limit := self._settings.trial_timeout) is None:
            yield
            return

        def look() -> None:
            # In case this thread never gets its turn again. The timer needs no interpreter.
            faulthandler.dump_traceback_later(limit + _GRACE_SECONDS, exit=True)
            for trial in filter(self._blame, self.overdue().values()):
                with _killing_children(os.getpid()):
                    self._fail(trial)
                cause = f"Trial {trial.number} failed: {self._error}."
                print(f"Error: {cause}\n{GOES_ON}", file=sys.stderr, flush=True)
                os._exit(1)

        try:
            with beating(_POLL_SECONDS, look):
                yield
        finally:
            faulthandler.cancel_dump_traceback_later()

    @property
    def _error(self) -> TimeoutError:
        return TimeoutError(
            f"it ran for longer than trial_timeout={self._settings.trial_timeout:g}"
        )

    def _running(self) -> dict[int, FrozenTrial]:
        trials = [t for t in storage.all_trials(self._study) if t.number not in self._orphans]
        return trials_in_training(self._training, trials)

    def _keep_alive(self, trials: list[FrozenTrial]) -> None:
        """Or a trial whose own heartbeat hangs with it would be taken for lost, and run again."""
        if time.monotonic() >= self._next_heartbeat:
            self._next_heartbeat = time.monotonic() + self._settings.heartbeat
            for trial in trials:
                storage.record_heartbeat(cast(RDBStorage, storage.storage_of(self._study)), trial)

    def _blame(self, trial: FrozenTrial) -> bool:
        """With an error stored, it is not run again. It pays for the time for which it hung."""
        cost = (clock.now() - self._first_seen[trial.number]) * self._settings.devices
        try:
            storage.set_user_attr(self._study, trial, keys.ERROR, describe(self._error))
            storage.set_user_attr(self._study, trial, keys.COST, cost)
        except UpdateFinishedTrialError:
            return False
        return True

    def _fail(self, trial: FrozenTrial) -> None:
        """Unless its worker has."""
        with suppress(UpdateFinishedTrialError):
            storage.set_state(self._study, trial, TrialState.FAIL)


@contextmanager
def _killing_children(pid: int) -> Iterator[psutil.Process]:
    """Ranks, data loaders and commands. They are listed first, as orphans cannot be traced."""
    process = psutil.Process(pid)
    children = process.children(recursive=True)
    try:
        yield process
    finally:
        for child in children:
            with suppress(psutil.Error):
                child.kill()
