import logging
import math

import numpy as np
import optuna
import pytest

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from optuna_caboil.study.table import read_table
from tests.core.problems import (
    create,
    follow,
    in_state,
    learning,
    params,
    run,
    saturating,
    train,
)

STEPS = 32  # So runs are judged from step 4 on.


def rising(top, speed=4):
    return [top * (1 - math.exp(-step / speed)) for step in range(1, STEPS + 1)]


def study_of(*curves, **options):
    """Full runs with these curves, and then our pruner."""
    study = create(optuna.samplers.RandomSampler(0))
    for curve in curves:
        follow(study, curve)
    study.pruner = CABOILPruner(max_steps=STEPS, **options)
    return study


def reason(trial):
    return trial.user_attrs.get("stop_reason")


@pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])
@pytest.mark.parametrize("max_steps", [None, 20])
def test_finishes_the_centre_then_stops_poor_runs(sampler, max_steps):
    study = run(learning, 25, sampler(seed=0), CABOILPruner(max_steps=max_steps))
    assert (study.trials[0].params, study.trials[0].last_step) == ({"x": 0.5, "y": 0.5}, 20)
    assert study.best_value > 0.97
    assert read_table(study).tally.total < 0.65 * 25 * 20
    for trial in in_state(study.trials, "PRUNED"):
        assert 2 <= trial.last_step < 20
        assert reason(trial).startswith("unpromising")


def test_a_run_far_behind_the_lead_stops_at_the_first_check():
    trial = follow(study_of(*map(rising, (0.9, 1, 0.8, 0.5))), rising(0.3))
    assert reason(trial) == "unpromising: it is too far behind trial 1 to catch up (step 2)"


def test_optunas_log_says_why_a_run_is_stopped(caplog, monkeypatch):
    study = study_of(*map(rising, (0.9, 1, 0.8, 0.5)))
    monkeypatch.setattr(logging.getLogger("optuna"), "propagate", True)
    follow(study, rising(0.2))
    assert not caplog.messages
    optuna.logging.set_verbosity(optuna.logging.INFO)
    trial = follow(study, rising(0.3))
    why = reason(trial).removesuffix(f" (step {trial.last_step})")
    assert f"Trial 5 is stopped at step {trial.last_step} ({why})." in caplog.messages


def test_the_gap_that_is_allowed_shrinks_with_what_the_lead_still_gained():
    last_steps = [follow(study_of(rising(1)), rising(top)).last_step for top in (0.6, 0.9, 1.01)]
    assert last_steps == [3, 6, STEPS]


def test_a_run_that_ranks_well_is_spared_for_half_of_its_length():
    trial = follow(study_of(*map(rising, (1, 0.3, 0.2, 0.1, 0.15))), rising(0.4))
    assert STEPS / 2 <= trial.last_step < 0.6 * STEPS


def test_a_slow_starter_that_keeps_gaining_goes_on():
    steady = [0.06 * step for step in range(1, STEPS + 1)]
    assert follow(study_of(*map(rising, (1, 0.1, 0.1, 0.1))), steady).last_step == STEPS


def test_a_run_that_begins_exactly_as_the_lead_did_may_still_beat_it():
    # As with a fixed seed and a parameter that acts late, such as a drop of the rate.
    late_gain = [score + 0.1 * (step > 24) for step, score in enumerate(rising(1))]
    assert follow(study_of(rising(1)), late_gain).last_step == STEPS


def test_a_repeated_curve_is_stopped_once_its_parameters_are_seen_to_change_nothing():
    study = study_of(rising(1))
    assert follow(study, rising(1)).last_step == STEPS
    assert "repeats the curve of trial 0" in reason(follow(study, rising(1)))


def test_a_run_that_follows_the_leads_curve_at_half_its_pace_goes_on_if_that_is_enough():
    lead = [min(step / 12, 1) for step in range(1, STEPS + 1)]
    half, quarter = ([min(step / n, 1.1) for step in range(1, STEPS + 1)] for n in (24, 48))
    assert follow(study_of(lead), half).last_step == STEPS
    assert follow(study_of(lead), quarter).last_step < STEPS


