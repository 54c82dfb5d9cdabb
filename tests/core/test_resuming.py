"""Runs that are paused, and go on in a later trial."""

import pickle
import threading

import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget, resumed_from
from optuna_caboil.models.endings import Endings
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from tests.core.problems import add_stopped, create, in_state, role, run
from tests.core.resumable import STEPS, Resumable, centre_is_best, links, pausing, slow_and_sure


def four_paused(objective, **options):
    """As when the run that they lost to has failed. The first is the best."""
    study = create(pruner=pausing(), **options)
    curves = {x: {1: 0.01 - abs(x - 0.5), 2: 0.02 - abs(x - 0.5)} for x in (0.5, 0.3, 0.8, 0.1)}
    add_stopped(study, curves, {keys.PAUSED: {"price": None}})
    objective.checkpoints |= {number: (2, c[2]) for number, c in enumerate(curves.values())}
    return study


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize("asks_first", [False, True])
def test_a_search_trains_no_step_twice_and_reads_each_run_as_one(asks_first, first_step):
    objective = Resumable(slow_and_sure, asks_first=asks_first, first_step=first_step)
    study = run(objective, 20, CABOILSampler(seed=0), pausing())
    assert set(objective.trained.values()) == {1}
    assert read_table(study).tally.total == objective.trained.total()
    assert links(study)
    readings = {read.trial.number: read for read in read_table(study).rows}
    for later, earlier in links(study).items():
        read = readings[later]
        assert read.trial.params == study.trials[earlier].params
        assert read.run.curve.steps.tolist() == list(range(1, int(read.run_cost) + 1))
        assert read.cost == len(read.trial.intermediate_values) < read.run_cost
        assert readings[earlier].continued_by == later


def test_the_best_paused_run_goes_on_when_none_has_finished():
    objective = Resumable(centre_is_best)
    study = four_paused(objective)
    study.optimize(objective, n_trials=1)
    assert (links(study), study.best_params) == ({4: 0}, {"x": 0.5})
    assert (resumed_from(study.best_trial), min(study.best_trial.intermediate_values)) == (0, 3)


def test_a_paused_run_goes_on_once_it_ranks_well():
    def rising(trial):
        x = trial.suggest_float("x", 0, 1)
        return lambda step: x * step / STEPS

    study, objective = create(pruner=pausing()), Resumable(rising)
    for x in [0.9, 0.2]:
        study.enqueue_trial({"x": x})
    study.optimize(objective, n_trials=2)
    runner_up = max(in_state(study.trials, "PRUNED"), key=lambda trial: trial.params["x"])
    for x in range(1, 5):
        poor = {step: x / 100 * step / STEPS for step in range(1, STEPS + 1)}
        study.add_trial(
            optuna.create_trial(
                value=poor[STEPS],
                params={"x": x / 100},
                distributions=runner_up.distributions,
                intermediate_values=poor,
            )
        )
    study.optimize(objective, n_trials=1)
    assert (links(study), role(study.trials[-1])) == ({6: runner_up.number}, "search")
    assert set(objective.trained.values()) == {1}


def test_no_two_workers_resume_the_same_run(sqlite):
    objective = Resumable(centre_is_best)
    name = four_paused(objective, storage=sqlite).study_name
    barrier, answers = threading.Barrier(4), []

    def work(seed):
        sampler = CABOILSampler(seed=seed)
        study = optuna.load_study(
            study_name=name, storage=sqlite, sampler=sampler, pruner=pausing()
        )
        trial = study.ask()
        barrier.wait()
        answers.append(resumed_from(trial))

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    resumed = [number for number in answers if number is not None]
    assert len(answers) == 4
    assert 0 in resumed
    assert len(resumed) == len(set(resumed))


