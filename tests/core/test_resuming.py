"""Runs that are paused, and go on in a later trial."""

import math
import pickle
import threading

import optuna
import pytest

from optuna_caboil import CABOILPruner, CABOILSampler, CostBudget, resumed_from
from optuna_caboil.policy.pausing import Pause, resume_cost_in_steps
from optuna_caboil.study import costs, keys, paused, storage
from optuna_caboil.study.trials import read_trials
from tests.core.problems import create, in_state, role, run
from tests.core.resumable import STEPS, Resumable, centre_is_best, links, pausing


@pytest.mark.parametrize("first_step", [0, 1])
@pytest.mark.parametrize("asks_first", [False, True])
def test_a_search_trains_no_step_twice_and_reads_each_run_as_one(asks_first, first_step):
    objective = Resumable(asks_first=asks_first, first_step=first_step)
    study = run(objective, 25, CABOILSampler(seed=1), pausing())
    assert set(objective.trained.values()) == {1}
    assert costs.total_cost(study.trials) == objective.trained.total()
    assert study.best_value > 0.95
    assert links(study)
    readings = {read.trial.number: read for read in read_trials(study.trials, 1).trials}
    for later, earlier in links(study).items():
        read = readings[later]
        assert read.trial.params == study.trials[earlier].params
        assert read.run.curve.steps.tolist() == list(range(1, int(read.run_cost) + 1))
        assert read.cost == len(read.trial.intermediate_values) < read.run_cost
        assert readings[earlier].continued_by == later


def test_the_leader_of_four_short_runs_is_the_first_to_finish():
    study = run(Resumable(centre_is_best), 5, pruner=pausing())
    assert [trial.last_step for trial in study.trials] == [4, 2, 2, 2, STEPS]
    assert study.trials[0].user_attrs["stop_reason"].startswith("waiting")
    assert (links(study), study.best_params) == ({4: 0}, {"x": 0.5})
    assert resumed_from(study.best_trial) == 0


def test_a_small_budget_is_not_spent_on_short_runs():
    study = create(pruner=pausing())
    study.optimize(Resumable(centre_is_best), callbacks=[CostBudget(7)])
    assert [trial.last_step for trial in study.trials] == [4, STEPS]


def test_a_slow_start_up_means_fewer_pauses():
    def resumptions(start_up):
        searches = (
            run(Resumable(start_up=start_up), 30, CABOILSampler(seed=seed), pausing())
            for seed in range(3)
        )
        return [study.trials[number] for study in searches for number in links(study)]

    quick, slow = resumptions(0), resumptions(STEPS)
    assert len(slow) < len(quick)
    assert {role(trial) for trial in slow} == {"leader"}


def test_a_paused_run_goes_on_once_it_ranks_well():
    def rising(trial):
        x = trial.suggest_float("x", 0, 1)
        return lambda step: x * step / STEPS

    study, objective = create(pruner=pausing()), Resumable(rising)
    for x in [0.2, 0.1, 0.15, 0.9, 0.89, 0.88]:
        study.enqueue_trial({"x": x})
    study.optimize(objective, n_trials=6)
    runner_up = max(in_state(study.trials, "PRUNED"), key=lambda trial: trial.params["x"])
    for x in range(1, 15):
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
    assert (links(study), role(study.trials[-1])) == ({20: runner_up.number}, "search")
    assert set(objective.trained.values()) == {1}


def test_no_two_workers_resume_the_same_run(sqlite):
    objective = Resumable(centre_is_best)
    name = run(objective, 4, pruner=pausing(), storage=sqlite).study_name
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

    with pytest.warns(UserWarning, match="started from the first step") as caught:
        study = run(objective, 25, pruner=pausing())
    assert len(caught) == 1
    assert (study.best_trial.number, study.best_trial.last_step) == (4, STEPS)
    for read in read_trials(study.trials, 1).trials:
        assert read.run_cost == read.cost == read.run.curve.length


def test_a_run_that_the_pruner_did_not_pause_is_never_resumed():
    def gives_up(trial):
        trial.report(trial.suggest_float("x", 0, 1), 1)
        trial.set_user_attr("cost", 1)
        raise optuna.TrialPruned

    study = run(gives_up, 4, pruner=pausing())
    study.optimize(Resumable(centre_is_best), n_trials=1)
    assert (role(study.trials[4]), links(study)) == ("leader", {})


@pytest.mark.parametrize("asks_first", [False, True])
def test_a_run_keeps_its_values_or_is_not_resumed(asks_first):
    def narrower(trial):
        x = trial.suggest_float("x", 0.6, 1)
        return lambda step: x * step / STEPS

    objective = Resumable(centre_is_best, asks_first=asks_first)
    study = run(objective, 4, pruner=pausing())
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

    study = run(Resumable(nested, asks_first=True), 5, CABOILSampler(seed=seed), pausing())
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
    study = run(objective, 4, pruner=pausing())
    study.optimize(interrupted, n_trials=failures, catch=InterruptedError)
    study.optimize(objective, n_trials=1)
    assert (study.best_params == {"x": 0.5}) == resumed


def test_a_resumed_trial_that_was_killed_is_taken_up_again():
    def ever_worse(trial):
        trial.suggest_float("x", 0, 1)
        return lambda step: step / STEPS / (1 + trial.number)

    objective = Resumable(ever_worse)
    study = run(objective, 4, pruner=pausing())
    assert resumed_from(study.ask()) == 0
    study.optimize(objective, callbacks=[CostBudget(4 * STEPS)])
    assert study.best_params == {"x": 0.5}


def test_only_a_second_fresh_start_turns_pausing_off():
    afresh, went_on = Pause(1.0, went_on=False), Pause(1.0, went_on=True)
    assert resume_cost_in_steps([afresh]) == resume_cost_in_steps([afresh, afresh, went_on]) == 1
    assert resume_cost_in_steps([went_on, afresh, afresh]) == math.inf


def test_an_enqueued_trial_starts_a_new_run():
    objective = Resumable(centre_is_best)
    study = run(objective, 4, pruner=pausing())
    study.enqueue_trial({"x": 0.5})
    study.optimize(objective, n_trials=1)
    assert min(study.trials[4].intermediate_values) == 1


def test_paused_runs_are_listed_by_promise():
    study = run(Resumable(centre_is_best), 4, pruner=pausing())
    by_distance = sorted(study.trials, key=lambda trial: abs(trial.params["x"] - 0.5))
    assert paused.by_promise(study) == [trial.number for trial in by_distance]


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
    study = pickle.loads(pickle.dumps(run(objective, 4, pruner=pausing())))
    study.optimize(objective, n_trials=1)
    assert links(study) == {4: 0}
