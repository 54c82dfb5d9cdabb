"""Other ways into a study than one worker's `optimize`, and the host process's settings."""

import contextlib
import itertools
import math
import pickle
import random
import threading
import warnings

import numpy as np
import optuna
import pytest
import torch
from optuna.distributions import FloatDistribution
from optuna.trial import TrialState

from optuna_caboil import CABOILPruner, CABOILSampler
from optuna_caboil.models import host
from optuna_caboil.study import ledger
from optuna_caboil.study.table import read_table
from tests.core.problems import create, hill, in_state, learning, params, run


def point(trial):
    return trial.suggest_float("x", 0, 1), trial.suggest_float("y", 0, 1)


def ridge(trial):
    x, y = point(trial)
    trial.set_user_attr("cost", 1)
    return -((x - y) ** 2) - 0.1 * y


def test_the_rest_of_a_partly_enqueued_trial_suits_what_is_fixed():
    study = run(ridge, 20, CABOILSampler(seed=0, n_startup_trials=20))
    study.enqueue_trial({"x": 0.5, "y": 7.0})
    with pytest.warns(UserWarning, match="out of range"):
        study.optimize(ridge, n_trials=1)
    assert study.trials[-1].user_attrs["cost_source"] == "objective"
    study.enqueue_trial({"y": 0.2})
    study.optimize(ridge, n_trials=1)
    assert study.trials[-1].params == {"x": pytest.approx(0.2, abs=0.15), "y": 0.2}


def test_partial_fixed_sampler_optimises_the_rest_and_keeps_the_pruner():
    fixed = optuna.samplers.PartialFixedSampler({"y": 0.7}, CABOILSampler(seed=0))
    study = run(learning, 20, fixed, CABOILPruner(max_steps=20))
    assert set(params(study, "y")) == {0.7}
    assert in_state(study.trials, "PRUNED")
    assert study.best_params["x"] == pytest.approx(0.3, abs=0.05)


def test_added_trials_without_cost_inform_the_first_proposal():
    study, space = create(), dict.fromkeys("xy", FloatDistribution(0, 1))
    for x, y in itertools.product(np.linspace(0, 1, 5), repeat=2):
        value = -((x - 0.37) ** 2) - (y - 0.62) ** 2
        study.add_trial(
            optuna.create_trial(params={"x": x, "y": y}, distributions=space, value=value)
        )
    assert math.dist(point(study.ask()), (0.37, 0.62)) < 0.1


def test_ask_and_tell_out_of_order():
    study = create()
    for _ in range(6):
        batch = [(trial, hill(trial)) for trial in (study.ask() for _ in range(4))]
        for trial, value in reversed(batch):
            study.tell(trial, value)
    assert study.best_value > -0.002


def test_a_resumed_study_goes_on_to_new_points(sqlite):
    for n_trials in (2, 2, 4):
        study = run(hill, n_trials, storage=sqlite, study_name="resumed", load_if_exists=True)
    assert len({tuple(trial.params.values()) for trial in study.trials}) == 8


def test_a_pickled_study_goes_on_by_the_model():
    study = pickle.loads(pickle.dumps(run(learning, 12, pruner=CABOILPruner())))
    study.optimize(learning, n_trials=15)
    assert study.best_value > 0.97
    assert in_state(study.trials[12:], "PRUNED")


def test_one_sampler_can_serve_a_second_study():
    sampler = CABOILSampler(seed=0)
    run(lambda t: t.suggest_float("other", 0, 1), 5, sampler)
    assert params(run(hill, 8, sampler), "x") == params(run(hill, 8), "x")


def test_threads_share_a_sampler_and_a_pruner():
    study = create(pruner=CABOILPruner(max_steps=20))
    study.optimize(learning, n_trials=40, n_jobs=3)
    assert study.best_value > 0.95
    assert not in_state(study.trials, "FAIL")


