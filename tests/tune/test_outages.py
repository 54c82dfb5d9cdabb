"""A real PostgreSQL server that goes away, and workers that are many, far apart or gone."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import optuna
import pytest
import sqlalchemy

from optuna_caboil.study import storage
from optuna_caboil.tune.storage import outages, postgres
from optuna_caboil.tune.storage.database import Database
from tests.tune import servers
from tests.tune.servers import wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning"),
]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("PGPASSWORD", servers.PASSWORD)
    with servers.postgres() as server:
        server.url = f"postgresql+psycopg://tuner@{server.address}"
        yield server


def ask(server, query):
    engine = sqlalchemy.create_engine(server.url, poolclass=sqlalchemy.NullPool)
    with engine.connect() as connection:
        return connection.exec_driver_sql(query).scalar()


def test_an_outage_costs_no_trial_and_heartbeats_go_on(project, server):
    """One worker trains through the outage, while the other waits for it to die."""

    def interrupt():
        try:
            wait_for(Path("waiting").exists)
            server.crash()
            time.sleep(8)  # Over twice the heartbeats' grace.
            server.start()
            now = ask(server, "SELECT (now() AT TIME ZONE 'UTC')::text")
            later = f"heartbeat > timestamp '{now}' + interval '7 s'"
            wait_for(
                lambda: ask(server, f"SELECT count(*) FROM trial_heartbeats WHERE {later}"), 60
            )
        finally:
            Path("leave").touch()

    arguments = ("task.module.accident=wait", "task.module.at=[1]", "task.module.crowd=2")
    with ThreadPoolExecutor() as pool:
        outage = pool.submit(interrupt)
        result = project.tune(
            f"storage={server.url}", "workers=2", "n_trials=6", "heartbeat=1", *arguments
        )
        outage.result()

    assert project.states(server.url) == ["COMPLETE"] * 6
    assert "Waiting up to five minutes for the database" in result.err
    assert "Traceback" not in result.err


def test_a_longer_outage_ends_the_search_and_the_same_command_goes_on(project, server, monkeypatch):
    monkeypatch.setattr(outages, "PATIENCE_SECONDS", 2)

    def crash():
        wait_for(Path("waiting").exists)
        server.crash()
        Path("leave").touch()

    arguments = (f"storage={server.url}", "n_trials=3", "heartbeat=1")
    arguments += ("task.module.accident=wait", "task.module.at=[1]")
    threading.Thread(target=crash, daemon=True).start()
    result = project.run(*arguments)
    assert result.code == 1
    assert "it has been away for over five minutes" in result.err
    assert "Run the same command again to go on" in result.err

    server.start()
    project.tune(*arguments)
    trials = project.study(server.url).trials
    assert project.states(server.url) == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert trials[1].params in (trials[2].params, trials[3].params)


def test_workers_in_different_time_zones_agree_on_who_is_alive(server, monkeypatch):
    with ExitStack() as stack:
        databases = []
        for zone in ("America/Los_Angeles", "Asia/Tokyo"):
            monkeypatch.setenv("PGTZ", zone)
            databases.append(stack.enter_context(closing(Database(server.url, 1))))
        west, east = (
            optuna.create_study(storage=database.storage, study_name="s", load_if_exists=True)
            for database in databases
        )
        west.ask(), east.ask()
        alive_in_the_west, dead_in_the_east = west.trials
        storage.record_heartbeat(databases[1].storage, dead_in_the_east)
        time.sleep(4)
        for study in (west, east):
            storage.record_heartbeat(databases[0].storage, alive_in_the_west)
            optuna.storages.fail_stale_trials(study)
            assert [trial.state.name for trial in study.trials] == ["RUNNING", "FAIL"]


def test_32_workers_take_one_connection_each(server):
    all_training = threading.Barrier(33)

    def work(database):
        def objective(trial):
            with database.locked("s"):
                trial.suggest_float("x", 0, 1)
            all_training.wait(120)
            all_training.wait(120)
            return 0

        optuna.load_study(storage=database.storage, study_name="s").optimize(objective, 1)

    with ExitStack() as stack, ThreadPoolExecutor(32) as pool:
        databases = [stack.enter_context(closing(Database(server.url, 5))) for _ in range(32)]
        study = optuna.create_study(storage=databases[0].storage, study_name="s")
        done = pool.map(work, databases)
        all_training.wait(120)
        clients = "backend_type = 'client backend' AND pid <> pg_backend_pid()"
        connections = ask(server, f"SELECT count(*) FROM pg_stat_activity WHERE {clients}")
        all_training.wait(120)
        list(done)
        assert connections == 32
        assert [trial.state.name for trial in study.trials] == ["COMPLETE"] * 32


def test_a_lock_whose_holder_has_fallen_silent_is_freed(server, monkeypatch):
    monkeypatch.setattr(postgres, "SILENCE_SECONDS", 2)
    locks = "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"
    with closing(Database(server.url, 10)) as gone, closing(Database(server.url, 10)) as other:
        held = gone.locked("study")
        held.__enter__()  # Its connection stays open, and says no more.
        assert ask(server, locks) == 1
        wait_for(lambda: ask(server, locks) == 0, 60)
        with other.locked("study"):
            assert ask(server, locks) == 1
        held.__exit__(None, None, None)


@pytest.mark.parametrize("cut_at", [0, 1, 4])
def test_a_connection_may_be_cut_at_any_statement_of_a_call(server, cut_at):
    with closing(Database(server.url, 10)) as database:
        study = optuna.create_study(storage=database.storage)
        study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 2)
        expected, statements = study.trials, []

        @sqlalchemy.event.listens_for(database.storage.engine, "before_cursor_execute")
        def cut(_connection, cursor, statement, *_):
            if len(statements) == cut_at:
                ask(
                    server,
                    f"SELECT pg_terminate_backend({cursor.connection.info.backend_pid}, 9000)",
                )
            statements.append(statement)

        assert database.storage.get_all_trials(study._study_id) == expected
        assert statements.count(statements[0]) == 2
