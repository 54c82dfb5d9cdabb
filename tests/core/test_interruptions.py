"""Ctrl-C says nothing of the point that was running. An error does."""

import optuna
import pytest
from optuna.trial import TrialState

from optuna_caboil import CABOILSampler
from tests.core.problems import create, hill


def fail_once(study, error):
    def objective(trial):
        hill(trial)
        raise error

    with pytest.raises(error):
        study.optimize(objective)


@pytest.mark.parametrize("default", [None, {"x": 0.2}])
def test_the_first_point_is_tried_again_after_each_interruption(default, sqlite):
    for _ in range(3):
        sampler = CABOILSampler(seed=0, default_params=default)
        study = create(sampler, storage=sqlite, study_name="same", load_if_exists=True)
        fail_once(study, KeyboardInterrupt)
    study.optimize(hill, n_trials=1)
    assert [trial.params for trial in study.trials] == [study.trials[0].params] * 4
    assert [trial.user_attrs["cost"] for trial in study.trials] == [1] * 4


def test_so_it_is_with_ask_and_tell():
    study = create()
    hill(trial := study.ask())
    try:
        raise KeyboardInterrupt
    except KeyboardInterrupt:
        study.tell(trial, state=TrialState.FAIL)
    study.optimize(hill, n_trials=1)
    assert study.trials[1].params == trial.params


def test_a_point_that_raised_an_error_is_left():
    study = create()
    fail_once(study, optuna.exceptions.OptunaError)
    study.optimize(hill, n_trials=1)
    assert study.trials[1].params != study.trials[0].params


def test_after_a_run_whose_values_are_unknown_the_search_begins_at_the_usual_ones():
    study = optuna.create_study(sampler=CABOILSampler(seed=0))
    study.optimize(lambda trial: 1.0, n_trials=1)
    study.optimize(lambda trial: trial.suggest_float("momentum", 0, 0.99), n_trials=1)
    assert study.trials[1].params["momentum"] == pytest.approx(0.9)
