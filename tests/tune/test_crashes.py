"""After any way of stopping, the same command finishes the study with its trials intact."""

import os
import resource
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from optuna_caboil.study import keys
from optuna_caboil.study.keys import WORKER
from optuna_caboil.study.table import read_table
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import counted_trials, retry_lost
from optuna_caboil.tune.storage.urls import storage_url
from tests.marks import slow_after_the_first


@pytest.mark.parametrize(
    ("name", "method"), slow_after_the_first([("SIGINT", "caboil"), ("SIGTERM", "random")])
)
def test_a_signal_stops_cleanly_and_the_trial_is_run_again(project, name, method):
    arguments = (f"method={method}", "n_trials=3", "task.module.at=[1,2]")
    arguments += (f"task.module.accident={name}", *["method.fidelity=null"] * (method == "caboil"))
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    for _ in range(2):
        result = project.run(*arguments)
        assert result.code == 128 + signal.Signals[name]
        assert "Run the same command again to go on" in result.err
        assert "Traceback" not in result.err
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    first = project.study().trials[0]

    project.tune(*arguments)

    trials = project.study().trials
    assert project.states() == ["COMPLETE", "FAIL", "FAIL", "COMPLETE", "COMPLETE"]
    assert trials[0] == first
    assert trials[1].params == trials[2].params == trials[3].params


def test_a_trial_without_a_heartbeat_is_failed_and_retried_with_a_fresh_cost(project):
    project.tune("n_trials=1", "heartbeat=1")
    dead = project.study().ask()
    dead.suggest_float("module.lr", 1e-3, 0.5, log=True)
    dead.set_user_attr("cost", 1000.0)

    project.tune("n_trials=2", "heartbeat=1")

    trials = project.study().trials
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE"]
    assert trials[2].params == dead.params
    assert 1000 < read_table(project.study()).tally.total < 2000


def test_a_worker_whose_trial_was_given_up_for_dead_goes_on(project):
    project.tune("task.module.accident=given_up", "task.module.at=[1]")
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.parametrize("saves", [[False] * 2, [False, True, True, True, False, False]])
def test_a_run_that_dies_twice_and_gets_no_further_counts_as_one_failure(saves):
    study = optuna.create_study()
    study.add_trial(optuna.create_trial(value=1))
    for was_saved in saves:
        trial = study.ask()
        if was_saved:
            study._storage.set_trial_system_attr(trial._trial_id, keys.WAS_SAVED, True)
        study._storage.set_trial_system_attr(trial._trial_id, WORKER, "a worker")
        study.tell(trial, state=TrialState.FAIL)
        retry_lost(study, study.trials)
    assert len(study.trials) == 1 + len(saves)
    assert [trial.number for trial in counted_trials(study.trials)] == [0, len(saves)]


def test_a_full_disk_in_training_is_named(project):
    message = project.refuse("task.module.accident=disk", "task.module.at=[1]", "n_trials=5")
    assert "some.ckpt: No space left on device" in message
    assert project.states() == ["COMPLETE", "FAIL", "WAITING"]

    project.tune("task.module.accident=disk", "task.module.at=[1]")
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.slow
def test_a_database_that_cannot_grow_is_named_and_loses_nothing(project):
    project.tune("heartbeat=1")
    before = project.study().trials
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        message = project.refuse("n_trials=50", "heartbeat=1")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "Cannot use the database" in message
    assert "disk" in message

    project.tune("n_trials=5", "heartbeat=1")
    assert project.study().trials[:2] == before
    assert "RUNNING" not in project.states()


def test_a_closed_database_is_one_plain_file(tmp_path):
    url = storage_url(None, tmp_path)
    with closing(Database(url, 10)), closing(Database(url, 10)):
        pass
    assert {"studies.db-wal", "studies.db-shm"}.isdisjoint(os.listdir(tmp_path))
    assert (tmp_path / "studies.db").read_bytes()[18:20] == b"\x01\x01"  # No write-ahead log.


def test_tables_of_an_older_optuna_are_refused_with_the_remedy(project):
    Database(storage_url(None, Path("results")), 10).close()
    with closing(sqlite3.connect("results/studies.db")) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = 'v2.4.0.a'")
    assert "optuna storage upgrade" in project.refuse()
