"""Runs of different lengths are compared at equal progress."""

import math

import pytest

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget
from tests.core.problems import create, in_state, run, train


def by_batch_size(trial, reports):
    """Small batches are best, and take the most updates for their five epochs."""
    batch, x = trial.suggest_categorical("batch", [8, 32, 64]), trial.suggest_float("x", 0, 1)
    updates, count = 5 * 640 // batch, reports(batch)

    def score(report):
        return -((x - 0.4) ** 2) - batch / 200 - 0.5 * count / report

    return train(trial, score, count, 1 / count, label=lambda report: report * updates // count)


@pytest.mark.parametrize(
    "reports", [lambda batch: 5, lambda batch: 320 // batch], ids=["each epoch", "each ten updates"]
)
@pytest.mark.parametrize("seed", range(2))
def test_the_batch_size_with_the_most_updates_can_win(seed, reports):
    study = run(lambda t: by_batch_size(t, reports), 25, CABOILSampler(seed=seed), CABOILPruner())
    assert study.best_params["batch"] == 8
    assert len(in_state(study.trials, "PRUNED")) >= 3


@pytest.mark.parametrize("max_steps", [None, 100])
@pytest.mark.parametrize("seed", range(3))
def test_a_long_run_wins_where_early_stopping_ends_most(seed, max_steps):
    def objective(trial):
        rate, x = trial.suggest_float("rate", 0, 1), trial.suggest_float("x", 0, 1)
        steps, floor = (100, 0.1) if rate < 0.2 else (10, 0.3)
        floor += 0.1 * (x - 0.5) ** 2
        return train(trial, lambda step: -floor - math.exp(-5 * step / steps), steps)

    study = create(CABOILSampler(seed=seed), CABOILPruner(max_steps=max_steps))
    study.optimize(objective, n_trials=45, callbacks=[CostBudget(400)])
    assert study.best_trial.last_step == 100
