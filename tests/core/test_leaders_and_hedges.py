"""The runs that the pruner lets finish: they must happen, and must not take over the search."""

import math

import numpy as np
import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler
from tests.core.problems import create, in_state, learning, params, role, run, saturating, train


def roles(study):
    return [role(trial) for trial in study.trials]


def test_a_leader_that_the_new_range_excludes_is_run_again_only_once():
    def objective(trial, low):
        x = trial.suggest_float("x", low, 1)
        return train(trial, lambda step: (1 - x) * (1 - 0.1 / step), 20)

    study = create(pruner=CABOILPruner(max_steps=20))
    study.optimize(lambda trial: objective(trial, 0), n_trials=6)
    assert min(params(study, "x")) < 0.3
    study.optimize(lambda trial: objective(trial, 0.6), n_trials=10)
    assert roles(study).count("leader") == 1


def test_when_the_leader_fails_in_full_the_next_best_is_run():
    doomed = []

    def objective(trial):
        curve = saturating(trial)
        if role(trial.study.trials[-1]) == "leader" and not doomed:
            doomed.append(trial.params)
            raise MemoryError
        return train(trial, curve, 20)

    study = run(objective, 10, pruner=CABOILPruner(max_steps=20), catch=MemoryError)
    screened = sorted(study.trials[:6], key=lambda trial: -trial.intermediate_values[1])
    assert doomed == [pytest.approx(screened[0].params)]
    assert in_state(study.trials, "COMPLETE")[0].params == pytest.approx(screened[1].params)


def test_one_of_ten_trials_finishes_though_the_leader_lost_its_worker():
    study = run(lambda trial: learning(trial, 50), 8, pruner=CABOILPruner(max_steps=50))
    saturating(study.ask())
    study.optimize(lambda trial: learning(trial, 50), n_trials=1)
    assert roles(study)[8] == "leader"
    assert study.best_trial.number == 9


def test_overfitting_is_not_mistaken_for_noise():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        noise = np.random.default_rng(trial.number).normal(0, 0.002, 31)

        def loss(step):
            return 0.3 * math.exp(-step / 2) + 0.1 * (x - 0.3) ** 2 + 0.002 * step**2 + noise[step]

        return train(trial, loss, 30, best=min)

    study = run(objective, 30, pruner=CABOILPruner(max_steps=30), direction="minimize")
    assert roles(study).count("hedge") <= 4


def test_while_nothing_learns_the_model_still_gets_trials():
    def objective(trial):
        trial.suggest_float("x", 0, 1)
        noise = np.random.default_rng(trial.number).normal(0, 1, 21)
        return train(trial, lambda step: noise[step] - step, 20)

    later = roles(run(objective, 50, pruner=CABOILPruner(max_steps=20)))[10:]
    assert later.count("hedge") >= 15
    assert later.count("search") >= 3


def test_curves_of_another_metric_bring_no_hedges():
    def objective(trial):
        score, noise = saturating(trial)(20), np.random.default_rng(trial.number).random(21)
        train(trial, lambda step: 50 + noise[step], 20)
        return score

    with pytest.warns(UserWarning, match="do not agree"):
        study = run(objective, 25, pruner=CABOILPruner(max_steps=20))
    assert "hedge" not in roles(study)


def test_global_steps_from_zero_are_screened_like_epochs():
    def objective(trial):
        return train(trial, saturating(trial), 11, label=lambda step: 100 * (step - 1))

    assert roles(run(objective, 18, pruner=CABOILPruner(max_steps=1000))).count("screen") == 3


@pytest.mark.parametrize("earlier_trials", [0, 3])
def test_a_curve_that_begins_near_zero_has_not_diverged(earlier_trials):
    study = create(optuna.samplers.RandomSampler(0), CABOILPruner(max_steps=1000))
    study.optimize(learning, n_trials=earlier_trials)
    trial = study.ask()
    saturating(trial)
    for step, score in enumerate([1e-4, -0.2], 1):
        trial.report(score, step)
        trial.should_prune()
    assert "diverged" not in study.trials[-1].user_attrs.get("stop_reason", "")


def test_joining_a_long_study_brings_no_backlog_of_hedges():
    study = create(optuna.samplers.RandomSampler(0))
    study.enqueue_trial({"x": 0.3, "y": 0.7})
    study.optimize(learning, n_trials=150)
    study.sampler, study.pruner = CABOILSampler(seed=0), CABOILPruner()
    study.optimize(learning, n_trials=12)
    assert [role(trial) for trial in study.trials[150:]].count("hedge") <= 2
