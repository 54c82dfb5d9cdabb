"""A fault costs at most the trial that met it."""

import time
import warnings
from collections import Counter
from pathlib import Path

import pytest

from optuna_caboil.study import keys
from optuna_caboil.tune.trial.judge import Judge
from tests.marks import slow_after_the_first


@pytest.mark.parametrize("accident", ["memory", "bug"])
def test_models_and_activations_are_freed_before_the_next_is_built(project, accident):
    project.stop(2)
    arguments = (f"task.module.accident={accident}", "task.module.at=[1]", "task.min_steps=2")
    project.tune("method=caboil_pruned", "n_trials=4", *arguments)

    assert set(project.states()) == {"COMPLETE", "PRUNED", "FAIL"}
    rows = [trial.system_attrs[keys.EPOCHS][0] for trial in project.study().trials]
    assert [row["val_alive"] for row in rows] == [0] * 4


@pytest.mark.parametrize("processes", slow_after_the_first(["workers=1", "workers=2", "devices=2"]))
def test_a_broken_device_costs_its_process_and_one_trial(project, processes):
    result = project.tune(
        processes, "n_trials=4", "task.module.accident=device", "task.module.at=[1]"
    )

    assert Counter(project.states()) == {"COMPLETE": 3, "FAIL": 1}
    assert result.err.count("failed: AcceleratorError") == 1
    assert "test_loss" in result.out
    assert project.survivors() == []


def test_an_sqlite_error_of_the_users_own_fails_one_trial(project):
    result = project.tune("n_trials=3", "task.module.accident=sqlite", "task.module.at=[1]")
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE"]
    assert "Trial 1 failed: OperationalError: no such table: samples" in result.err


def test_a_warning_is_shown_once_over_all_trials_and_workers(project):
    arguments = ("task.module.accident=warning", "task.module.at=[0,1,2,3]", "task.module.crowd=2")
    with warnings.catch_warnings():
        warnings.simplefilter("always")
        result = project.tune("workers=2", "n_trials=4", *arguments)
    assert result.err.count("UserWarning: the data is unsorted") == 1


@pytest.mark.parametrize("method", ["caboil_pruned", "random"])
def test_building_the_model_is_in_the_cost(project, method):
    project.tune(f"method={method}", "task.module.build_seconds=1")
    assert all(trial.user_attrs["cost"] > 1 for trial in project.study().trials)


@pytest.mark.slow
def test_several_workers_train_a_stopped_leader_in_full_once(project):
    project.stop(0, 1, 2)
    arguments = ("method=caboil_pruned", "task.max_epochs=30", "task.module.crowd=3")
    project.tune(*arguments, "workers=3", "budget=0.001", "n_trials=null")

    trials = project.study().trials
    assert Counter(project.states()) == {"PRUNED": 3, "COMPLETE": 1}
    assert [keys.FINISHING_RUN in trial.system_attrs for trial in trials] == [False] * 3 + [True]


@pytest.mark.slow
def test_waiting_for_a_verdict_is_not_in_the_cost(project, monkeypatch):
    monkeypatch.setattr(Judge, "should_stop", lambda *_: bool(time.sleep(1)))
    project.tune("n_trials=1")
    (trial,) = project.study().trials
    assert trial.user_attrs["cost"] < trial.duration.total_seconds() - 2


@pytest.mark.parametrize("last", ["nan", "inf"])
def test_a_fit_that_diverges_at_its_end_cannot_win_with_an_earlier_step(project, last):
    Path("diverging.py").write_text(f"""
import toy_model
class Line(toy_model.Line):
    def validation_step(self, batch):
        has_diverged = self.lr > 0.1 and self.current_epoch == 2
        self.log("val_loss", float("{last}") if has_diverged else 1 - self.lr)
""")
    project.edit("toy_model.Line", "diverging.Line")
    result = project.tune("enqueue=[{module.lr: 0.4}, {module.lr: 0.01}]")
    assert project.states() == ["FAIL", "COMPLETE"]
    assert f"Trial 0 failed: it diverged: val_loss was {last} at its last step, 3" in result.err
