"""Runs that start behind and end ahead, and searches that must not stall."""

import math

import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget
from tests.core.problems import create, follow, in_state, run, train


def rate_penalty(trial):
    return abs(math.log10(trial.suggest_float("lr", 1e-5, 0.1, log=True) / 0.003))


def search(objective, seed, max_steps=None, **own):
    sampler = CABOILSampler(seed=seed, default_params={"lr": 0.001, **own})
    return run(objective, 30, sampler, CABOILPruner(max_steps=max_steps), "minimize")


@pytest.mark.parametrize(("seed", "max_steps"), [(0, None), (1, 21)])
def test_a_long_warm_up_that_pays_is_found(seed, max_steps):
    def objective(trial):
        penalty, warm_up = rate_penalty(trial), trial.suggest_int("warmup_iters", 0, 1000)
        floor = 2 + 0.05 * penalty - warm_up / 2500

        def loss(report):
            update = 100 * (report - 1)
            at_full_rate = max(
                update - warm_up / 2, update**2 / max(2 * warm_up, 1) * (update < warm_up)
            )
            return floor + (4 - floor) * math.exp(-at_full_rate / 250)

        return train(trial, loss, 21, best=min)

    assert search(objective, seed, max_steps, warmup_iters=0).best_params["warmup_iters"] > 650


@pytest.mark.parametrize("seed", range(3))
def test_a_warm_up_that_learns_nothing_for_half_the_run_is_found(seed):
    def objective(trial):
        penalty, share = rate_penalty(trial), trial.suggest_float("warmup_ratio", 0, 0.6)
        floor = 2 + 0.05 * penalty - share / 2

        def loss(report):
            return floor + (4 - floor) * math.exp(-max(report - 10 * share, report**2 / 50) / 1.2)

        return train(trial, loss, 12, best=min)

    assert search(objective, seed, 12, warmup_ratio=0).best_params["warmup_ratio"] > 0.4


@pytest.mark.parametrize("max_steps", [None, 128])
@pytest.mark.parametrize(
    ("name", "choices", "reports"),
    [
        ("batch_size", [256, 128, 64, 32, 16], lambda batch: 2048 // batch),
        ("epochs", [2, 4, 8, 16, 32], lambda epochs: 4 * epochs),
    ],
)
def test_runs_that_report_more_often_and_end_better_are_found(name, choices, reports, max_steps):
    def objective(trial):
        penalty, count = rate_penalty(trial), reports(trial.suggest_categorical(name, choices))
        floor = 1 + 0.05 * penalty**2 - 0.05 * math.log2(count)
        return train(trial, lambda r: floor + math.exp(-5 * r / count), count, 1 / count, best=min)

    assert search(objective, 0, max_steps, **{name: choices[0]}).best_params[name] in choices[-2:]


@pytest.mark.parametrize("states_length", [True, False])
def test_a_study_goes_on_with_longer_runs(states_length):
    storage = optuna.storages.InMemoryStorage()
    for steps, height in (16, 0.7), (80, 1):

        def objective(trial, steps=steps, height=height):
            top = height * math.exp(-4 * (trial.suggest_float("x", 0, 1) - 0.2) ** 2)
            top *= math.exp(-4 * (trial.suggest_float("y", 0, 1) - 0.6) ** 2)
            return train(trial, lambda step: top * (1 - math.exp(-5 * step / steps)), steps)

        pruner = CABOILPruner(max_steps=steps if states_length else None)
        options = {"storage": storage, "study_name": "same", "load_if_exists": True}
        study = run(objective, 22, pruner=pruner, **options)
    assert study.best_value > 0.9


@pytest.mark.slow
def test_runs_go_on_finishing_in_a_long_search():
    def objective(trial):
        top = math.exp(-sum((trial.suggest_float(name, 0, 1) - 0.25) ** 2 for name in "abcd"))
        return train(trial, lambda step: top * (1 - 0.9 * math.exp(-step)), 16)

    study = create(pruner=CABOILPruner(max_steps=16))
    study.optimize(objective, callbacks=[CostBudget(80 * 16)])
    assert len(in_state(study.trials[-50:], "COMPLETE")) >= 5
    assert study.best_value > 0.999


@pytest.mark.parametrize("undefined", [math.nan, -math.inf])
@pytest.mark.parametrize("steps", [1, 6])
def test_a_metric_that_is_undefined_at_first_recovers(undefined, steps):
    def objective(trial):
        top = 1 - (trial.suggest_float("x", 0, 1) - 0.8) ** 2
        curve = lambda step: top - 1 / step if step > steps else undefined  # noqa: E731
        return train(trial, curve, 16, best=lambda scores: scores[-1])

    study = run(objective, 12, pruner=CABOILPruner(max_steps=16))
    assert study.best_params["x"] == pytest.approx(0.8, abs=0.1)
    assert not any("diverged" in trial.user_attrs.get("stop_reason", "") for trial in study.trials)


@pytest.mark.parametrize(("min_steps", "stopped_at"), [(None, 4), (9, 9)])
def test_a_run_that_never_gets_a_score_as_others_did_is_stopped(min_steps, stopped_at):
    study = create(pruner=CABOILPruner(min_steps=min_steps))
    follow(study, range(16))
    trial = follow(study, [math.nan] * 16)
    assert (
        trial.user_attrs["stop_reason"] == f"diverged: the score is not finite (step {stopped_at})"
    )
