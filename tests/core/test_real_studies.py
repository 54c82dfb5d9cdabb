"""What real studies contain: conditions, failures, constraints, degenerate data, odd curves."""

import itertools
import math

import numpy as np
import optuna
import pytest
import torch

from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.models import gp
from optuna_caboil.study.storage import constraints_of
from optuna_caboil.study.winner import best_trial
from tests.core.problems import (
    create,
    hill,
    in_state,
    learning,
    params,
    run,
    saturating,
    set_constraint,
    train,
)


def test_conditional_parameters_are_modelled():
    def objective(trial):
        trial.set_user_attr("cost", 1)
        if trial.suggest_categorical("kind", ["tree", "line"]) == "line":
            return -0.5 - trial.suggest_float("slope", 0, 1)
        depth, rate = trial.suggest_float("depth", 0, 1), trial.suggest_float("rate", 0, 1)
        return -((depth - 0.2) ** 2) - (rate - 0.9) ** 2

    study = run(objective, 25)
    assert study.best_value > -0.001
    assert params(study, "kind")[10:].count("tree") >= 11


def test_a_range_may_depend_on_a_choice():
    def objective(trial):
        trial.set_user_attr("cost", 1)
        low, high = {"adam": (1e-5, 1e-3), "sgd": (1e-2, 1)}[
            trial.suggest_categorical("optimiser", ["adam", "sgd"])
        ]
        rate = trial.suggest_float("rate", low, high, log=True)
        assert low <= rate <= high
        return -((math.log10(rate) + 1.5) ** 2)

    assert run(objective, 20).best_value > -0.01


def test_ranges_may_widen_narrow_and_gain_a_parameter():
    def objective(trial, low, high, extra=False):
        trial.set_user_attr("cost", 1)
        score = -((trial.suggest_float("x", low, high) - 3) ** 2)
        return score + 1 - (trial.suggest_float("y", 0, 4) - 1) ** 2 if extra else score

    study = run(lambda t: objective(t, 0, 1), 6)
    study.optimize(lambda t: objective(t, 0, 5), n_trials=8)
    assert study.best_params["x"] == pytest.approx(3, abs=0.25)
    study.optimize(lambda t: objective(t, 3.5, 5), n_trials=3)
    assert all(3.5 <= x <= 5 for x in params(study, "x")[-3:])
    assert all("acquisition_value" in trial.user_attrs for trial in study.trials[-3:])
    study.optimize(lambda t: objective(t, 0, 5, extra=True), n_trials=14)
    assert study.best_value > 0.95


def out_of_memory():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize(
    "fail", [out_of_memory, lambda: math.nan, lambda: -math.inf, lambda: math.inf, lambda: -1e300]
)
@pytest.mark.slow
def test_leaves_a_failing_region_with_the_optimum_at_its_edge(fail):
    def objective(trial):
        x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
        trial.set_user_attr("cost", 1)
        return fail() if x > 0.6 else x - (y - 0.5) ** 2

    late = run(objective, 45, catch=(torch.OutOfMemoryError,)).trials[20:]
    sound = [trial.value for trial in late if trial.params["x"] <= 0.6]
    assert len(sound) >= 0.65 * len(late)
    assert max(sound) > 0.5


@pytest.mark.parametrize("blow_up", [math.nan, math.inf, 1e30])
def test_a_diverged_curve_does_not_flatten_the_model(blow_up):
    def objective(trial):
        curve = saturating(trial)
        diverges = trial.params["x"] > 0.6

        def loss(step):
            return blow_up if diverges and step > 2 else 1 - curve(step)

        return train(trial, loss, 10, best=lambda losses: losses[-1])

    study = create(direction="minimize")
    study.enqueue_trial({"x": 0.9, "y": 0.7})
    study.optimize(objective, n_trials=22)
    assert study.best_value < 0.03


def test_constraints_are_modelled_and_respected():
    def objective(trial):
        score = hill(trial)
        set_constraint(trial, "size", 1000 * (trial.params["y"] - 0.4))
        return score

    study = run(objective, 30)
    assert best_trial(study).params["y"] <= 0.4  # Optuna 4's own knows no named constraints.
    assert best_trial(study).value > -0.1
    assert np.mean(np.array(params(study, "y")[10:]) <= 0.41) > 0.7


def test_a_small_feasible_region_is_found():
    def objective(trial):
        score = hill(trial)
        set_constraint(trial, "near", math.dist(trial.params.values(), (0.9, 0.1)) - 0.07)
        return score

    assert any(constraints_of(trial)["near"] <= 0 for trial in run(objective, 15).trials)


def test_a_constant_score_keeps_exploring():
    points = params(run(lambda t: 0 * hill(t), 15), "x")
    assert np.ptp(points) > 0.8
    assert len(set(np.round(points, 2))) >= 6