def test_an_objective_that_starts_afresh_gets_right_results_and_one_warning():
    def objective(trial):
        curve = centre_is_best(trial)
        for step in range(1, STEPS + 1):
            trial.set_user_attr("cost", step)
            trial.report(curve(step), step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return curve(STEPS)

    study = four_paused(Resumable())
    with pytest.warns(UserWarning, match="started from the first step") as caught:
        study.optimize(objective, n_trials=12)
    assert len(caught) == 1
    assert (study.best_trial.number, len(study.best_trial.intermediate_values)) == (4, STEPS)
    for read in read_table(study).rows:
        assert read.run_cost == read.cost == read.run.curve.steps[-1]


def test_a_run_that_the_pruner_did_not_pause_is_never_resumed():
    def gives_up(trial):
        trial.report(trial.suggest_float("x", 0, 1), 1)
        trial.set_user_attr("cost", 1)
        raise optuna.TrialPruned

    study = run(gives_up, 3, pruner=pausing())
    study.optimize(Resumable(centre_is_best), n_trials=1)
    assert (role(study.trials[3]), links(study)) == ("leader", {})


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_run_keeps_its_values_or_is_not_resumed(asks_first):
    def narrower(trial):
        x = trial.suggest_float("x", 0.6, 1)
        return lambda step: x * step / STEPS

    objective = Resumable(centre_is_best, asks_first=asks_first)
    study = four_paused(objective)
    objective.curve = narrower
    study.optimize(objective, n_trials=1)
    assert links(study) == ({4: 0} if asks_first else {})
    assert (study.trials[4].params == study.trials[0].params) == asks_first


@pytest.mark.parametrize("seed", range(4))
def test_a_range_that_another_value_sets_does_not_change_a_resumed_run(seed):
    def nested(trial):
        width = trial.suggest_int("width", 16, 256)
        inner = trial.suggest_int("inner", 4, width)
        return lambda step: inner * step / STEPS

    study = run(Resumable(nested, asks_first=True), 25, CABOILSampler(seed=seed), pausing())
    assert study.best_trial.last_step == STEPS
    for later, earlier in links(study).items():
        assert study.trials[later].params == study.trials[earlier].params


@pytest.mark.parametrize(("failures", "resumed"), [(1, True), (2, False)])
def test_a_run_is_offered_once_more_after_its_resumption_fails(failures, resumed):
    def interrupted(trial):
        centre_is_best(trial)
        assert resumed_from(trial) == 0
        raise InterruptedError

    objective = Resumable(centre_is_best)
    study = four_paused(objective)
    study.optimize(interrupted, n_trials=failures, catch=InterruptedError)
    study.optimize(objective, n_trials=1)
    assert (study.best_params == {"x": 0.5}) == resumed


def test_a_resumed_trial_that_was_killed_is_taken_up_again():
    def ever_worse(trial):
        trial.suggest_float("x", 0, 1)
        return lambda step: -1 + step / STEPS / (1 + trial.number)

    objective = Resumable(ever_worse)
    study = four_paused(objective)
    assert resumed_from(study.ask()) == 0
    study.optimize(objective, callbacks=[CostBudget(9 * STEPS)])
    assert study.best_params == {"x": 0.5}


def test_an_enqueued_trial_starts_a_new_run():
    objective = Resumable(centre_is_best)
    study = four_paused(objective)
    study.enqueue_trial({"x": 0.5})
    study.optimize(objective, n_trials=1)
    assert min(study.trials[4].intermediate_values) == 1


def test_paused_runs_are_listed_by_promise():
    study = four_paused(Resumable(centre_is_best))
    by_promise = Endings(read_table(study).runs()).stopped_by_promise()
    by_distance = sorted(study.trials, key=lambda trial: abs(trial.params["x"] - 0.5))
    assert [run.number for run in by_promise] == [trial.number for trial in by_distance]


def test_without_resumable_nothing_is_resumed_and_the_format_stays():
    study = run(Resumable(), 15, pruner=CABOILPruner(max_steps=STEPS))
    assert (links(study), storage.check_format(study)) == ({}, keys.FIRST_FORMAT)
    assert resumed_from(optuna.trial.FixedTrial({})) is None


def test_under_another_sampler_a_warning_says_that_nothing_resumes():
    with pytest.warns(UserWarning, match="Under RandomSampler, a stopped run stays stopped"):
        study = run(Resumable(), 8, optuna.samplers.RandomSampler(0), pausing())
    assert links(study) == {}
    assert study.trials[0].last_step == STEPS


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="resumable must be True or False"):
        CABOILPruner(resumable="no")
    with pytest.raises(TypeError, match="takes the objective's Optuna trial"):
        resumed_from(3)


def test_a_pickled_study_goes_on_with_its_paused_runs():
    objective = Resumable(centre_is_best)
    study = pickle.loads(pickle.dumps(four_paused(objective)))
    study.optimize(objective, n_trials=1)
    assert links(study) == {4: 0}


@pytest.mark.parametrize(("held", "resumed"), [(0.5, {4: 0}), (0.9, {})])
def test_a_partial_fixed_sampler_resumes_only_a_run_with_its_values(held, resumed):
    objective = Resumable(centre_is_best)
    study = four_paused(objective)
    study.sampler = optuna.samplers.PartialFixedSampler({"x": held}, study.sampler)
    study.optimize(objective, n_trials=1)
    assert (links(study), study.best_params) == (resumed, {"x": held})
