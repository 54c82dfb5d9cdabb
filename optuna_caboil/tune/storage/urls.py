"""The ``storage`` key as a URL that can be printed and saved, with its secrets kept apart."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

from optuna_caboil.study.passwords import split_secrets
from optuna_caboil.tune.errors import BadKeyError

_OTHER_SECRETS = "CABOIL_STORAGE_SECRETS"  # PostgreSQL has a variable for the password only.
_SET_ASIDE = "CABOIL_WARM_START_SECRETS"  # By URL, as each server may have another password.
_FORMS = "expected sqlite:///FILE or postgresql://USER@HOST/DATABASE."


def move_secrets_to_environment(url: str) -> str:
    """The URL without its secrets.

    Workers and the jobs of a sweep inherit the environment, which nothing writes down.
    """
    set_secrets_aside(url)  # Earlier studies may lie on the same server.
    url, secrets = split_secrets(url)
    if password := secrets.pop("password", None):
        os.environ["PGPASSWORD"] = password
    if secrets:
        os.environ[_OTHER_SECRETS] = json.dumps(secrets)
    return url


def secret_options() -> dict[str, str]:
    return json.loads(os.environ.get(_OTHER_SECRETS, "{}"))


def set_secrets_aside(source: str) -> str:
    """A source of earlier studies without its secrets, which ``reading_url`` puts back."""
    url, secrets = split_secrets(source) if "://" in source else (source, {})
    if secrets:
        os.environ[_SET_ASIDE] = json.dumps(_set_aside() | {url: secrets})
    return url


def reading_url(source: str) -> str:
    """With its secrets, so it must not be shown. Raises ``ValueError`` if it is no URL."""
    import sqlalchemy

    try:
        url = sqlalchemy.make_url(source)
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise ValueError(f"{source} is no storage URL: {_FORMS}") from None
    known = _set_aside()
    same_login = (known[other] for other in known if _login(other) == _login(source))
    secrets = dict(known.get(source) or next(same_login, {}))
    if url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername=f"postgresql+{_postgres_driver('warm_start')}")
    if url.get_backend_name() == "postgresql":
        url = url.set(query={"connect_timeout": "10", **url.query})
    elif url.get_backend_name() == "sqlite" and url.database:
        url = url.set(database=os.path.expanduser(url.database))
    url = url.set(password=secrets.pop("password", None)).update_query_dict(secrets)
    return url.render_as_string(hide_password=False)


@contextmanager
def storage_password_hidden() -> Iterator[None]:
    """PostgreSQL's driver would offer the password that we put in its variable to any server."""
    password = os.environ.get("PGPASSWORD")
    if password and any(known.get("password") == password for known in _set_aside().values()):
        del os.environ["PGPASSWORD"]
    try:
        yield
    finally:
        if password:
            os.environ["PGPASSWORD"] = password


def _login(url: str) -> tuple[str, list[str]]:
    """The user, host and port, wherever in the URL they stand."""
    parts = urlsplit(url)
    return parts.netloc, [v for k, v in parse_qsl(parts.query) if k in ("user", "host", "port")]


def _set_aside() -> dict[str, dict[str, str]]:
    return json.loads(os.environ.get(_SET_ASIDE, "{}"))


def storage_url(value: str | None, results_dir: Path) -> str:
    import sqlalchemy  # Here, as --help needs this module too.

    from optuna_caboil.study.databases import DEFAULT_DATABASE

    if value is None:
        url = sqlalchemy.URL.create("sqlite", database=str(results_dir / DEFAULT_DATABASE))
        return url.render_as_string()
    try:
        url = sqlalchemy.make_url(move_secrets_to_environment(value))
    except (sqlalchemy.exc.ArgumentError, ValueError):
        raise BadKeyError("storage", _FORMS) from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        url = url.set(database=str(Path(str(url.database)).expanduser().absolute()))
    elif url.drivername in ("postgres", "postgresql"):
        url = url.set(drivername=f"postgresql+{_postgres_driver('storage')}")
    elif url.get_backend_name() != "postgresql":
        raise BadKeyError("storage", _FORMS)
    return url.render_as_string()


def _postgres_driver(key: str) -> str:
    for driver in ("psycopg", "psycopg2"):
        if importlib.util.find_spec(driver):
            return driver
    raise BadKeyError(key, "PostgreSQL needs: pip install 'optuna-caboil[postgres]'")
