"""A real PostgreSQL server on loopback, and its password."""

import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest

from optuna_caboil.study.keys import WORKER
from optuna_caboil.tune.passwords import split_password

SECRET = "s3cr3tw0rd"
PASSWORD = f"p@:/{SECRET}"


@pytest.fixture(scope="module")
def server():
    """The host, port and database of a server that the user "tuner" may enter with PASSWORD."""
    found = shutil.which("initdb") or max(
        Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None
    )
    if found is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    programs = Path(found).resolve().parent
    user = "nobody" if os.geteuid() == 0 else None  # PostgreSQL refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    with tempfile.TemporaryDirectory() as folder:

        def run(program, *arguments):
            command = [programs / program, "-D", "data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        Path(folder, "password").write_text(PASSWORD)
        run("initdb", "-U", "tuner", "--pwfile=password", "-A", "scram-sha-256", "--no-sync")
        options = f"-h 127.0.0.1 -p {port} -k '' -F"
        run("pg_ctl", "start", "-w", "-l", "log", "-o", options)
        try:
            yield f"127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


def studies_at(project, server, seed):
    url = f"postgresql+psycopg://tuner:{quote(PASSWORD, safe='')}@{server}"
    return [study for study in project.studies(url) if study.user_attrs["seed"] == seed]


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


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("postgresql://u:p%40w@h:1/d", ("postgresql://u@h:1/d", "p@w")),
        ("postgresql://u:p@w:/x@h/d", ("postgresql://u@h/d", "p@w:/x")),
        ("postgresql://u@h:1/d?password=p&a=b", ("postgresql://u@h:1/d?a=b", "p")),
        ("postgresql://h:1/d?password=p@w", ("postgresql://h:1/d", "p@w")),
        ("postgresql://u@h:1/d", ("postgresql://u@h:1/d", None)),
        ("sqlite:///a:b@c.db", ("sqlite:///a:b@c.db", None)),
    ],
)
def test_split_password(url, expected):
    assert split_password(url) == expected
