"""Waiting for a database server that has gone away, and Optuna's storage taught to do so."""

import functools
import math
import sqlite3
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.storages import BaseStorage, RDBStorage
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState
from sqlalchemy import TextClause, exc

from optuna_caboil.processes.errors import causes
from optuna_caboil.study import clock
from optuna_caboil.study.storage import CACHE_CALLS, id_of, stale_trials
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.storage.heartbeats import MISSED_HEARTBEATS

_Result = TypeVar("_Result")

PATIENCE_SECONDS = 330.0  # Five minutes, and time for the server to come up.
_RETRY_SECONDS = 0.5
_LOST_CONNECTION = (
    exc.OperationalError,
    exc.InterfaceError,
    exc.TimeoutError,
    exc.PendingRollbackError,  # Optuna swallows one of the others as it reads trials, and reads on.
)


class DatabaseError(StorageInternalError):
    """The study's database failed, and not one that the user's code opened."""


class RetryingConnection:
    """Makes calls to one database, from any thread, and knows since when it has been answering.

    Args:
        slow_seconds: A call that takes longer has met an outage too, though it did not fail.
    """

    def __init__(self, slow_seconds: float) -> None:
        self._slow_seconds = slow_seconds
        self._waits = False  # Until a server has answered, an error is no outage.
        self._lost_at: float | None = None
        self.unbroken_since = -math.inf

    def wait_from_now_on(self) -> None:
        # For all this process knows, an outage has only just ended.
        self._waits, self.unbroken_since = True, time.monotonic()

    def call(self, action: Callable[[], _Result]) -> _Result:
        with clock.stopped():
            while True:
                began = time.monotonic()
                try:
                    result = action()
                except (StorageInternalError, exc.SQLAlchemyError, sqlite3.Error) as error:
                    self._wait_or_raise(error)
                    continue
                if self._lost_at is not None or time.monotonic() - began > self._slow_seconds:
                    self.unbroken_since, self._lost_at = time.monotonic(), None
                return result

    def _wait_or_raise(self, error: Exception) -> None:
        if isinstance(error, DatabaseError):
            raise error
        known = (c for c in causes(error) if isinstance(c, exc.SQLAlchemyError | sqlite3.Error))
        cause = next(known, error)
        reason = str(getattr(cause, "orig", cause)).strip().partition("\n")[0]
        is_cut = getattr(cause, "connection_invalidated", False)
        is_outage = is_cut or isinstance(cause, _LOST_CONNECTION)
        if not self._waits or not is_outage or interrupts.is_interrupted():
            raise DatabaseError(reason) from error
        if (lost_at := self._lost_at) is None:
            lost_at = self._lost_at = time.monotonic()
            print(f"Waiting up to five minutes for the database: {reason}", file=sys.stderr)
        if time.monotonic() - lost_at > PATIENCE_SECONDS:
            raise DatabaseError(f"it has been away for over five minutes: {reason}") from error
        time.sleep(_RETRY_SECONDS)


class PatientStorage(RDBStorage):
    """Repeats any call that meets an outage. The tables must exist.

    A write whose answer was lost is then made twice. Only a new trial differs for that: it leaves a
    twin without a worker, which is treated as any trial whose worker has died.
    """

    def __init__(
        self, url: str, connection: RetryingConnection, heartbeat: int, options: dict[str, Any]
    ) -> None:
        self._connection = connection
        super().__init__(
            url,
            engine_kwargs=options,
            skip_compatibility_check=True,
            skip_table_creation=True,
            heartbeat_interval=heartbeat,
            grace_period=MISSED_HEARTBEATS * heartbeat,
        )

    def record_heartbeat(self, trial_id: int) -> None:
        # An error would end Optuna's thread, and the trial would train on without a heartbeat.
        with suppress(DatabaseError):
            self._connection.call(lambda: RDBStorage.record_heartbeat(self, trial_id))

    def set_trial_state_values(
        self, trial_id: int, state: TrialState, values: Sequence[float] | None = None
    ) -> bool:
        attempts = 0

        def attempt() -> bool:
            nonlocal attempts
            attempts += 1
            return RDBStorage.set_trial_state_values(self, trial_id, state, values)

        try:
            return self._connection.call(attempt)
        except UpdateFinishedTrialError:
            if attempts > 1 and self.get_trial(trial_id).state == state:
                return True
            raise

    def execute(self, statement: TextClause, **values: object) -> Any:
        """Returns the rows that it selects, or else how many it has added."""

        def attempt() -> Any:
            with self.engine.begin() as connection:
                result = connection.execute(statement, values)
                return result.all() if result.returns_rows else result.rowcount

        return self._connection.call(attempt)

    def lost(self, study: Study, running: Sequence[FrozenTrial]) -> list[FrozenTrial]:
        """Those whose heartbeats have lapsed."""
        stale = self._connection.call(lambda: stale_trials(study, self))
        # After an outage every heartbeat is old, until the other commands are back too.
        in_touch = time.monotonic() - self._connection.unbroken_since
        return [t for t in running if id_of(t) in stale and in_touch > (self.grace_period or 0)]


def _patient(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(self: PatientStorage, *arguments: Any, **options: Any) -> Any:
        return self._connection.call(lambda: method(self, *arguments, **options))

    return call


for _name in (*vars(BaseStorage), *CACHE_CALLS):
    _is_own = _name in vars(PatientStorage) or _name.startswith("__")
    if not _is_own and callable(vars(RDBStorage).get(_name)):
        setattr(PatientStorage, _name, _patient(getattr(RDBStorage, _name)))
