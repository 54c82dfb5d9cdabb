import math
import time
from datetime import datetime, timedelta

import numpy as np
import optuna
import pytest
import torch
from optuna.distributions import FloatDistribution

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler, CostBudget
from optuna_caboil.study.table import read_table
from tests.core.problems import create, hill, learning, params, run, saturating, train


def untimed(trial):
    return trial.suggest_float("x", 0, 1)


@pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])
def test_stored_numbers_are_floats_and_the_study_has_a_format(sampler, sqlite):
    name = run(hill, 5, sampler(seed=0), storage=sqlite).study_name
    study = optuna.load_study(study_name=name, storage=sqlite)
    attrs = study.trials[-1].user_attrs
    assert attrs.pop("cost_source") == "objective"
    assert set(attrs) == {
        "cost",
        "predicted_cost",
        "predicted_cost_std",
        "acquisition_value",
        "think_seconds",
    }
    assert all(type(value) is float and math.isfinite(value) for value in attrs.values())
    assert attrs["predicted_cost"] == pytest.approx(1.0)
    assert study._storage.get_study_system_attrs(study._study_id)["caboil:format_version"] == 1


def test_the_clock_leaves_out_think_time():
    def objective(trial):
        time.sleep(0.01)
        return untimed(trial)

    for trial in run(objective, 6).trials:
        attrs = trial.user_attrs
        assert attrs["cost_source"] == "clock"
        assert attrs["think_seconds"] > 0
        assert 0.009 <= attrs["cost"] <= trial.duration.total_seconds() - attrs["think_seconds"]


def test_once_costs_are_supplied_a_missing_one_is_unknown():
    def objective(trial):
        if trial.number in (1, 3):
            trial.set_user_attr("cost", 500)
        return untimed(trial)

    study = run(objective, 5)
    sources = [trial.user_attrs["cost_source"] for trial in study.trials]
    assert sources == ["clock", "objective", "unknown", "objective", "unknown"]
    assert read_table(study).tally.costs == [None, 500, None, 500, None]
    assert study.trials[4].user_attrs["predicted_cost"] == pytest.approx(500)


@pytest.mark.parametrize("bad", [-1.0, math.nan, math.inf, "fast", None, [1, 2]])
def test_a_bad_cost_gets_one_warning_and_is_left_out(bad):
    def objective(trial):
        trial.set_user_attr("cost", bad if trial.number == 2 else 4.0)
        return untimed(trial)

    with pytest.warns(UserWarning, match="Trial 2 has cost=") as caught:
        study = run(objective, 6)
    assert len(caught) == 1
    assert study.trials[-1].user_attrs["predicted_cost"] == pytest.approx(4.0)


@pytest.mark.parametrize("kind", [np.float32, np.int64, torch.tensor])
def test_array_scalars_are_stored_as_floats(kind):
    def objective(trial):
        trial.set_user_attr("cost", kind(3))
        return untimed(trial)

    attrs = run(objective, 5).trials[-1].user_attrs
    assert (type(attrs["cost"]), attrs["cost"]) == (float, 3)
    assert attrs["predicted_cost"] == pytest.approx(3)


@pytest.mark.parametrize("free_below", [0.5, 2])
def test_zero_is_a_cost(free_below):
    def objective(trial):
        score = hill(trial)
        trial.set_user_attr("cost", 0 if trial.params["x"] < free_below else 1)
        return score

    assert run(objective, 18).best_value > -0.005


def test_another_samplers_durations_are_its_costs():
    study = create()
    for x in np.linspace(0, 1, 8):
        trial = optuna.create_trial(
            params={"x": x}, distributions={"x": FloatDistribution(0, 1)}, value=-((x - 0.5) ** 2)
        )
        trial.datetime_start = datetime(2026, 1, 1)
        trial.datetime_complete = trial.datetime_start + timedelta(seconds=100 * math.exp(x))
        study.add_trial(trial)
    study.optimize(untimed, n_trials=1)
    last = study.trials[-1]
    assert last.user_attrs["predicted_cost"] == pytest.approx(
        100 * math.exp(last.params["x"]), 0.05
    )


def test_a_retry_starts_with_a_fresh_cost():
    study = run(hill, 2)
    dead = study.ask()
    dead.set_user_attr("cost", 40.0)
    dead.suggest_float("x", 0, 1)
    study._storage.set_trial_state_values(dead._trial_id, optuna.trial.TrialState.FAIL)
    newer = getattr(optuna.storages, "RetryHeartbeatStaleTrialCallback", None)
    (newer or optuna.storages.RetryFailedTrialCallback)()(study, study.trials[-1])
    assert read_table(study).tally.total == 42
    retry = study.ask()
    assert retry.user_attrs["cost"] == 0
    assert read_table(study).tally.total == 42
    study.tell(retry, hill(retry))
    assert read_table(study).tally.total == 43


