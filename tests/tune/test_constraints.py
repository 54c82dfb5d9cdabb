"""Limits on other metrics. In the toy model a higher rate is better, and ``val_rate`` logs it."""

import json
import statistics
from pathlib import Path

import optuna
import pytest
from optuna.trial import TrialState

from optuna_caboil.analysis.records import record_study
from optuna_caboil.study import keys, storage
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.trial.constraints import lost_limit
from tests.tune.test_task_file import RANGE


def limit(project, constraints):
    project.edit("metric:", f"seed: 1\nconstraints: {constraints}\nmetric:")


@pytest.mark.slow
def test_the_search_closes_in_on_a_limit_and_seldom_goes_far_past_it(project):
    limit(project, "{val_rate: {max: 0.05}}")
    result = project.tune("-m", "seed=range(3)", "method=caboil_pruned", "n_trials=20")

    studies = project.studies()
    late = [trial.params["module.lr"] for study in studies for trial in study.trials[10:]]
    assert statistics.fmean(best_trial(study).params["module.lr"] for study in studies) > 0.03
    assert statistics.fmean(rate > 0.1 for rate in late) <= 0.2
    assert "The limit val_rate <= 0.05 binds" in result.out


def test_the_answer_and_the_report_respect_a_limit(project):
    limit(project, "{val_rate: {max: 0.05}}")
    project.edit(RANGE, "[0.01, 0.04, 0.2]")
    result = project.tune("n_trials=3", "task.max_epochs=1")

    study = project.study()
    best, breaking = sorted(study.trials, key=lambda trial: trial.params["module.lr"])[1:]
    assert breaking.value < best.value
    (checkpoint,) = Path("results").rglob("*.ckpt")
    record = json.loads(checkpoint.with_name("best.json").read_text())
    assert (record["trial"], checkpoint.name) == (best.number, f"trial-{best.number}.ckpt")
    assert record["constrained"] == {"val_rate": pytest.approx(best.params["module.lr"])}
    assert "val_rate" in result.out
    assert record_study(study).best_so_far[-1] == best.value


def test_a_run_that_cannot_meet_a_limit_is_not_trained_on(project):
    limit(project, "{val_rate: {max: 0.05}}")
    project.tune("n_trials=1", "task.max_epochs=4")
    study = project.study()
    for rate in (0.01, 0.02, 0.03, 0.3):
        study.enqueue_trial({"module.lr": rate})
    project.tune("n_trials=5", "task.max_epochs=4")

    assert project.states()[1:] == ["COMPLETE"] * 3 + ["PRUNED"]
    reason = study.trials[4].user_attrs["stop_reason"]
    assert reason == "limit: it cannot meet val_rate <= 0.05 (step 1)"
    assert list(study.trials[4].intermediate_values) == [1]


@pytest.mark.parametrize(
    ("whole_runs", "own", "is_lost"),
    [
        ([(-5, -5)], (9, 9), True),  # A size.
        ([(-5.1, -5)], (9, 9.2), True),  # A latency, with its jitter.
        ([(-5.1, -5)], (0.3, 0.5), False),
        ([(-0.02, 0.4)], (0.9, 0.9), False),  # A recall that is stuck at 0, as it may be early on.
        ([(0.9, 0.9)], (0.9, 0.9), False),
        ([(0.79, 0.8), (0.8, 0.81), (0.78, 0.8)], (0.8, 0.8), False),
        ([], (9, 9), False),
    ],
)
def test_only_a_metric_that_training_hardly_moves_gives_a_run_up(whole_runs, own, is_lost):
    def run(excesses, **outcome):
        return optuna.create_trial(
            system_attrs={"caboil:tune:excesses": {"m": excesses}}, **outcome
        )

    study = optuna.create_study()
    study.add_trials([run(excesses, value=1) for excesses in whole_runs])
    study.add_trial(run(own, state=TrialState.RUNNING))
    assert bool(lost_limit({"m": own[0]}, len(whole_runs), study.trials)) == is_lost


def test_a_limit_is_read_at_the_best_validation(project):
    # The slope overshoots further with each epoch, so the first is the best, and lands above 2.
    project.edit("low: 1e-3, high: 0.5", "low: 2.5, high: 3")
    limit(project, "{val_slope: {min: 2, max: 15}}")
    project.tune("task.max_epochs=2")
    for trial in project.study().trials:
        first, second = (row["val_slope"] for row in trial.system_attrs["caboil:epochs"])
        assert second < 2
        assert trial.user_attrs["constrained"] == {"val_slope": first}


def test_the_nearest_trial_is_shown_if_none_meets_the_limit(project):
    limit(project, "{val_rate: {min: 7}}")
    message = project.refuse("n_trials=4")
    nearest = max(project.study().trials, key=lambda trial: trial.params["module.lr"])
    assert (
        f"No finished trial meets val_rate >= 7. The nearest is trial {nearest.number}" in message
    )
    assert not list(Path("results").rglob("*.ckpt"))


def test_a_limit_on_a_metric_that_is_never_logged_ends_the_first_trial(project):
    limit(project, "{val/latency: {max: 20}}")
    project.stop(0)
    message = project.refuse("method=caboil_pruned", "task.max_epochs=24")
    assert "line.yaml: constraints.val/latency: the module does not log" in message
    assert project.states() == ["FAIL"]


@pytest.mark.parametrize("bounds", ["20", "{below: 20}", "{min: 2, max: 1}", "{max: fast}"])
def test_a_bad_limit_is_named(project, bounds):
    limit(project, f"{{val_rate: {bounds}}}")
    assert "line.yaml: constraints.val_rate" in project.refuse()


def test_a_stopped_run_is_finished_if_no_finished_one_meets_the_limit(project):
    limit(project, "{val_rate: {max: 0.01}}")
    arguments = ("method=caboil_pruned", "task.max_epochs=16")
    project.refuse(*arguments, "n_trials=1")
    study = project.study()
    study.enqueue_trial({"module.lr": 0.002})
    trial = study.ask(study.trials[0].distributions)
    trial.report(5.0, 1)
    storage.set_system_attr(study, trial, f"{keys.CONSTRAINT}val_rate <= 0.01", -0.008)
    study.tell(trial, state=TrialState.PRUNED)

    assert project.tune(*arguments, "n_trials=3").line("Best trial:") == "2"
    assert project.study().trials[2].params == {"module.lr": 0.002}
