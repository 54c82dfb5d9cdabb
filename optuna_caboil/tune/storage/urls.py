"""The ``storage`` key as a URL that can be printed and saved, with its secrets kept apart."""

import importlib.util
import json
import os
from pathlib import Path

from optuna_caboil.study.passwords import split_secrets
from optuna_caboil.tune.errors import BadKeyError

_OTHER_SECRETS = "CABOIL_STORAGE_SECRETS"  # PostgreSQL has a variable for the password only.


def move_secrets_to_environment(url: str) -> str:
    """The URL without its secrets.

    Workers and the jobs of a sweep inherit the environment, which nothing writes down.
    """
    url, secrets = split_secrets(url)
    if password := secrets.pop("password", None):
        os.environ["PGPASSWORD"] = password
    if secrets:
        os.environ[_OTHER_SECRETS] = json.dumps(secrets)
    return url


def secret_options() -> dict[str, str]:
    return json.loads(os.environ.get(_OTHER_SECRETS, "{}"))


def storage_url(value: str | None, results_dir: Path) -> str:
    import sqlalchemy  # Here, as --help needs this module too.

    if value is None:
        url = sqlalchemy.URL.create("sqlite", database=str(results_dir / "studies.db"))
        return url.render_as_string()
    forms = "expected sqlite:///FILE or postgresql://USER@HOST/DATABASE."
    try:
        url = sqlalchemy.make_url(move_secrets_to_environment(value))
    except (sqlalchemy.exc.ArgumentError, ValueError):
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
