"""A quick seeded race that is lost if the search ignores cost or curves."""

import math

import numpy as np
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.study.table import read_table
from tests.core.problems import create, train

STEPS = 30


def steps_to_reach_target(seed, *, sees_cost=True, sees_curves=True, spread=4, target=0.97):
    """Size costs up to 50-fold and buys next to nothing; the first steps show the rest.

    Returns what each step of the search cost.
    """
    centre, spent = np.random.default_rng(seed).uniform(0.05, 0.3, 3), []

    def objective(trial):
        point = [trial.suggest_float(name, 0, 1) for name in "xyz"]
        size = trial.suggest_float("size", 0, 1)
        plateau = math.exp(-2 * math.dist(point, centre) ** 2) + 0.01 * size
        step_cost = math.exp(spread * size)

        def curve(step):
            spent.append(step_cost)
            return plateau * (1 - 0.3 * math.exp(-step / 4))

        if not sees_curves:
            trial.report = lambda value, step: None
        score = train(trial, curve, STEPS, step_cost if sees_cost else 1)
        if score > target:
            trial.study.stop()
        return score

    study = create(CABOILSampler(seed=seed), CABOILPruner(max_steps=STEPS))
    study.optimize(objective, n_trials=80)
    assert study.best_value > target
    assert not sees_cost or math.isclose(read_table(study).tally.total, sum(spent))
    return spent


def typical(measure=sum, seeds=5, **options):
    searches = (steps_to_reach_target(seed, **options) for seed in range(seeds))
    return np.exp(np.mean([np.log(measure(spent)) for spent in searches]))


@pytest.mark.slow
def test_cost_steers_the_search_to_cheap_steps():
    # The total depends too much on when the target happens to be hit.
    assert typical(np.mean, 10) < 0.85 * typical(np.mean, 10, sees_cost=False)


def test_curves_save_compute_where_no_configuration_is_cheap():
    equal_costs = {"spread": 0, "target": 0.9}
    assert typical(**equal_costs) < 0.7 * typical(sees_curves=False, **equal_costs)
