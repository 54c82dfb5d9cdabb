"""Connections to a PostgreSQL server, and locks on it."""

import time
import zlib
from typing import Any

import sqlalchemy

from optuna_caboil.tune.storage.outages import RetryingConnection
from optuna_caboil.tune.storage.urls import secret_options

SILENCE_SECONDS = 30  # After this, either end takes the other for gone and frees what it held.
_POLL_SECONDS = 0.05
# Through pg_settings, so that a server too old for a setting goes without it.
_SET = "SELECT set_config(name, '{1}', false) FROM pg_settings WHERE name = '{0}'"
# One connection for each process, which its threads and its lock share.
POOL = {"pool_size": 1, "max_overflow": 0, "pool_pre_ping": True}


def connection_options(url: sqlalchemy.URL) -> dict[str, Any]:
    client = {
        "connect_timeout": 10,
        "keepalives_idle": SILENCE_SECONDS,
        "keepalives_interval": 5,
        "tcp_user_timeout": 1000 * SILENCE_SECONDS,
    }
    client = {name: value for name, value in client.items() if name not in url.query}
    return {
        "connect_args": client | secret_options(),
        "pool_events": [(_prepare_session, "connect")],
    }


def _prepare_session(connection: Any, _record: object) -> None:
    settings = {
        "TimeZone": "UTC",  # Optuna stores and compares heartbeats in the session's time zone.
        "idle_in_transaction_session_timeout": 1000 * SILENCE_SECONDS,
        "tcp_keepalives_idle": SILENCE_SECONDS,
        "tcp_keepalives_interval": 5,
        "tcp_user_timeout": 1000 * SILENCE_SECONDS,
    }
    with connection.cursor() as cursor:
        for name, value in settings.items():
            cursor.execute(_SET.format(name, value))
    connection.commit()


class AdvisoryLock:
    """Ends with its connection, so with its process, with an outage or after a long silence.

    ``acquire`` may be called again, to be sure that it is still held.
    """

    def __init__(
        self, engine: sqlalchemy.Engine, connection: RetryingConnection, name: str
    ) -> None:
        self._engine, self._connection = engine, connection
        self._key = zlib.crc32(f"optuna-caboil {name}".encode())

    def acquire(self) -> None:
        # A blocking call would keep the one connection from the heartbeats.
        while not self._connection.call(self._try):
            time.sleep(_POLL_SECONDS)

    def release(self, force: bool = True) -> None:
        """Takes ``force`` as a file lock does, but always releases in full."""
        self._connection.call(self._release)

    def _try(self) -> bool:
        with self._engine.begin() as connection:
            is_held = connection.exec_driver_sql(f"SELECT pg_try_advisory_lock({self._key})")
            if not is_held.scalar():
                return False
            connection.exec_driver_sql(_SET.format("idle_session_timeout", 1000 * SILENCE_SECONDS))
            return True

    def _release(self) -> None:
        with self._engine.begin() as connection:
            connection.exec_driver_sql("SELECT pg_advisory_unlock_all()")
            connection.exec_driver_sql(_SET.format("idle_session_timeout", 0))
