"""A real PostgreSQL server on loopback, and its password."""

import os
import socket
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest

from optuna_caboil.analysis import load_studies
from optuna_caboil.study.keys import WORKER
from optuna_caboil.study.passwords import hide_passwords, split_secrets
from optuna_caboil.tune.storage.database import Database
from tests.tune.servers import PASSWORD, SECRET


@pytest.fixture
def server(postgres):
    return postgres.address


def studies_at(project, server, seed):
    url = f"postgresql+psycopg://tuner:{quote(PASSWORD, safe='')}@{server}"
    return [study for study in project.studies(url) if study.user_attrs["seed"] == seed]


@pytest.mark.slow
def test_four_workers_share_a_study_and_another_machine_joins_it(project, server):
    storage = f"storage=postgresql://tuner:{quote(PASSWORD, safe='')}@{server}"
    result = project.tune("-m", storage, "workers=4", "n_trials=12", "task.module.crowd=4")

    (study,) = studies_at(project, server, seed=0)
    assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 12
    assert len({trial.system_attrs[WORKER] for trial in study.trials}) == 4
    assert len({trial.params["module.lr"] for trial in study.trials}) == 12
    assert SECRET not in result.out + result.err
    assert list(Path("results").rglob("multirun.yaml"))
    assert project.files_holding(SECRET) == []

    project.tune(storage, "n_trials=13", "task.module.crowd=4", "results_dir=elsewhere")
    assert len(study.trials) == 13


@pytest.mark.slow
def test_a_warm_start_from_the_server_keeps_its_password_to_itself(project, server):
    url = f"postgresql://tuner:{quote(PASSWORD, safe='')}@{server}"
    warm = ("method=caboil_pruned", "n_trials=1", "seed=9")
    project.tune(f"storage={url}", *warm)
    (old,) = studies_at(project, server, seed=9)
    itself = project.tune(f"storage={url}", *warm, f"warm_start=[{old.study_name},results]")
    assert itself.out.count("no search but this command's own") == 2
    del os.environ["CABOIL_DATABASE_SECRETS"]

    result = project.tune("-m", *warm, f"warm_start={url}")
    assert old.study_name in result.line("Starting warm from")
    message = project.refuse(*warm, f"warm_start=postgresql://tuner:not{SECRET}@{server}")
    assert "warm_start: Cannot read" in message
    assert SECRET not in result.out + result.err + message
    assert project.files_holding(SECRET) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("seed", "variable", "value", "storage"),
    [
        (1, "PGPASSWORD", PASSWORD, "postgresql://tuner@SERVER"),
        (2, "URL", f"postgres://tuner:{PASSWORD}@SERVER", "${oc.env:URL}"),
        (3, "WORD", PASSWORD, "postgresql://tuner:${oc.env:WORD}@SERVER?sslmode=disable"),
    ],
)
def test_a_password_from_the_environment(
    project, server, monkeypatch, seed, variable, value, storage
):
    monkeypatch.setenv(variable, value.replace("SERVER", server))
    arguments = (f"storage={storage.replace('SERVER', server)}", f"seed={seed}", "n_trials=1")
    results = [project.tune("-m", *arguments), project.tune(*arguments, "--cfg=job", "--resolve")]

    assert len(studies_at(project, server, seed)) == 1
    assert not any(SECRET in result.out + result.err for result in results)
    assert project.files_holding(SECRET) == []


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["postgres", "postgresql"])
def test_the_report_takes_the_url_that_the_search_took(project, server, scheme):
    url = f"{scheme}://tuner:{PASSWORD}@{server}"
    project.tune(f"storage={url}", "n_trials=1", "seed=5")
    del os.environ["CABOIL_DATABASE_SECRETS"]
    assert 5 in [study.user_attrs["seed"] for study in load_studies(url)]


@pytest.mark.slow
def test_a_wrong_password(project, server):
    message = project.refuse(f"storage=postgresql://tuner:not-{SECRET}@{server}")
    assert "password authentication failed" in message
    assert SECRET not in message


def test_an_unreachable_database(project):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        message = project.refuse(
            f"storage=postgresql://tuner:{SECRET}@127.0.0.1:{closed.getsockname()[1]}/db"
        )
    assert "Cannot use the database postgresql+psycopg://tuner@127.0.0.1" in message
    assert "refused" in message


@pytest.mark.parametrize("key", ["storge=", "storage ", "--storage=", ""])
def test_a_mistyped_argument_does_not_echo_the_password(project, key):
    result = project.run("-m", f"{key}postgresql://tuner:{SECRET}@127.0.0.1/db")
    assert result.code != 0
    assert SECRET not in result.out + result.err
    assert project.files_holding(SECRET) == []


@pytest.mark.slow
def test_another_secret_in_the_query_reaches_the_driver_and_no_output(project, server, monkeypatch):
    monkeypatch.setenv("PGPASSWORD", PASSWORD)
    storage = f"storage=postgresql://tuner@{server}?sslpassword=open-sesame&sslmode=disable"
    results = [project.tune("-m", storage, "seed=4"), project.tune(storage, "--cfg=job")]
    assert not any("sesame" in result.out + result.err for result in results)
    assert project.files_holding("sesame") == []
    with closing(Database(f"postgresql+psycopg://tuner@{server}", 10)) as database:
        given = database.storage.engine.raw_connection().driver_connection.pgconn.info
        assert {option.keyword: option.val for option in given}[b"sslpassword"] == b"open-sesame"


@pytest.mark.parametrize(
    ("url", "bare", "secrets"),
    [
        ("postgresql://u:p%40w@h:1/d", "postgresql://u@h:1/d", {"password": "p@w"}),
        ("postgresql://u:p@w:/x@h/d", "postgresql://u@h/d", {"password": "p@w:/x"}),
        ("postgresql://u@h:1/d?password=p&a=b", "postgresql://u@h:1/d?a=b", {"password": "p"}),
        ("postgresql://h:1/d?password=p@w", "postgresql://h:1/d", {"password": "p@w"}),
        (
            "postgresql://h/d?SSLPassword=a&passfile=f&oauth_client_secret=b",
            "postgresql://h/d?passfile=f",
            {"sslpassword": "a", "oauth_client_secret": "b"},
        ),
        ("postgresql://u@h:1/d", "postgresql://u@h:1/d", {}),
        ("sqlite:///a:b@c.db", "sqlite:///a:b@c.db", {}),
    ],
)
def test_secrets_are_split_off(url, bare, secrets):
    assert split_secrets(url) == (bare, secrets)
    assert not any(f"={secret}" in hide_passwords(url) for secret in secrets.values())
