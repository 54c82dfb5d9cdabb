"""Databases' URLs as they can be printed and saved, with their secrets kept apart.

The secrets lie in the environment, which a sweep's jobs inherit and nothing writes down. They are
kept by login, so that no server is offered another's password.
"""

import importlib.util
import json
import os
from collections import ChainMap
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from optuna_caboil.study.passwords import split_secrets, without_secrets
from optuna_caboil.tune.errors import BadKeyError

SHARING_REMEDY = "Add storage=postgresql://USER@HOST/DATABASE, or give each job a results_dir."

_SET_ASIDE = "CABOIL_DATABASE_SECRETS"
_FORMS = "expected sqlite:///FILE or postgresql://USER@HOST/DATABASE."


def set_secrets_aside(source: str) -> str:
    """A URL, a path or a study's name without its secrets."""
    url, secrets = split_secrets(source)
    if secrets:
        os.environ[_SET_ASIDE] = json.dumps(_set_aside() | {url: secrets})
    return without_secrets(url)


def secrets_for(url: str) -> dict[str, str]:
    """By their names in a connection's options."""
    known = _set_aside()
    same_login = (known[other] for other in known if _login(other) == _login(url))
    return dict(ChainMap(known.get(url, {}), *same_login))


def reading_url(source: str) -> str:
    """With its secrets, so it must not be shown."""
    query = urlencode(secrets_for(source), quote_via=quote)
    return f"{source}{'&' if '?' in source else '?'}{query}" if query else source


def storage_url(value: str | None, results_dir: Path) -> str:
    """The ``storage`` key as a whole URL."""
    import sqlalchemy  # Here, as --help needs this module too.

    from optuna_caboil.study.databases import DEFAULT_DATABASE, read_url

    default = sqlalchemy.URL.create("sqlite", database=str(results_dir / DEFAULT_DATABASE))
    try:
        url = read_url(set_secrets_aside(value)) if value else default
    except ValueError:
        raise BadKeyError("storage", _FORMS) from None
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        url = url.set(database=str(Path(str(url.database)).absolute()))
    elif url.get_backend_name() != "postgresql":
        raise BadKeyError("storage", _FORMS)
    elif not importlib.util.find_spec(url.drivername.partition("+")[2]):
        raise BadKeyError("storage", "PostgreSQL needs: pip install 'optuna-caboil[postgres]'")
    return url.render_as_string()


def _login(url: str) -> tuple[str, set[tuple[str, str]]]:
    """The user, host and port, wherever in the URL they stand and however they are escaped."""
    parts = urlsplit(url)
    in_query = {pair for pair in parse_qsl(parts.query) if pair[0] in ("user", "host", "port")}
    return unquote(parts.netloc), in_query


def _set_aside() -> dict[str, dict[str, str]]:
    return json.loads(os.environ.get(_SET_ASIDE, "{}"))
