"""Connections to a PostgreSQL server, and locks on it."""

import time
import zlib
from typing import Any

import sqlalchemy

from optuna_caboil.tune.storage.outages import RetryingConnection
from optuna_caboil.tune.storage.urls import secrets_for

SILENCE_SECONDS = 30  # After this, either end takes the other for gone and frees what it held.
_POLL_SECONDS = 0.05
# Through pg_settings, so that a server too old for a setting goes without it.
_SET = "SELECT set_config(name, '{1}', false) FROM pg_settings WHERE name = '{0}'"
# One connection for each process, which its threads and its lock share.
POOL = {"pool_size": 1, "max_overflow": 0, "pool_pre_ping": True}


def engine_options(url: str) -> dict[str, Any]:
    client = {
        "connect_timeout": 10,
        "keepalives_idle": SILENCE_SECONDS,
        "keepalives_interval": 5,
        "tcp_user_timeout": 1000 * SILENCE_SECONDS,
    }
    client = {name: client[name] for name in client.keys() - sqlalchemy.make_url(url).query.keys()}
    arguments = client | secrets_for(url)
    return {"connect_args": arguments, "pool_events": [(_prepare_session, "connect")]}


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
    """Ends with its connection, so with its process, with an outage or after a long silence."""

    def __init__(
        self, engine: sqlalchemy.Engine, connection: RetryingConnection, name: str
    ) -> None:
        self._engine, self._connection = engine, connection
        self._key = zlib.crc32(f"optuna-caboil {name}".encode())

    def acquire(self) -> None:
        # A blocking call would keep the one connection from the heartbeats.
        while not self._call(f"pg_try_advisory_lock({self._key})", SILENCE_SECONDS):
            time.sleep(_POLL_SECONDS)

    def release(self, force: bool = True) -> None:
        """Takes ``force`` as a file lock does, but always releases in full."""
        self._call("pg_advisory_unlock_all()", 0)

    def _call(self, function: str, idle_seconds: int) -> bool:
        """Unless it fails, the server then ends this session once it has been idle for so long."""

        def attempt() -> bool:
            with self._engine.begin() as connection:
                if connection.exec_driver_sql(f"SELECT {function}").scalar() is False:
                    return False
                connection.exec_driver_sql(_SET.format("idle_session_timeout", 1000 * idle_seconds))
                return True

        return self._connection.call(attempt)