def workers(sqlite, count):
    samplers = [CABOILSampler(seed=0, n_startup_trials=4) for _ in range(count)]
    return [create(s, storage=sqlite, study_name="shared", load_if_exists=True) for s in samplers]


def test_workers_with_one_seed_take_different_points(sqlite):
    studies = workers(sqlite, 4)
    for _ in range(2):  # Start points, then proposals.
        trials = [study.ask() for study in studies]
        points = [point(trial) for trial in trials]
        assert min(itertools.starmap(math.dist, itertools.combinations(points, 2))) > 0.02
        for study, trial in zip(studies, trials, strict=True):
            study.tell(trial, hill(trial))


def test_workers_that_think_at_once_do_not_take_the_same_point(sqlite, monkeypatch):
    first, second = workers(sqlite, 2)
    first.optimize(hill, n_trials=5)
    announce, points = ledger.announce, []

    def let_the_other_go_first(*args):
        monkeypatch.setattr(ledger, "announce", announce)
        points.append(point(second.ask()))
        announce(*args)

    monkeypatch.setattr(ledger, "announce", let_the_other_go_first)
    points.append(point(first.ask()))
    assert math.dist(*points) > 0.05


@pytest.mark.parametrize("noticed", [True, False])
def test_a_dead_workers_trial_does_not_block_its_region(noticed):
    study = create()
    study.enqueue_trial({"x": 0.3, "y": 0.7})
    dead = study.ask()
    point(dead)
    if noticed:  # As a heartbeat does it, with no hook.
        study._storage.set_trial_state_values(dead._trial_id, TrialState.FAIL)
    study.optimize(hill, n_trials=20)
    assert study.best_value > -0.0005


@contextlib.contextmanager
def default_dtype(dtype):
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    "setting",
    [
        torch.no_grad,
        torch.inference_mode,
        lambda: torch.autocast("cpu"),
        lambda: default_dtype(torch.bfloat16),
        lambda: default_dtype(torch.float64),
        lambda: torch.device("meta"),
        lambda: np.errstate(all="raise"),
    ],
)
def test_the_hosts_settings_do_not_change_the_search(setting):
    def search():
        return [(t.params, t.last_step) for t in run(learning, 10, pruner=CABOILPruner()).trials]

    with setting():
        found = search()
    assert found == search()


def test_the_host_is_left_as_it_was_found():
    def state():
        generators = random.getstate(), pickle.dumps(np.random.get_state())
        threads = torch.__config__.parallel_info()
        return generators, torch.get_rng_state().tolist(), threads, list(warnings.filters)

    before = state()
    run(learning, 12, CABOILSampler(), CABOILPruner())
    assert state() == before


def test_our_thread_limit_reaches_no_other_thread():
    before, seen = torch.get_num_threads(), []
    torch.set_num_threads(2)
    try:
        with host.isolated():
            assert torch.get_num_threads() == 1
            assert "mkl_get_max_threads() : 2" not in torch.__config__.parallel_info()
            other = threading.Thread(target=lambda: seen.append(torch.get_num_threads()))
            other.start()
            other.join()
        assert (seen, torch.get_num_threads()) == ([2], 2)
    finally:
        torch.set_num_threads(before)


def test_workers_that_all_see_an_empty_study_do_not_all_take_the_centre():
    study = create()
    first, second = study.ask(), study.ask()
    assert second.suggest_float("x", 0, 1) != 0.5
    assert first.suggest_float("x", 0, 1) != second.params["x"]


def test_an_interrupted_trial_that_is_run_again_is_no_failure():
    study = run(hill, 4)
    interrupted = study.ask()
    hill(interrupted)
    study.tell(interrupted, state=TrialState.FAIL)
    attrs = {"fixed_params": interrupted.params, "retry_history": [interrupted.number]}
    study.add_trial(optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs))
    study.optimize(hill, n_trials=2)
    assert not read_table(study).runs().failed
