import json
import math

import numpy as np
import optuna
import pytest

from benchmarks.suites.tables import OUR_CURVES
from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget, StopWhenSettled
from optuna_caboil.study.outlook import is_settled, outlook
from tests.core.problems import create, set_constraint, train


def new_study(direction="maximize", **options):
    sampler = optuna.samplers.RandomSampler(0)
    return optuna.create_study(direction=direction, sampler=sampler, **options)


def peak(trial):
    return -(trial.suggest_float("x", -1, 1) ** 2)


def add_run(study, x, reports, *, stopped=False):
    """A run that returns its best report."""
    trial = optuna.trial.create_trial(
        state=optuna.trial.TrialState.PRUNED if stopped else optuna.trial.TrialState.COMPLETE,
        value=None if stopped else max(reports),
        params={"x": x},
        distributions={"x": optuna.distributions.FloatDistribution(0, 1)},
        intermediate_values=dict(enumerate(reports, 1)),
    )
    study.add_trial(trial)


def test_there_is_an_outlook_after_ten_full_runs():
    study = new_study()
    for score in range(1, 10):
        add_run(study, 0.5, np.linspace(0, score, 8))
    add_run(study, 0.5, [0, 0.1, 0.2, 0.3], stopped=True)
    assert outlook(study) is None
    assert not is_settled(study, 1e9)
    add_run(study, 0.5, [0, 0.1, 0.2, 0.3], stopped=True)
    most = outlook(study)
    assert 0 < most < 16
    assert [is_settled(study, share * most) for share in (0.99, 1.01)] == [False, True]


def test_runs_that_blew_up_do_not_promise_a_huge_gain():
    study = new_study()
    for score in [*range(1, 8), -1e9, -1e9, -1e9]:
        add_run(study, 0.5, np.linspace(min(0, score), score, 8))
    assert outlook(study) < 200


@pytest.mark.slow
def test_it_ends_near_the_optimum_in_either_direction_and_later_for_a_finer_tolerance():
    def length(tolerance, direction, sign):
        study = new_study(direction)
        study.optimize(lambda t: sign * peak(t), 300, callbacks=[StopWhenSettled(tolerance)])
        assert abs(study.best_value) < tolerance
        return len(study.trials)

    assert length(0.01, "maximize", 1) == length(0.01, "minimize", -1)
    assert 10 <= length(0.01, "maximize", 1) < length(0.001, "maximize", 1) < 300


@pytest.mark.slow
def test_four_of_five_searches_that_it_ends_on_a_hill_had_less_to_gain():
    def hill(trial):
        gaps = [trial.suggest_float(f"x{i}", 0, 1) - (0.75, 0.25)[i % 2] for i in range(8)]
        top = math.exp(-np.square(gaps).sum() / 1.5)
        return train(trial, lambda step: top * (1 - math.exp(-step / 2)), 16)

    gains = []
    for seed in range(10):
        study = create(CABOILSampler(seed=seed), CABOILPruner(max_steps=16))
        study.optimize(hill, callbacks=[StopWhenSettled(0.06), CostBudget(40 * 16)])
        spent, best = sum(trial.last_step for trial in study.trials), study.best_value
        assert spent < 40 * 16
        study.optimize(hill, callbacks=[CostBudget(2 * spent)])
        gains.append(study.best_value - best)
    assert np.mean(np.array(gains) < 0.06) >= 0.8


def test_workers_end_together_among_pruned_failed_and_infeasible_trials():
    def objective(trial):
        score = 1 + peak(trial)
        if trial.number % 5 == 1:
            raise ArithmeticError
        if trial.number % 5 == 2:
            set_constraint(trial, "size", 1)
            return 100.0 * trial.number
        for step in range(1, 7):
            trial.report(math.nan if trial.number % 5 == 3 else score * step / 6, step)
            if trial.number % 5 == 3 or trial.should_prune():
                raise optuna.TrialPruned
        return score

    study, callbacks = new_study(), [StopWhenSettled(0.01)]
    study.optimize(objective, 400, n_jobs=3, catch=ArithmeticError, callbacks=callbacks)
    assert len(study.trials) < 400
    # The trials that were under way at the stop may have changed the outlook since.
    assert max(t.value or 0 for t in study.trials if t.number % 5 in (0, 4)) > 0.99


@pytest.mark.parametrize(
    ("steps", "noise"), [(0, 0.001), (0, 0), (4, 0.001), (5, 0.001), (20, 0.001)]
)
def test_it_never_ends_a_search_at_chance_level(steps, noise):
    rng = np.random.default_rng(0)

    def objective(trial):
        trial.suggest_float("x", 0, 1)
        scores = rng.normal(0.01, noise, max(steps, 1))
        for step in range(steps):
            trial.report(scores[step], step)
        return scores.max()

    study = new_study()
    study.optimize(objective, 120, callbacks=[StopWhenSettled(1)])
    assert len(study.trials) == 120


def test_late_learners_get_no_outlook_until_several_have_learnt():
    curves = [
        row["scores"] for row in json.loads((OUR_CURVES / "modular.json").read_text())["rows"]
    ]
    study = new_study()
    for curve in [curve for curve in curves if max(curve) < 0.02][:100]:
        add_run(study, 0.5, curve)
        assert outlook(study) is None
    for curve in (curve for curve in curves if max(curve) > 0.98):
        add_run(study, 0.5, curve)
    assert is_settled(study, 0.01)


def test_a_space_that_is_used_up_ends_the_search():
    def objective(trial):
        return trial.suggest_int("depth", 1, 2) + trial.suggest_categorical("bias", [0, 0.5])

    study = optuna.create_study(sampler=CABOILSampler(seed=0))
    study.optimize(objective, 12, callbacks=[StopWhenSettled(0)])
    assert sorted(trial.value for trial in study.trials) == [1, 1.5, 2, 2.5]


def test_a_search_without_a_finished_trial_is_not_ended():
    study = new_study()
    for score in range(20):
        add_run(study, 0.5, np.linspace(0, score, 8), stopped=True)
    assert outlook(study) is None


@pytest.mark.parametrize("tolerance", [-0.1, math.nan, math.inf, "0.1", None, True])
def test_a_bad_tolerance_is_refused_by_name(tolerance):
    with pytest.raises(ValueError, match="tolerance must be"):
        StopWhenSettled(tolerance)


@pytest.mark.parametrize(("direction", "ceiling"), [("maximize", 100), ("minimize", 0)])
def test_it_ends_once_many_runs_reach_the_best_possible_score(direction, ceiling):
    def objective(trial):
        misses = max(round(200 * abs(trial.suggest_float("x", 0, 1) - 0.4)) - 40, 0)
        trial.suggest_float("y", 0, 1)
        return abs(ceiling - misses)

    study = new_study(direction)
    study.optimize(objective, 100, callbacks=[StopWhenSettled(0)])
    assert study.best_value == ceiling
    assert len(study.trials) < 40