def test_fifty_parameters():
    def objective(trial):
        trial.set_user_attr("cost", 1)
        return sum(trial.suggest_float(f"x{i}", 0, 1) * (10 if i < 3 else 0.1) for i in range(50))

    assert run(objective, 30).best_value > 30.5  # Random search reaches about 28.


def test_a_hundred_categories_and_single_valued_ranges():
    def objective(trial):
        trial.suggest_float("fixed", 2, 2), trial.suggest_categorical("only", ["one"])
        return hill(trial) + trial.suggest_categorical("kind", range(100)) / 1e4

    study = run(objective, 30)
    assert study.best_value > -0.01
    assert set(params(study, "fixed")) == {2}


@pytest.mark.parametrize("fidelity", [None, "epochs"])
def test_nothing_repeats_in_a_small_space_while_untried_points_remain(fidelity):
    def objective(trial):
        kind, epochs = trial.suggest_categorical("kind", "ab"), trial.suggest_int("epochs", 1, 3)
        return epochs + (trial.suggest_float("share", 0.1, 0.3, step=0.1) if kind == "a" else 0)

    study = run(objective, 14, CABOILSampler(seed=0, fidelity=fidelity))
    points = [tuple(trial.params.values()) for trial in study.trials]
    assert len(set(points[:12])) == 12


def test_curves_with_gaps_single_reports_and_different_lengths():
    def objective(trial):
        curve = saturating(trial)
        for step in [[20], [1, 2, 9, 20], range(0, 30), []][trial.number % 4]:
            trial.report(curve(min(step, 20)), step)
        trial.set_user_attr("cost", 1)
        return curve(20)

    assert run(objective, 20).best_value > 0.98


def test_a_hundred_thousand_steps():
    def objective(trial):
        curve = saturating(trial)
        stride = 1 if trial.number == 0 else 5000
        for step in range(stride, 100_001, stride):
            study._storage._get_trial(trial._trial_id).intermediate_values[step] = curve(
                step / 5000
            )
        trial.set_user_attr("cost", 1)
        return curve(20)

    study = create()
    study.optimize(objective, n_trials=15)
    assert len(study.trials[0].intermediate_values) == 100_000
    assert study.best_value > 0.98


@pytest.mark.parametrize("pruner", [optuna.pruners.NopPruner, CABOILPruner])
def test_curves_of_another_metric_are_ignored_with_one_warning(pruner):
    def objective(trial):
        curve = saturating(trial)
        train(trial, lambda step: 5 - curve(step), 10)
        return curve(10)

    with pytest.warns(UserWarning, match="do not agree") as caught:
        study = run(objective, 25, pruner=pruner())
    assert len(caught) == 1
    assert study.best_value > 0.95
    assert not in_state(study.trials[10:], "PRUNED")


def test_a_failed_fit_keeps_the_last_good_model_and_says_so_once(monkeypatch):
    def fail(*args, **kwargs):
        raise torch.linalg.LinAlgError("not positive definite")

    study = run(hill, 12)
    monkeypatch.setattr(gp, "minimize", fail)
    with pytest.warns(UserWarning, match="last good one") as caught:
        study.optimize(hill, n_trials=5)
    assert len(caught) == 1
    assert all("acquisition_value" in trial.user_attrs for trial in study.trials[12:])
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 17


def test_with_no_model_at_all_the_search_says_so_and_goes_on(monkeypatch):
    monkeypatch.setattr(gp, "GaussianProcess", None)
    with pytest.warns(UserWarning, match="space-filling") as caught:
        study = run(learning, 6)
    assert len(caught) == 1
    assert all(a != b for a, b in itertools.combinations(params(study, "x"), 2))


def test_a_constraint_that_is_set_only_when_broken_is_respected():
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if x > 0.6:
            set_constraint(trial, "size", x - 0.6)
        trial.set_user_attr("cost", 1)
        return x

    study = run(objective, 30)
    assert 0.5 < best_trial(study).value <= 0.6
    late = np.array(params(study, "x")[10:])
    assert np.mean(late > 0.6) < 0.5  # The best point lies on the limit, so near misses are due.
    assert np.mean(late > 0.61) < 0.2


def test_nothing_repeats_under_a_condition_on_two_parameters():
    def objective(trial):
        a, b = trial.suggest_int("a", 0, 2), trial.suggest_int("b", 0, 2)
        trial.set_user_attr("cost", 1)
        return -a - b - (trial.suggest_int("c", 0, 3) if a == b else 0)

    study = run(objective, 18)
    assert len({tuple(trial.params.items()) for trial in study.trials}) == 18


def test_an_integer_range_too_wide_for_a_float_is_kept():
    given = []

    def objective(trial):
        given.append(trial.suggest_int("seed", 0, 2**63 - 1))
        return float(given[-1])

    run(objective, 10)
    assert max(given) == 2**63 - 1
