"""The database that holds the studies and is the commands' only coordinator."""

import math
import time
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from filelock import BaseFileLock, FileLock
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage

from optuna_caboil.processes.errors import causes, full_disk
from optuna_caboil.tune.errors import GOES_ON, DiskFullError, TuneError
from optuna_caboil.tune.storage import postgres
from optuna_caboil.tune.storage.heartbeats import MISSED_HEARTBEATS
from optuna_caboil.tune.storage.one_machine import claim_for_this_machine
from optuna_caboil.tune.storage.outages import DatabaseError, PatientStorage, RetryingConnection
from optuna_caboil.tune.storage.sqlite_log import sync_at_checkpoints, write_ahead_log

Lock = BaseFileLock | postgres.AdvisoryLock


class Database:
    """Optuna's storage with heartbeats on, and locks that end with the process that holds them."""

    def __init__(self, url: str, heartbeat: int) -> None:
        parsed = sqlalchemy.make_url(url)
        self._file = Path(str(parsed.database)) if parsed.get_backend_name() == "sqlite" else None
        self.is_server = self._file is None
        options: dict[str, Any] = postgres.connection_options(parsed)
        if self._file is not None:
            options = {"connect_args": {"timeout": 120}}
            options["pool_events"] = [(sync_at_checkpoints, "connect")]
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._connection = RetryingConnection(
            waits=False,  # Until it has answered, an error is no outage.
            slow_seconds=heartbeat if self.is_server else math.inf,
        )
        pooled = options | postgres.POOL if self.is_server else options
        self._engine = sqlalchemy.create_engine(url, **pooled)
        template = url.replace("{", "{{").replace("}", "}}")  # Optuna formats the URL.
        with ExitStack() as opened, ExitStack() as opening:
            opening.callback(self._engine.dispose)
            if self._file is not None:
                opened.enter_context(claim_for_this_machine(self._file, heartbeat))
            opening.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore", ExperimentalWarning)
            # Optuna's creation of its tables is not safe against another process doing the same.
            opening.enter_context(self.locked("tables"))
            if (file := self._file) is not None:
                self._connection.call(lambda: opened.enter_context(write_ahead_log(file)))
            self._connection.call(lambda: _create_or_check_tables(template, options))
            self.storage = self._connection.call(
                lambda: PatientStorage(
                    template,
                    self._connection,
                    engine_kwargs=pooled,
                    heartbeat_interval=heartbeat,
                    grace_period=MISSED_HEARTBEATS * heartbeat,
                )
            )
            opened.callback(self.storage.engine.dispose)
            opened.callback(self.storage.remove_session)
            self._opened = opened.pop_all()
        self._engine = self.storage.engine
        if self.is_server:
            # For all this process knows, an outage has only just ended.
            self._connection.waits, self._connection.unbroken_since = True, time.monotonic()

    def lock(self, name: str) -> Lock:
        if self._file is not None:
            # One lock for the whole file: SQLite lets one process write at a time anyway.
            return FileLock(f"{self._file}.lock")
        return postgres.AdvisoryLock(self._engine, self._connection, name)

    @contextmanager
    def locked(self, name: str) -> Iterator[Lock]:
        lock = self.lock(name)
        lock.acquire()
        try:
            yield lock
        finally:
            lock.release(force=True)

    def close(self) -> None:
        self._opened.close()


def _create_or_check_tables(url: str, options: dict[str, Any]) -> None:
    """Without a pool, as Optuna takes two connections at once for this."""
    try:
        RDBStorage(url, engine_kwargs=options | {"poolclass": sqlalchemy.NullPool})
    except RuntimeError as error:  # They are of another version. Optuna's text has the remedy.
        raise DatabaseError(str(error)) from error


@contextmanager
def explaining_failures(url: str) -> Iterator[None]:
    """Give a short account of an error that the study's database or a full disk is behind."""
    try:
        yield
    except TuneError:
        raise
    except Exception as error:
        for cause in causes(error):
            if isinstance(cause, DatabaseError):
                raise TuneError(f"Cannot use the database {url}: {cause}\n{GOES_ON}") from None
        if unwritten := full_disk(error):
            raise DiskFullError(unwritten) from None
        raise
