"""Searches that start from `default_params` or from earlier studies."""

import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler, TPESampler

from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler, CostBudget
from tests.core.problems import create, hill, learning, params, run, saturating, train

NAMES = "abcde"
TOP = np.array([0.15, 0.8, 0.3, 0.75, 0.2])


def bowl(trial, names=NAMES):
    """Highest, at 0, at TOP."""
    x = np.array([trial.suggest_float(name, 0, 1) for name in names])
    trial.set_user_attr("cost", 1.0)
    return -float(np.square(x - TOP[: len(x)]).sum())


def earlier(objective=bowl, n_trials=40, direction="maximize", **kwargs):
    return run(objective, n_trials, TPESampler(seed=0), direction=direction, **kwargs)


def typical(n_trials, measure=lambda study: study.best_value, objective=bowl, **given):
    studies = (run(objective, n_trials, CABOILSampler(seed=s, **given)) for s in range(3))
    return np.median([measure(study) for study in studies])


def mean_value(study):
    return np.mean([trial.value for trial in study.trials[2:]])


@pytest.mark.parametrize("sampler", [BOILSampler, CABOILSampler])
def test_a_default_is_tried_first_and_in_full_however_poor(sampler):
    def stalls(trial):
        trial.suggest_categorical("optimiser", ["sgd", "adam", None])
        trial.suggest_int("width", 8, 64, step=8)
        curve = saturating(trial)
        return train(trial, lambda step: curve(step) * (trial.params["x"] < 1), 20)

    default = {"x": 1.0, "optimiser": None, "width": 24}
    study = run(stalls, 3, sampler(seed=0, default_params=default), CABOILPruner(max_steps=20))
    assert study.trials[0].params == default | {"y": 0.5}
    assert len(study.trials[0].intermediate_values) == 20
    assert params(study, "x").count(1.0) == 1


def test_a_default_has_the_full_length_under_a_fidelity():
    def objective(trial):
        return train(trial, saturating(trial), trial.suggest_int("epochs", 1, 10))

    sampler = CABOILSampler(seed=0, fidelity="epochs", default_params={"x": 0.2, "y": 0.6})
    assert run(objective, 6, sampler).trials[0].params == {"x": 0.2, "y": 0.6, "epochs": 10}


@pytest.mark.parametrize("failures", [1, 9])
def test_a_default_that_failed_is_tried_once_more(failures):
    def objective(trial):
        value = hill(trial)
        if trial.params["x"] == 0.9 and trial.number < failures:
            raise RuntimeError
        return value

    sampler = CABOILSampler(seed=0, default_params={"x": 0.9})
    assert params(run(objective, 6, sampler, catch=RuntimeError), "x").count(0.9) == 2


def test_a_default_for_a_branch_that_it_does_not_take_gets_no_warning():
    def objective(trial):
        if trial.suggest_categorical("optimiser", ["adam", "sgd"]) == "sgd":
            trial.suggest_float("momentum", 0, 1)
        return hill(trial)

    sampler = CABOILSampler(seed=0, default_params={"optimiser": "adam", "momentum": 0.9})
    assert params(run(objective, 12, sampler), "momentum")


def test_a_confirmed_winner_is_tried_and_not_the_lucky_best():
    old = earlier(hill, 80)
    winner = min(old.trials[10:], key=lambda trial: trial.value)
    old.set_user_attr("confirmed", {"trial": winner.number, "mean": 0.0})
    assert run(hill, 1, CABOILSampler(warm_start=old)).best_params == winner.params


def test_a_good_default_draws_the_search_and_a_bad_one_fades():
    good, bad = (dict(zip(NAMES, x.tolist(), strict=True)) for x in (TOP + 0.1, 1 - TOP))
    assert typical(8, mean_value, default_params=good) > 0.8 * typical(8, mean_value)
    assert typical(30, default_params=bad) > -0.03


@pytest.mark.parametrize(
    ("default", "message", "x"),
    [
        ({"x": 0.1, "z": 1}, "z=1, but the objective did not ask for it. It asked for x, y", 0.1),
        ({"x": 7.0}, "x=7.0, but .* cannot take it, so 1.0 was run", 1.0),
        ({"x": "big"}, "x='big', but .* cannot take it, so 0.5 was run", 0.5),
        ({"x": math.nan}, "x=nan, but .* cannot take it", 0.5),
    ],
)
def test_a_default_that_cannot_be_used_gets_one_warning(default, message, x):
    with pytest.warns(UserWarning, match=message) as caught:
        study = run(hill, 6, CABOILSampler(seed=0, default_params=default))
    assert len(caught) == 1
    assert study.trials[0].params["x"] == x


def test_four_trials_match_the_earlier_study_which_is_only_read(sqlite):
    old = run(learning, 15, RandomSampler(0), optuna.pruners.MedianPruner(), storage=sqlite)
    before = old.trials, old.user_attrs, old._storage.get_study_system_attrs(old._study_id)
    study = run(learning, 4, CABOILSampler(seed=0, warm_start=old), CABOILPruner())
    assert study.best_value >= old.best_value
    assert len(study.trials) == 4
    assert not CostBudget(81).is_spent(study)
    assert before == (old.trials, {}, old._storage.get_study_system_attrs(old._study_id))


