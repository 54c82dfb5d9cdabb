"""Objectives whose early scores, or whose ranges, would mislead a simple search."""

import math

import numpy as np
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget
from tests.core.problems import create, in_state, run, saturating, train


def test_a_long_warm_up_that_pays_in_the_end_is_found():
    def objective(trial):
        warm_up, rate = trial.suggest_float("warm_up", 1, 16), trial.suggest_float("rate", 0, 1)
        top = 0.6 + 0.025 * warm_up - (rate - 0.7) ** 2

        def curve(step):
            trained = min(step, warm_up) ** 2 / (2 * warm_up) + max(step - warm_up, 0)
            return top * (1 - math.exp(-trained / 4))

        return train(trial, curve, 40)

    study = create(pruner=CABOILPruner(max_steps=40))
    study.optimize(objective, n_trials=60, callbacks=[CostBudget(12 * 40)])
    assert study.best_params["warm_up"] > 8
    assert study.best_value > 0.83


def test_a_curve_that_turns_down_is_searched_by_its_last_value():
    def objective(trial):
        curve = saturating(trial)
        return train(trial, lambda s: curve(s) - 0.03 * max(s - 6, 0), 24, best=lambda y: y[-1])

    study = run(objective, 30, pruner=CABOILPruner(max_steps=24))
    assert math.dist(study.best_params.values(), (0.3, 0.7)) < 0.1
    assert len(in_state(study.trials, "PRUNED")) >= 15
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 30


@pytest.mark.parametrize("reported_folds", [1, 3])
def test_cross_validation_stops_poor_runs_and_finds_the_best(reported_folds):
    offsets = np.array([0.3, -0.1, 0.1])

    def objective(trial):
        curve = saturating(trial)
        luck = offsets + np.random.default_rng(trial.number).normal(0, 0.01, 3)
        steps = [curve(epoch) + offset for offset in luck for epoch in range(1, 11)]
        train(trial, lambda step: steps[step - 1], 10 * reported_folds)
        return curve(10) + luck.mean()

    study = run(objective, 25, pruner=CABOILPruner())
    assert math.dist(study.best_params.values(), (0.3, 0.7)) < 0.1
    assert len(in_state(study.trials, "PRUNED")) >= 10


@pytest.mark.parametrize("optimum", [(0.3, 0.6), (1, 0)])
def test_a_range_that_another_value_sets_brings_no_repeats(optimum):
    def objective(trial):
        head = trial.suggest_float("head", 0, 1)
        tail = trial.suggest_float("tail", 0, 1 - head)
        trial.set_user_attr("cost", 1)
        return -math.dist((head, tail), optimum)

    study = run(objective, 30, CABOILSampler(seed=1))
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 30
    assert study.best_value > -0.06


@pytest.mark.parametrize("seed", range(3))
def test_whole_numbers_whose_range_another_sets_are_each_tried_once(seed):
    def objective(trial):
        layers = trial.suggest_int("layers", 1, 5)
        return trial.suggest_int("frozen", 0, layers) - 0.5 * layers

    study = run(objective, 20, CABOILSampler(seed=seed))
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 20
