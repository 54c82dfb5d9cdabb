"""The runs that the pruner lets finish: they must happen, and must not take over the search."""

import math

import numpy as np
import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler
from tests.core.problems import (
    add_stopped,
    create,
    in_state,
    learning,
    params,
    role,
    run,
    saturating,
    train,
)


def roles(study):
    return [role(trial) for trial in study.trials]


def flat(trial, low=0):
    x = trial.suggest_float("x", low, 1)
    return train(trial, lambda step: (1 - x) * step, 20)


def four_paused_runs():
    study = create(pruner=CABOILPruner(max_steps=20))
    add_stopped(study, {x: {1: 1 - x, 2: 2 - 2 * x} for x in (0.5, 0.2, 0.7, 0.4)})
    return study, sorted(params(study, "x"))


def test_the_best_of_the_stopped_runs_is_run_again_in_full():
    study, ranked = four_paused_runs()
    study.optimize(flat, n_trials=1)
    assert (study.best_params["x"], study.best_trial.last_step) == (pytest.approx(ranked[0]), 20)


def test_a_run_that_the_new_range_excludes_is_run_again_only_once():
    study, ranked = four_paused_runs()
    study.optimize(lambda trial: flat(trial, ranked[0] + 0.01), n_trials=6)
    plans = [trial.system_attrs["caboil:plan"] for trial in study.trials[4:]]
    repeated = [plan["repeats"] for plan in plans if plan["role"] == "leader"]
    assert repeated.count(params(study, "x").index(ranked[0])) == 1


def test_when_the_repeat_fails_the_next_best_is_run():
    study, ranked = four_paused_runs()
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1) * math.nan, n_trials=1)
    study.optimize(flat, n_trials=1)
    assert params(study, "x")[4:] == pytest.approx(ranked[:2])
    assert study.best_trial.number == 5


def test_a_run_that_the_objective_itself_stops_is_repeated_only_once():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if x > 0.7:
            trial.set_user_attr("cost", 1)
            trial.report(x, 1)
            raise optuna.TrialPruned
        return train(trial, lambda step: x * step / 20, 20)

    tried = params(run(objective, 14, pruner=CABOILPruner(max_steps=20)), "x")
    assert max(tried) > 0.7
    assert max(sum(x == pytest.approx(other) for other in tried) for x in tried) <= 2


def test_of_five_workers_that_all_see_an_empty_study_the_best_is_not_stopped():
    study = create(pruner=CABOILPruner(max_steps=20))
    trials = [study.ask() for _ in range(5)]
    assert [trial.relative_params for trial in trials] == [{}] * 5
    for trial in trials:
        try:
            study.tell(trial, flat(trial))
        except optuna.TrialPruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    assert study.best_params["x"] == min(params(study, "x"))


def test_workers_that_see_the_same_stopped_run_repeat_it_once():
    study, ranked = four_paused_runs()
    asked = [study.ask().suggest_float("x", 0, 1) for _ in range(3)]
    assert [x == pytest.approx(ranked[0]) for x in asked] == [True, False, False]


def test_a_trial_finishes_though_the_repeat_lost_its_worker():
    study, _ = four_paused_runs()
    study.ask().suggest_float("x", 0, 1)
    study.optimize(flat, n_trials=10)
    assert study.best_trial.last_step == 20


def test_overfitting_is_not_mistaken_for_noise():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        noise = np.random.default_rng(trial.number).normal(0, 0.002, 31)

        def loss(step):
            return 0.3 * math.exp(-step / 2) + 0.1 * (x - 0.3) ** 2 + 0.002 * step**2 + noise[step]

        return train(trial, loss, 30, best=min)

    study = run(objective, 30, pruner=CABOILPruner(max_steps=30), direction="minimize")
    assert len(in_state(study.trials, "PRUNED")) >= 15


def test_while_nothing_learns_runs_fill_the_space_and_none_is_stopped():
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        noise = np.random.default_rng(trial.number).normal(0, 1, 21)
        return train(trial, lambda step: noise[step] - step, 20)

    study = run(objective, 20, pruner=CABOILPruner(max_steps=20))
    assert (set(roles(study)[5:]), in_state(study.trials[2:], "PRUNED")) == ({"start"}, [])


def test_curves_of_another_metric_bring_no_hedges():
    def objective(trial):
        score, noise = saturating(trial)(20), np.random.default_rng(trial.number).random(21)
        train(trial, lambda step: 50 + noise[step], 20)
        return score

    with pytest.warns(UserWarning, match="do not agree"):
        study = run(objective, 25, pruner=CABOILPruner(max_steps=20))
    assert "hedge" not in roles(study)
    assert set(roles(study)[10:]) == {"search"}


@pytest.mark.parametrize("earlier_trials", [0, 3])
def test_a_curve_that_begins_near_zero_has_not_diverged(earlier_trials):
    study = create(optuna.samplers.RandomSampler(0), CABOILPruner())
    study.optimize(learning, n_trials=earlier_trials)
    trial = study.ask()
    saturating(trial)
    for step, score in enumerate([1e-4, -0.2], 1):
        trial.report(score, step)
        trial.should_prune()
    assert "diverged" not in study.trials[-1].user_attrs.get("stop_reason", "")


def test_joining_a_long_study_of_equal_lengths_brings_no_hedges():
    study = create(optuna.samplers.RandomSampler(0))
    study.enqueue_trial({"x": 0.3, "y": 0.7})
    study.optimize(learning, n_trials=150)
    study.sampler, study.pruner = CABOILSampler(seed=0), CABOILPruner()
    study.optimize(learning, n_trials=12)
    assert [role(trial) for trial in study.trials[150:]].count("hedge") == 0