def test_the_default_comes_first_and_then_each_studys_best():
    old = [run(hill, 5, RandomSampler(seed)) for seed in (0, 1)]
    study = run(hill, 3, CABOILSampler(seed=0, default_params={"x": 0.9}, warm_start=old))
    assert [trial.params for trial in study.trials] == [
        {"x": 0.9, "y": 0.5},
        *(each.best_params for each in old),
    ]


def test_a_widened_range_improves_on_the_earlier_best_within_a_few_trials():
    def up_to(high):
        def objective(trial):
            rate = trial.suggest_float("rate", 1e-5, high, log=True)
            return bowl(trial, "abc") - (math.log10(rate) + 2) ** 2 / 4

        return objective

    old = earlier(up_to(1e-3))
    assert old.best_value < -0.25
    assert typical(6, objective=up_to(1.0), warm_start=old) > old.best_value / 2


def test_another_scale_direction_length_and_space_still_help():
    def as_loss(trial):
        dropped = trial.suggest_categorical("dropped", [0, 1])
        loss = 50 - 1000 * bowl(trial, "abcd") + 10 * dropped
        return train(trial, lambda step: loss * (1 + 1 / step), 5, step_cost=1e3, best=min)

    old = earlier(as_loss, direction="minimize")
    assert typical(8, mean_value, warm_start=old) > 0.7 * typical(8, mean_value)


def test_a_misleading_study_is_given_up():
    misleading = earlier(direction="minimize")
    study = run(bowl, 30, CABOILSampler(seed=0, warm_start=misleading))
    assert study.trials[0].params == misleading.best_params
    assert study.best_value > -0.03
    assert trusted(study) == []


def test_the_first_earlier_best_runs_in_full_and_a_poor_second_one_is_stopped():
    old = [earlier(learning, 15, direction) for direction in ("maximize", "minimize")]
    study = run(learning, 2, CABOILSampler(seed=0, warm_start=old), CABOILPruner(max_steps=20))
    assert [trial.params for trial in study.trials] == [each.best_params for each in old]
    assert [trial.last_step for trial in study.trials] == [20, 2]


def test_of_several_studies_the_one_that_predicts_is_trusted():
    old = [
        *[earlier(direction="minimize", study_name="misleading")] * 5,
        earlier(study_name="same"),
    ]
    study = run(bowl, 8, CABOILSampler(seed=0, warm_start=old))
    assert trusted(study) == ["same"]
    assert study.best_value > -0.1


def trusted(study):
    study.ask()
    forecast = study.sampler._search(study).forecast(study, study.trials[-1])
    return [source.name for source, weight in forecast.scores.trust.weights.items() if weight > 0.1]


@pytest.mark.slow
def test_a_warm_study_goes_on_after_a_restart_or_a_pickle_as_if_unbroken(sqlite):
    given = {"seed": 0, "default_params": {"x": 0.9}, "warm_start": earlier(learning, 12)}
    unbroken = run(learning, 9, CABOILSampler(**given), CABOILPruner())
    for n_trials in (1, 1, 3):
        options = {"storage": sqlite, "study_name": "warm", "load_if_exists": True}
        study = run(learning, n_trials, CABOILSampler(**given), CABOILPruner(), **options)
    study = pickle.loads(pickle.dumps(study))
    study.optimize(learning, n_trials=4)
    assert params(study, "x") == pytest.approx(params(unbroken, "x"))


def test_workers_run_the_default_and_the_earlier_best_once_each(sqlite):
    old = earlier(hill, 12)
    create(storage=sqlite, study_name="warm")

    def work(_):
        sampler = CABOILSampler(seed=0, default_params={"x": 0.9}, warm_start=old)
        study = optuna.load_study(study_name="warm", storage=sqlite, sampler=sampler)
        study.optimize(hill, n_trials=3)
        return study

    with ThreadPoolExecutor(3) as pool:
        *_, study = pool.map(work, range(3))
    tried = [trial.params for trial in study.trials]
    assert [tried.count(first) for first in ({"x": 0.9, "y": 0.5}, old.best_params)] == [1, 1]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: create(study_name="old"), "has no trial with parameters and a score"),
        (lambda: earlier(n_trials=5, study_name="old"), r"shares no parameter .* \(x, y\)"),
    ],
)
def test_a_study_of_no_use_is_skipped_with_one_warning(make, cause):
    with pytest.warns(UserWarning, match=f"skips the study 'old', which {cause}") as caught:
        study = run(hill, 12, CABOILSampler(seed=0, warm_start=[make()]))
    assert len(caught) == 1
    assert study.best_value > -0.01
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 12


def test_other_types_are_refused_by_name_and_a_url_is_not_shown():
    with pytest.raises(TypeError, match=r"warm_start must be a study.*load_study") as caught:
        CABOILSampler(warm_start="postgresql://me:hidden@localhost/db")
    assert "hidden" not in str(caught.value)
    with pytest.raises(TypeError, match="default_params must map"):
        CABOILSampler(default_params=[0.1])