def test_the_budget_counts_every_state_and_earlier_runs(sqlite):
    def objective(trial):
        score = hill(trial)
        if trial.number % 3 == 1:
            raise optuna.TrialPruned
        return math.nan if trial.number % 3 == 2 else score

    for total in (4.5, 8):
        study = create(storage=sqlite, study_name="resumed", load_if_exists=True)
        assert not CostBudget(total).is_spent(study)
        study.optimize(objective, n_trials=50, callbacks=[CostBudget(total)])
        assert len(study.trials) == math.ceil(total)
        assert CostBudget(total).is_spent(study)


def test_the_budget_is_overshot_by_at_most_one_trial_a_worker():
    study = create()
    study.optimize(learning, n_trials=50, n_jobs=3, callbacks=[CostBudget(150)])
    assert 150 <= read_table(study).tally.total <= 150 + 3 * 20


def test_the_budget_works_beside_another_sampler_on_durations():
    study = create(optuna.samplers.RandomSampler(0))
    study.optimize(lambda t: time.sleep(0.02) or untimed(t), 50, callbacks=[CostBudget(0.1)])
    seconds = [trial.duration.total_seconds() for trial in study.trials]
    assert sum(seconds[:-1]) < 0.1 <= sum(seconds)


def test_the_sampler_avoids_a_run_that_would_overshoot_by_far():
    def next_x(budget_left):
        def objective(trial):
            x = trial.suggest_float("x", 0, 1)
            trial.set_user_attr("cost", math.exp(6 * x))
            return x

        study = create()
        for x in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6):
            study.enqueue_trial({"x": x})
        study.optimize(objective, n_trials=7)
        CostBudget(read_table(study).tally.total + budget_left).is_spent(study)
        study.optimize(objective, n_trials=1)
        return params(study, "x")[-1]

    assert math.exp(6 * next_x(budget_left=15)) < 35 < 45 < math.exp(6 * next_x(budget_left=1e6))


@pytest.mark.parametrize("total", [0, -1, math.nan, "2h", None])
def test_a_bad_budget_is_refused(total):
    with pytest.raises(ValueError, match="total must be a positive"):
        CostBudget(total)


def test_a_newer_format_is_refused_and_its_data_left_alone(sqlite):
    study = run(hill, 2, storage=sqlite)
    study._storage.set_study_system_attr(study._study_id, "caboil:format_version", 99)
    study.enqueue_trial({"x": 0.5})
    before = [(t.state, t.params, t.user_attrs, t.system_attrs) for t in study.trials]
    with pytest.raises(ValueError, match=r"format 99.*Upgrade"):
        study.optimize(hill, n_trials=1)
    with pytest.raises(ValueError, match="format 99"):
        CostBudget(5).is_spent(study)
    assert [(t.state, t.params, t.user_attrs, t.system_attrs) for t in study.trials] == before
    assert study._storage.get_study_system_attrs(study._study_id) == {"caboil:format_version": 99}


def test_a_budget_that_ends_before_any_run_finished_says_why_there_is_no_best_trial():
    def gives_up(trial):
        train(trial, saturating(trial), 2)
        raise optuna.TrialPruned

    study = create(pruner=CABOILPruner(max_steps=20))
    with pytest.warns(UserWarning, match="before any trial finished"):
        study.optimize(gives_up, callbacks=[CostBudget(2)])
    study.optimize(learning, callbacks=[CostBudget(20)])
    assert study.best_trial.last_step == 20


@pytest.mark.parametrize("sampler", [CABOILSampler, optuna.samplers.RandomSampler])
def test_runs_that_end_before_their_cost_is_set_are_charged_by_their_steps(sampler):
    def objective(trial):
        curve = saturating(trial)
        for step in range(20):
            trial.report(curve(step + 1), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        trial.set_user_attr("cost", 10)
        return curve(20)

    study = create(sampler(seed=0), CABOILPruner(max_steps=20))
    with pytest.warns(UserWarning, match="estimated from their steps") as caught:
        study.optimize(objective, callbacks=[CostBudget(60)])
    assert len(caught) == 1
    really_paid = [0.5 * (trial.last_step + 1) for trial in study.trials]
    assert read_table(study).tally.costs == pytest.approx(really_paid)
    assert sum(really_paid[:-1]) < 60 + 1e-9
