"""Optuna's cache goes round some public methods of its storage, which ones by its version."""

import sqlite3

import optuna
import pytest
import sqlalchemy

from optuna_caboil.study import storage
from optuna_caboil.tune.storage import outages
from optuna_caboil.tune.storage.own_trials import OwnTrialsCache


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning", "ignore:Heartbeat")
def test_every_statement_of_a_search_may_meet_an_outage(tmp_path, monkeypatch):
    monkeypatch.setattr(outages, "_RETRY_SECONDS", 0)
    optuna.storages.RDBStorage(url := f"sqlite:///{tmp_path}/studies.db").engine.dispose()
    connection = outages.RetryingConnection(slow_seconds=600)
    connection.wait_from_now_on()
    database, failed = outages.PatientStorage(url, connection, 600, {}), set()

    @sqlalchemy.event.listens_for(database.engine, "do_execute")
    def fail_the_first_time(_cursor, statement, *_):
        if statement not in failed:
            failed.add(statement)
            raise sqlite3.InterfaceError("the connection is lost")

    study = optuna.create_study(storage=OwnTrialsCache(database))
    running = study.ask()
    storage.record_heartbeat(database, running)
    running.set_user_attr("note", "replaced")
    running.set_user_attr("note", "kept")
    running.report(x := running.suggest_float("x", 0, 1), 0)
    assert database.lost(study, study.trials) == []
    study.tell(running, x)
    (trial,) = study.trials
    assert study.best_trial == trial
    assert trial.value == trial.params["x"] == trial.intermediate_values[0]
    assert trial.user_attrs == {"note": "kept"}
    assert any("trial_heartbeats" in statement for statement in failed)
    database.engine.dispose()
