"""The database that holds the studies and is the commands' only coordinator."""

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import sqlalchemy
from filelock import FileLock
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage

from optuna_caboil.processes.errors import causes, full_disk
from optuna_caboil.study.databases import local_path
from optuna_caboil.tune.errors import GOES_ON, DiskFullError, TuneError
from optuna_caboil.tune.storage import postgres, sqlite
from optuna_caboil.tune.storage.outages import DatabaseError, PatientStorage, RetryingConnection


class Database:
    """Optuna's storage with heartbeats on, and locks that end with the process that holds them."""

    def __init__(self, url: str, heartbeat: int) -> None:
        self._file = local_path(url)
        self._connection = RetryingConnection(slow_seconds=math.inf if self._file else heartbeat)
        with ExitStack() as opened, warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            self.storage = self._connection.call(lambda: self._open(url, heartbeat, opened))
            opened.callback(self.storage.engine.dispose)
            opened.callback(self.storage.remove_session)
            self.close = opened.pop_all().close
        self._engine = self.storage.engine
        if self._file is None:
            self._connection.wait_from_now_on()

    @contextmanager
    def locked(self, name: str) -> Iterator[Any]:
        """The lock's ``acquire`` may be called again, to be sure that it is still held."""
        lock: Any
        if self._file:  # One lock for the whole file, which one process writes at a time anyway.
            lock = FileLock(f"{self._file}.lock")
        else:
            lock = postgres.AdvisoryLock(self._engine, self._connection, name)
        lock.acquire()
        try:
            yield lock
        finally:
            lock.release(force=True)

    def _open(self, url: str, heartbeat: int, opened: ExitStack) -> PatientStorage:
        options = sqlite.engine_options() if self._file else postgres.engine_options(url)
        pooled = options if self._file else options | postgres.POOL
        if self._file:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            opened.enter_context(sqlite.claim_for_this_machine(self._file, heartbeat))
        self._engine = sqlalchemy.create_engine(url, **pooled)
        template = url.replace("{", "{{").replace("}", "}}")  # Optuna formats the URL.
        try:
            # Optuna's creation of its tables is not safe against another process doing the same.
            with self.locked("tables"):
                if self._file:
                    opened.enter_context(sqlite.write_ahead_log(self._file))
                # Without a pool, as Optuna takes two connections at once for this.
                RDBStorage(template, engine_kwargs=options | {"poolclass": sqlalchemy.NullPool})
                return PatientStorage(template, self._connection, heartbeat, pooled)
        except RuntimeError as error:  # They are of another version. Optuna's text has the remedy.
            raise DatabaseError(str(error)) from error
        finally:
            self._engine.dispose()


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
