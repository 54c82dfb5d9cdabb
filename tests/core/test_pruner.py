import math

import numpy as np
import optuna
import pytest

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from optuna_caboil.policy import belief
from optuna_caboil.study import costs, ledger
from tests.core.problems import create, in_state, learning, params, role, run, saturating, train


def peak(trial):
    return max(trial.intermediate_values.values())


@pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])
@pytest.mark.parametrize("max_steps", [None, 20])
def test_screens_then_runs_the_leader_then_stops_poor_runs(sampler, max_steps):
    study = run(learning, 30, sampler(seed=0), CABOILPruner(max_steps=max_steps))
    first = in_state(study.trials, "COMPLETE")[0]
    screened = study.trials[: first.number]
    assert 3 <= first.number < 10
    assert all(t.last_step == 1 and "screening" in t.user_attrs["stop_reason"] for t in screened)
    assert first.params == pytest.approx(max(screened, key=peak).params)
    assert study.best_value > 0.98
    assert costs.total_cost(study.trials) < 0.5 * 30 * 20
    for trial in in_state(study.trials, "PRUNED"):
        if role(trial) != "screen":
            assert trial.user_attrs["stop_reason"].startswith("unpromising")
            assert peak(trial) < max(map(peak, study.trials[: trial.number]))


def test_screening_is_sized_to_the_runs():
    def screened(steps):
        study = run(lambda t: learning(t, steps), 18, pruner=CABOILPruner(max_steps=steps))
        assert in_state(study.trials[:10], "COMPLETE")
        return [trial.last_step for trial in study.trials if role(trial) == "screen"]

    assert screened(10) == [1] * 3
    assert screened(200) == [4] * len(screened(50))
    assert len(screened(50)) >= 8


def test_a_run_that_reaches_its_length_is_never_pruned():
    def objective(trial):
        curve = saturating(trial)
        for step in range(2):
            trial.report(curve(step), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return curve(1)

    study = run(objective, 15, pruner=CABOILPruner(max_steps=2))
    assert {trial.last_step for trial in in_state(study.trials, "PRUNED")} == {0}


def test_with_a_fidelity_every_run_aims_at_full_length():
    def objective(trial):
        return train(trial, saturating(trial), trial.suggest_int("epochs", 1, 10))

    study = run(objective, 15, CABOILSampler(seed=0, fidelity="epochs"), CABOILPruner())
    assert set(params(study, "epochs")) == {10}
    assert in_state(study.trials[7:], "PRUNED")


def test_an_objective_without_curves_is_searched_as_usual():
    assert run(lambda t: saturating(t)(20), 18, pruner=CABOILPruner()).best_value > 0.98


@pytest.mark.parametrize("bad", [math.nan, math.inf, 1e9])
def test_a_diverged_run_stops_at_once_even_if_it_leads(bad):
    trial = create(optuna.samplers.RandomSampler(), CABOILPruner(), "minimize").ask()
    for step, loss in enumerate([2.0, 0.5, 3.0, 0.1, bad]):
        assert not trial.should_prune()
        trial.report(loss, step)
    assert trial.should_prune()
    assert trial.study.trials[0].user_attrs["stop_reason"].startswith("diverged")


def test_works_beside_another_sampler():
    stopped = run(learning, 25, optuna.samplers.RandomSampler(0), CABOILPruner())
    full = run(learning, 25, optuna.samplers.RandomSampler(0))
    assert stopped.best_value == full.best_value
    assert sum(trial.last_step for trial in stopped.trials) < 0.6 * 25 * 20


def test_without_a_cost_attribute_it_reads_the_clock(monkeypatch):
    def stops_when_the_clock_says(seconds):
        monkeypatch.setattr(ledger, "seconds_running", lambda trial: seconds)
        study = create(optuna.samplers.RandomSampler(0), CABOILPruner())
        for trial in explored().trials:
            trial.user_attrs = {"cost": trial.user_attrs["cost"], "cost_source": "clock"}
            study.add_trial(trial)
        study.enqueue_trial({"x": 0.3, "y": 0.42})
        trial = study.ask()
        trial.report(saturating(trial)(1), 1)
        return trial.should_prune()

    assert stops_when_the_clock_says(1e6)
    assert not stops_when_the_clock_says(0.5)


def test_the_pruner_fits_no_model_of_its_own_beside_our_sampler(monkeypatch):
    fits, fit = [], belief.Belief.__init__
    monkeypatch.setattr(belief.Belief, "__init__", lambda *args: fits.append(1) or fit(*args))
    study = run(learning, 20, pruner=CABOILPruner(max_steps=20))
    assert len(fits) == sum("acquisition_value" in trial.user_attrs for trial in study.trials)


def steps_allowed(study, x, y, step_cost=1.0):
    study.enqueue_trial({"x": x, "y": y})
    study.optimize(lambda t: train(t, saturating(t), 20, step_cost), n_trials=1)
    return study.trials[-1].last_step


def explored():
    study = create(optuna.samplers.RandomSampler(0), CABOILPruner())
    for x, y in [(0.9, 0.1), (0.9, 0.9), (0.1, 0.1), (0.6, 0.7)]:
        steps_allowed(study, x, y)
    return study


def test_a_run_that_turns_out_dear_is_stopped_sooner():
    assert steps_allowed(explored(), 0.3, 0.42, 1000) < steps_allowed(explored(), 0.3, 0.42, 0.001)


def test_learns_from_another_workers_unfinished_curve():
    study = explored()
    study.enqueue_trial({"x": 0.3, "y": 0.7})
    other = study.ask()
    curve = saturating(other)
    for step in range(1, 16):
        other.report(curve(step), step)
    assert steps_allowed(study, 0.5, 0.7) < 5
    assert steps_allowed(explored(), 0.5, 0.7) == 20


def late_learner(trial):
    """Few configurations ever learn, late; those that never move look best at first."""
    x, y = trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)
    noise = np.random.default_rng(trial.number).normal(0, 0.001, 31)
    learns = x > 0.65 and 0.5 < y < 0.8

    def curve(step):
        untrained = 0.01 * math.exp(-step * x) + noise[step]
        return untrained + learns * y / (1 + math.exp(20 - step))

    return train(trial, curve, 30)


@pytest.mark.parametrize("sampler", [CABOILSampler, optuna.samplers.RandomSampler])
def test_is_not_fooled_by_late_learners(sampler):
    for seed in range(3):
        study = run(late_learner, 40, sampler(seed=seed), CABOILPruner(max_steps=30))
        assert study.best_value > 0.5


@pytest.mark.parametrize("max_steps", [0, -3, 2.5, "10"])
def test_bad_max_steps_is_refused(max_steps):
    with pytest.raises(ValueError, match="max_steps must be"):
        CABOILPruner(max_steps=max_steps)
