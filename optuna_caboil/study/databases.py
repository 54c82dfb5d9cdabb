"""Reading a storage's URL, and opening it to be read. Optuna would create what it does not find."""

import importlib.util
import os
import sqlite3
from pathlib import Path

import optuna
import sqlalchemy
from optuna.storages import BaseStorage, JournalStorage, RDBStorage
from optuna.storages.journal import JournalFileBackend
from sqlalchemy.engine import URL

from optuna_caboil.study.passwords import hide_passwords, split_secrets, without_secrets

DEFAULT_DATABASE = "studies.db"
_OPTUNA_TABLES = {"studies", "trials", "version_info", "alembic_version"}
_POSTGRES_DRIVERS = ("psycopg", "psycopg2")  # Which is the default depends on SQLAlchemy.
_JOURNAL_START = b'{"op_code"'


def load_studies(source: str | os.PathLike[str]) -> list[optuna.Study]:
    """The studies in a results folder, an SQLite or journal file, or at a storage URL.

    Nothing is created or changed. A source that is missing or not Optuna's raises ``ValueError``.
    """
    source = os.fspath(source)
    path = local_path(source)
    try:
        storage = _open_server(read_url(source)) if path is None else _open_file(path)
        names = optuna.get_all_study_names(storage)
        # The default sampler is slow to import, and none is used.
        sampler = optuna.samplers.RandomSampler()
        return [optuna.load_study(study_name=n, storage=storage, sampler=sampler) for n in names]
    except ImportError as error:
        reason = f"its database driver is missing ({error}). PostgreSQL's is in the postgres extra."
    except (sqlalchemy.exc.SQLAlchemyError, OSError, RuntimeError, ValueError, KeyError) as error:
        reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
    # Raised outside the handlers, so that no traceback shows a driver's copy of the password.
    raise ValueError(f"Cannot read {without_secrets(source)}: {hide_passwords(reason)}")


def local_path(source: str) -> Path | None:
    """The file that a source names, or None for a database server."""
    if "://" not in source:
        path = Path(source).expanduser()
        return path / DEFAULT_DATABASE if path.is_dir() else path
    url = read_url(source)
    if url.get_backend_name() != "sqlite":
        return None
    database = url.database or ":memory:"
    return Path(database.removeprefix("file:") if "uri" in url.query else database)


def read_url(source: str) -> URL:
    """A URL as people write it, with its secrets and with a driver that is installed."""
    bare, secrets = split_secrets(source)
    try:
        url = sqlalchemy.make_url(bare)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ValueError(
            "The source is not a valid storage URL. One looks like sqlite:///studies.db or "
            "postgresql://user@host/database."
        ) from None
    backend, _, driver = url.drivername.partition("+")
    if backend in ("postgres", "postgresql"):
        installed = filter(importlib.util.find_spec, _POSTGRES_DRIVERS)
        url = url.set(drivername=f"postgresql+{driver or next(installed, _POSTGRES_DRIVERS[0])}")
    elif backend == "sqlite" and url.database:
        url = url.set(database=os.path.expanduser(url.database))
    return url.set(password=secrets.pop("password", None)).update_query_dict(secrets)


def _open_file(path: Path) -> BaseStorage:
    if not path.is_file():
        raise ValueError(f"there is no file {without_secrets(str(path))}.")
    with path.open("rb") as file:
        if file.read(len(_JOURNAL_START)) == _JOURNAL_START:
            return JournalStorage(JournalFileBackend(str(path)))
    uri = f"{path.resolve().as_uri()}?mode=ro"
    engine_options = {
        "creator": lambda: sqlite3.connect(uri, uri=True, timeout=60, check_same_thread=False),
        "poolclass": sqlalchemy.NullPool,
    }
    try:
        return _open_database("sqlite://", engine_options)
    except sqlalchemy.exc.DatabaseError as error:
        if getattr(error.orig, "sqlite_errorname", None) != "SQLITE_NOTADB":
            raise
        raise ValueError("it is not an Optuna database.") from None


def _open_server(url: URL) -> BaseStorage:
    if url.get_backend_name() == "postgresql":
        url = url.set(query={"connect_timeout": "10", **url.query})
    return _open_database(url.render_as_string(hide_password=False), {})


def _open_database(url: str, engine_options: dict) -> BaseStorage:
    engine = sqlalchemy.create_engine(url, **engine_options)
    try:
        tables = set(sqlalchemy.inspect(engine).get_table_names())
    finally:
        engine.dispose()
    if not tables >= _OPTUNA_TABLES:
        raise ValueError("it is not an Optuna database.")
    template = url.replace("{", "{{").replace("}", "}}")  # Optuna formats the URL.
    return RDBStorage(template, engine_kwargs=engine_options, skip_table_creation=True)
