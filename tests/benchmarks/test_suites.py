import json

import numpy as np
import optuna
import pytest
from optuna.trial import FixedTrial

from benchmarks.protocol import Meter, Run
from benchmarks.suites import Folders, load_task
from benchmarks.suites.drawn import PUBLISHED_SEEDS, TUNING_SEEDS
from benchmarks.suites.generated import Generated
from benchmarks.suites.smooth import Smooth
from benchmarks.suites.tables import recorded_table
from benchmarks.tuners import TUNERS


@pytest.fixture
def table(tmp_path):
    """Three runs of a loss, of which the last diverges. The switch is listed after its child."""
    rate = {"type": "float", "low": 0.01, "high": 1, "log": True, "weight": 1}
    space = [
        rate | {"name": "rate", "active_if": {"tuned": True}},
        {"name": "tuned", "type": "categorical", "choices": [False, True], "weight": 1},
    ]
    about = {"direction": "minimize", "steps": 3, "no_score": 9, "median": 4, "best": 1}
    about |= {"unit": 6, "start_up": 0.6, "space": space}
    (tmp_path / "tasks.json").write_text(json.dumps({"toy": about}))
    np.savez(
        tmp_path / "toy.npz",
        x=[[1, 0], [0.05, 1], [1, 1]],
        scores=[[5, 4, 4], [3, 1, 2], [np.nan] * 3],
        length=[3, 3, 1],
        step_cost=[1, 2, 3],
    )
    return recorded_table(tmp_path, "toy")


def test_a_configuration_gets_its_nearest_row(table):
    assert list(table.train(FixedTrial({"tuned": True, "rate": 0.2}))) == [
        (-3, 2, False),
        (-1, 4, False),
        (-2, 6, True),
    ]
    assert [step.score for step in table.train(FixedTrial({"tuned": False}))] == [-5, -4, -4]


def test_each_trial_pays_its_start_up_and_a_diverged_one_returns_no_score(table):
    meter = Meter(table, budget=10)
    trials = TUNERS["random"].build(0, table).search(meter).trials
    assert {(t.value, t.user_attrs["cost"]) for t in trials[:-1]} == {
        (-4, 3.6),
        (-1, 6.6),
        (-9, 3.6),
    }
    assert meter.spent == pytest.approx(sum(t.user_attrs["cost"] for t in trials) / 6)
    assert meter.regret()[-1] == 0


@pytest.mark.parametrize("seed", [0, 1, 5, 11])
def test_a_generated_task_learns_and_its_seed_follows_from_the_configuration(seed):
    task, trial = Generated(seed).with_references(), optuna.create_study().ask()
    assert task.median < task.score_of(task.centre()) < task.best
    first, again = (np.array(list(task.train(trial))) for _ in range(2))
    np.testing.assert_array_equal(first, again)


def test_the_generator_draws_every_kind_of_task_for_both_sets_of_seeds():
    for seeds in (TUNING_SEEDS, PUBLISHED_SEEDS):
        tasks = list(map(Generated, seeds))
        assert len({kind for task in tasks for kind in task.kinds}) == 9
        assert {len(task.space) for task in tasks} == set(range(2, 9))


def test_a_nameless_task_is_the_same_task():
    named, nameless = (Generated(5, nameless=flag).with_references() for flag in (False, True))
    assert list(nameless.centre()) == [f"x{index}" for index in range(len(named.space))]
    assert list(nameless.centre().values()) == list(named.centre().values())


def test_the_careful_start_is_the_middle_whatever_the_names_say():
    task = Generated(5).with_references()
    assert task.centre() == pytest.approx(task.config_at(np.full(len(task.space), 0.5)), rel=0.03)


@pytest.mark.parametrize("tuner", ["command", "no-ranges", "enqueued", "expert-tpe-halving-100"])
def test_the_users_own_values_come_first_and_set_the_scale(tuner):
    task = load_task("own-values-tuning", "1", Folders()).with_ranges(TUNERS[tuner].reach)
    meter = Meter(task, budget=1.1)
    first = TUNERS[tuner].build(0, task).search(meter).trials[0]
    assert first.params == pytest.approx({name: task.values[name] for name in task.space})
    assert first.value == task.median
    assert first.user_attrs["cost"] == pytest.approx(task.unit + task.start_up)


def test_a_search_is_found_out_when_it_has_stopped_its_winner():
    task = load_task("boosting-tuning", "2", Folders())
    meter, good = Meter(task, budget=1), Run(task.run(task.centre()))
    good.take_step(meter)
    assert not meter.stopped_its_winner()
    meter.stopped[0] = good
    assert meter.stopped_its_winner()


@pytest.mark.parametrize("seed", range(4))
def test_a_smooth_function_is_best_at_its_top(seed):
    task = Smooth(seed)
    assert task.median < task.score_of(task.config_at(task._top + 0.01)) < task.best
    assert task.score_of(task.config_at(task._top)) == task.best
