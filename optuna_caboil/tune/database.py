"""The database that holds the studies and is the workers' only coordinator."""

import errno
import importlib.util
import sqlite3
import warnings
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy
from filelock import FileLock
from optuna.exceptions import ExperimentalWarning
from optuna.storages import RDBStorage
from sqlalchemy.exc import ArgumentError, DBAPIError

from optuna_caboil.tune.errors import BadKeyError, TuneError
from optuna_caboil.tune.passwords import move_password_to_environment
from optuna_caboil.tune.sqlite_log import sync_at_checkpoints, write_ahead_log

_MISSED_HEARTBEATS = 3  # A trial is dead after this many.
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def storage_url(value: Any, results_dir: Path) -> str:
    """The ``storage`` key as a complete URL without a password."""
    if value is None:
        url = sqlalchemy.URL.create("sqlite", database=str(results_dir / "studies.db"))
        return url.render_as_string()
    forms = "expected sqlite:///FILE or postgresql://USER@HOST/DATABASE."
    try:
        url = sqlalchemy.make_url(move_password_to_environment(str(value)))
    except (ArgumentError, ValueError):
        raise BadKeyError("storage", forms) from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        url = url.set(database=str(Path(str(url.database)).expanduser().absolute()))
    elif url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername=f"postgresql+{_postgres_driver()}")
    elif url.get_backend_name() != "postgresql":
        raise BadKeyError("storage", forms)
    return url.render_as_string()


def _postgres_driver() -> str:
    for driver in ("psycopg", "psycopg2"):
        if importlib.util.find_spec(driver):
            return driver
    raise BadKeyError("storage", "PostgreSQL needs: pip install 'optuna-caboil[postgres]'")


class Database:
    """Optuna's storage with heartbeats on, and locks that end with the process that holds them."""

    def __init__(self, url: str, heartbeat: int) -> None:
        parsed = sqlalchemy.make_url(url)
        self._file = Path(str(parsed.database)) if parsed.get_backend_name() == "sqlite" else None
        options: dict[str, Any] = {"connect_args": {"connect_timeout": 10}, "pool_pre_ping": True}
        if self._file is not None:
            options = {"connect_args": {"timeout": 120}}
            options["pool_events"] = [(sync_at_checkpoints, "connect")]
            self._file.parent.mkdir(parents=True, exist_ok=True)
        self._lock_engine = sqlalchemy.create_engine(url, isolation_level="AUTOCOMMIT", **options)
        # Optuna's creation of its tables is not safe against another process doing the same.
        with ExitStack() as opened, self.lock("tables"), warnings.catch_warnings():
            warnings.simplefilter("ignore", ExperimentalWarning)
            opened.callback(self._lock_engine.dispose)
            if self._file is not None:
                opened.enter_context(write_ahead_log(self._file))
            self.storage = RDBStorage(
                url.replace("{", "{{").replace("}", "}}"),  # Optuna formats the URL.
                engine_kwargs=options,
                heartbeat_interval=heartbeat,
                grace_period=_MISSED_HEARTBEATS * heartbeat,
            )
            opened.callback(self.storage.engine.dispose)
            opened.callback(self.storage.remove_session)
            self._opened = opened.pop_all()

    def lock(self, name: str) -> AbstractContextManager[Any]:
        if self._file is not None:
            # One lock for the whole file: SQLite lets one process write at a time anyway.
            return FileLock(f"{self._file}.lock")
        return self._advisory_lock(zlib.crc32(f"optuna-caboil {name}".encode()))

    def close(self) -> None:
        self._opened.close()

    @contextmanager
    def _advisory_lock(self, key: int) -> Iterator[None]:
        with self._lock_engine.connect() as connection:
            connection.execute(sqlalchemy.text("SELECT pg_advisory_lock(:key)"), {"key": key})
            try:
                yield
            finally:
                connection.execute(sqlalchemy.text("SELECT pg_advisory_unlock(:key)"), {"key": key})


def storage_failure(error: BaseException, url: str) -> TuneError | None:
    """A short account of ``error``, if the database or a full disk is behind it."""
    kept = "Finished trials are kept; once that is put right, the same command goes on."
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, DBAPIError | sqlite3.Error):
            reason = str(getattr(cause, "orig", cause)).strip().partition("\n")[0]
            return TuneError(f"Cannot use the database {url}: {reason}\n{kept}")
        if isinstance(cause, OSError) and cause.errno in _DISK_ERRORS:
            return TuneError(
                f"Cannot write {cause.filename or 'a file'}: {cause.strerror}.\n{kept}"
            )
        cause = cause.__cause__ or cause.__context__
    return None


@contextmanager
def explaining_failures(url: str) -> Iterator[None]:
    try:
        yield
    except TuneError:
        raise
    except Exception as error:
        if failure := storage_failure(error, url):
            raise failure from None
        raise
