"""The ``storage`` key as a URL that can be printed and saved, with its secrets kept apart."""

import importlib.util
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

from optuna_caboil.study.passwords import split_secrets, without_secrets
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
    url, secrets = split_secrets(source)
    if secrets:
        os.environ[_SET_ASIDE] = json.dumps(_set_aside() | {url: secrets})
    return without_secrets(url)


def reading_url(source: str) -> str:
    """With its secrets, so it must not be shown."""
    known = _set_aside()
    same_login = (known[other] for other in known if _login(other) == _login(source))
    if not (secrets := known.get(source) or next(same_login, None)):
        return source
    return source + ("&" if "?" in source else "?") + urlencode(secrets, quote_via=quote)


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

    from optuna_caboil.study.databases import DEFAULT_DATABASE, read_url

    if value is None:
        url = sqlalchemy.URL.create("sqlite", database=str(results_dir / DEFAULT_DATABASE))
        return url.render_as_string()
    try:
        url = read_url(move_secrets_to_environment(value))
    except ValueError:
        raise BadKeyError("storage", _FORMS) from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        url = url.set(database=str(Path(str(url.database)).absolute()))
    elif url.get_backend_name() != "postgresql":
        raise BadKeyError("storage", _FORMS)
    elif not importlib.util.find_spec(url.drivername.partition("+")[2]):
        raise BadKeyError("storage", "PostgreSQL needs: pip install 'optuna-caboil[postgres]'")
    return url.render_as_string()
