"""Runs that are counted in steps, and the deadline."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from optuna_caboil.tune.storage.studies import full_steps
from optuna_caboil.tune.trial.run import TrialRun
from tests.marks import slow_after_the_first
from tests.tune.test_task_file import RANGE


@pytest.mark.parametrize(
    ("trainer", "steps"),
    slow_after_the_first(
        [
            ("{max_steps: 12}", [4, 8, 12]),
            ("{max_steps: 10, val_check_interval: 2}", [2, 4, 6, 8, 10]),
            ("{max_steps: 10, val_check_interval: 3, check_val_every_n_epoch: null}", [3, 6, 9]),
            ("{max_steps: 4, val_check_interval: 2, accumulate_grad_batches: 2}", [1, 2, 3, 4]),
        ]
    ),
)
def test_a_run_counted_in_steps_reports_optimiser_steps(project, recwarn, trainer, steps):
    project.edit("max_epochs: 3", f"trainer: {trainer}")
    project.tune("method=caboil_pruned", "task.datamodule.batch_size=2")

    study = project.study()
    assert list(project.best_curve()) == steps
    assert full_steps(study) == steps[-1]
    assert not [warning for warning in recwarn if "max_steps" in str(warning.message)]


def test_curves_share_one_scale_though_the_batch_size_is_searched(project):
    project.edit("search_space:", "search_space:\n  datamodule.batch_size: [1, 4]")
    project.edit(RANGE, "[0.1]")  # Under a fixed seed each point has one run.
    project.tune("task.trainer.val_check_interval=0.5", "task.seed=1")

    trials = project.study().trials
    assert {trial.params["datamodule.batch_size"] for trial in trials} == {1, 4}
    assert len({tuple(trial.intermediate_values) for trial in trials}) == 1


def test_a_run_that_ends_before_its_first_validation_fails_alone(project):
    project.edit("max_epochs: 3", "trainer: {max_steps: 4}")
    project.edit("search_space:", "search_space:\n  datamodule.batch_size: [1, 2, 4, 8]")
    project.edit(RANGE, "[0.1]")
    result = project.tune("n_trials=8", "task.seed=1")

    outcomes = {
        (t.params["datamodule.batch_size"] > 1, t.state.name) for t in project.study().trials
    }
    assert outcomes == {(False, "FAIL"), (True, "COMPLETE")}
    assert "after 4 steps, before its first validation" in result.err


@pytest.mark.parametrize("min_steps", [0, 3])
def test_no_run_is_stopped_before_min_steps(project, min_steps):
    project.stop(0)
    arguments = ("method=caboil_pruned", "n_trials=3", "task.max_epochs=4")
    project.tune(*arguments, f"task.min_steps={min_steps}")
    stops = [trial.last_step for trial in project.study().trials if trial.state.name == "PRUNED"]
    assert min(stops) == max(min_steps, 1)


def test_a_method_that_chooses_epochs_needs_them(project):
    project.edit("max_epochs: 3", "trainer: {max_steps: 5}")
    assert "the task has no max_epochs" in project.refuse("method=caboil")


@pytest.fixture
def hours(monkeypatch):
    """The clocks jump by an hour with each validation. Returns the hours that have passed so."""
    passed = [0]
    for name in ("time", "monotonic"):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda real=real: real() + 3600 * passed[0])
    verdict_on = TrialRun._verdict_on

    def an_hour_later(run, step):
        passed[0] += 1
        return verdict_on(run, replace(step, seconds=step.seconds + 3600 * step.done))

    monkeypatch.setattr(TrialRun, "_verdict_on", an_hour_later)
    return lambda: passed[0]


WITHOUT_N_TRIALS = {"defaults": ("task=line.yaml", "method=random")}


@pytest.mark.slow
def test_a_timeout_lifts_the_limit_on_trials_and_starts_no_run_that_would_not_end(project, hours):
    project.tune("timeout=83.5h", "task.max_epochs=2", **WITHOUT_N_TRIALS)
    assert project.states() == ["COMPLETE"] * 41
    assert hours() == 82


@pytest.mark.usefixtures("tpe_stops_every_run")
def test_a_timeout_keeps_time_for_a_full_run(project, hours):
    project.tune("method=tpe", "timeout=52h", "task.max_epochs=24", **WITHOUT_N_TRIALS)

    assert project.states().index("COMPLETE") >= 2
    assert hours() <= 52
    assert [path.name for path in Path("results").rglob("*.ckpt")] == [
        f"trial-{project.study().best_trial.number}.ckpt"
    ]


def test_a_run_is_cut_at_the_timeout_and_the_study_goes_on_with_a_longer_one(project, hours):
    message = project.refuse("timeout=2.5h", "task.max_epochs=10", **WITHOUT_N_TRIALS)
    assert "No trial finished within the timeout. A full run takes about 36,0" in message
    assert hours() == 3
    assert project.study().trials[0].user_attrs["stop_reason"].startswith("timeout")

    project.tune("timeout=11h", "task.max_epochs=10", **WITHOUT_N_TRIALS)
    assert project.states() == ["PRUNED", "COMPLETE"]


@pytest.mark.usefixtures("tpe_stops_every_run")
def test_a_stopped_run_that_would_outlast_the_timeout_does_not_end_the_search(project, hours):
    arguments = ("method=tpe", "timeout=13h", "task.max_epochs=24")
    assert "No trial finished within the timeout" in project.refuse(*arguments, **WITHOUT_N_TRIALS)
    assert project.states() == ["PRUNED"] * 3


def test_a_timeout_that_the_start_uses_up_is_named(project):
    assert "took all the timeout" in project.refuse("timeout=0.001")