def test_no_run_is_stopped_before_a_late_best_run_took_off():
    late = [0.0] * 12 + rising(1)[:20]
    trial = follow(study_of(late, *[rising(0.02)] * 4), [0.0] * STEPS)
    assert 12 < trial.last_step <= 20


@pytest.mark.parametrize("label", [lambda step: step, lambda step: step - 1])
@pytest.mark.parametrize("min_steps", [7, 20])
def test_no_run_is_stopped_before_min_steps(min_steps, label):
    study = study_of(rising(1), rising(0.9), min_steps=min_steps)
    assert follow(study, rising(0.1), label=label).last_step == min_steps
    assert follow(study, [0.1, math.nan, *rising(1)[2:]], label=label).last_step == label(2)


@pytest.mark.parametrize("sampler", [CABOILSampler, optuna.samplers.RandomSampler])
@pytest.mark.parametrize("max_steps", [None, STEPS])
def test_a_first_trial_that_learns_is_trained_in_full(sampler, max_steps):
    study = create(sampler(seed=0), CABOILPruner(max_steps=max_steps))
    assert follow(study, range(STEPS)).last_step == STEPS


@pytest.mark.parametrize("sampler", [CABOILSampler, optuna.samplers.RandomSampler])
@pytest.mark.parametrize("slope", [-1, 0])
def test_two_first_trials_that_gain_nothing_give_way_and_the_third_finishes(sampler, slope):
    study = create(sampler(seed=0), CABOILPruner(max_steps=STEPS))
    trials = [follow(study, [slope * step for step in range(STEPS)]) for _ in range(3)]
    assert [trial.last_step for trial in trials] == [STEPS / 4, STEPS / 4, STEPS]
    assert "not improving" in reason(trials[0])


def test_max_steps_in_another_unit_is_corrected_with_one_warning():
    def objective(trial):
        return train(trial, saturating(trial), 20, label=lambda step: 50 * step)

    with pytest.warns(UserWarning, match="report up to step 1000,") as caught:
        study = run(objective, 14, pruner=CABOILPruner(max_steps=20))
    assert len(caught) == 1
    assert len(in_state(study.trials, "PRUNED")) >= 4


def test_behind_a_patient_pruner_it_stops_stalled_runs_and_says_why_no_others():
    def objective(trial):
        curve = saturating(trial)
        return train(trial, lambda step: curve(min(step, 6)) - step * 1e-6, 20)

    patient = optuna.pruners.PatientPruner(CABOILPruner(max_steps=20), patience=1)
    with pytest.warns(UserWarning, match="PatientPruner asks CABOILPruner only") as caught:
        study = run(objective, 12, pruner=patient)
    assert len(caught) == 1
    assert min(trial.last_step for trial in in_state(study.trials, "PRUNED")) == 8
    assert len(in_state(study.trials, "PRUNED")) >= 4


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


@pytest.mark.parametrize(("others", "is_stopped"), [(2, False), (3, True)])
def test_before_any_run_has_finished_one_behind_three_running_ones_is_stopped(others, is_stopped):
    study = study_of()
    for _ in range(others):
        other = study.ask()
        other.suggest_float("x", 0, 1)
        for step, score in enumerate(rising(1)[:10], 1):
            other.report(score, step)
    assert follow(study, rising(0.5)).last_step == (2 if is_stopped else STEPS)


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


@pytest.mark.parametrize("name", ["max_steps", "min_steps"])
@pytest.mark.parametrize("steps", [-3, 2.5, "10"])
def test_bad_steps_are_refused(name, steps):
    with pytest.raises(ValueError, match=f"{name} must be"):
        CABOILPruner(**{name: steps})


@pytest.mark.parametrize("steps", [{"max_steps": 0}, {"max_steps": 5, "min_steps": 6}])
def test_a_run_must_have_room_for_its_steps(steps):
    with pytest.raises(ValueError, match="_steps must be"):
        CABOILPruner(**steps)
