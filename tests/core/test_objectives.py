import math
import time

import numpy as np
import optuna
import pytest
import torch
from optuna.trial import TrialState

from optuna_caboil import (
    CABOILPruner,
    CABOILSampler,
    CostBudget,
    StopWhenSettled,
    report,
    resumed_from,
    should_prune,
)
from optuna_caboil.study import reports, storage
from optuna_caboil.study.reports import reports_of, steps_of
from optuna_caboil.study.table import read_table
from optuna_caboil.study.winner import front_trials
from tests.core.problems import in_state, params, set_constraint

STEPS = 16
BOTH = ("maximize", "minimize")


def create(sampler=None, directions=BOTH, pruner=None, **options):
    return optuna.create_study(
        directions=list(directions),
        sampler=sampler or CABOILSampler(seed=0),
        pruner=pruner or CABOILPruner(max_steps=STEPS),
        **options,
    )


def train(trial, top, size, arrange=lambda *values: values, known=True):
    for step in range(1, STEPS + 1):
        score = top * (1 - math.exp(-step / 2))
        trial.set_user_attr("cost", float(step))
        report(trial, arrange(score, size if known else None), step)
        if step < STEPS and should_prune(trial):
            raise optuna.TrialPruned
    return arrange(score, size)


def trade(trial, **options):
    """The front has x = 0.3, and a score of the root of the size."""
    size, x = trial.suggest_float("size", 0.05, 1), trial.suggest_float("x", 0, 1)
    return train(trial, math.sqrt(size) * math.exp(-4 * (x - 0.3) ** 2), size, **options)


def share_of_the_best_area(points):
    sizes = np.linspace(0.05, 1, 200)
    reached = [max((top for top, own in points if own <= size), default=0) for size in sizes]
    return np.sum(reached) / np.sqrt(sizes).sum()


def run_at(study, top, size, **options):
    study.enqueue_trial({"size": size})
    study.optimize(lambda t: train(t, top, t.suggest_float("size", 0, 1), **options), n_trials=1)
    return study.trials[-1]


def with_a_front(**options):
    study = create(optuna.samplers.RandomSampler(0))
    for top, size in [(0.5, 0.2), (0.7, 0.4), (0.9, 0.6), (1.0, 0.8)]:
        assert run_at(study, top, size, **options).state == TrialState.COMPLETE
    return study


@pytest.mark.parametrize("known", [True, False])
@pytest.mark.parametrize(
    ("top", "size", "lost_to"), [(0.1, 0.02, None), (0.6, 0.3, None), (0.6, 0.7, 2), (0.3, 0.3, 0)]
)
def test_a_run_is_stopped_only_behind_one_that_is_no_larger(top, size, lost_to, known):
    trial = run_at(with_a_front(known=known), top, size, known=known)
    if lost_to is None:
        assert trial.values == pytest.approx([top, size], rel=1e-3)
    else:
        assert f"behind trial {lost_to} " in trial.user_attrs["stop_reason"]
        assert max(steps_of(trial)) <= STEPS / 2 + 1


@pytest.mark.parametrize(("second", "is_stopped"), [(0.4, True), (1.2, False)])
def test_of_two_scores_that_learn_a_run_must_lose_on_both(second, is_stopped):
    study = create(optuna.samplers.RandomSampler(0), ["maximize"] * 2)
    run_at(study, 1.0, 0.5, arrange=lambda score, _: (score, score))
    trial = run_at(study, 0.4, 0.6, arrange=lambda score, _: (score, second * score / 0.4))
    assert (trial.state == TrialState.PRUNED) == is_stopped


def test_it_finds_more_of_the_front_than_random_search_for_the_same_cost():
    def found(sampler, pruner):
        study = create(sampler, pruner=pruner)
        study.optimize(trade, callbacks=[CostBudget(10 * STEPS)])
        assert 10 * STEPS <= read_table(study).tally.total < 11 * STEPS
        assert {t.number for t in front_trials(study)} == {t.number for t in study.best_trials}
        return share_of_the_best_area([trial.values for trial in study.best_trials])

    ours = [found(CABOILSampler(seed=seed), None) for seed in range(2)]
    nop = optuna.pruners.NopPruner()
    theirs = [found(optuna.samplers.RandomSampler(seed), nop) for seed in range(10)]
    assert np.mean(ours) > max(0.8, np.mean(theirs) + 0.07)


@pytest.mark.parametrize(
    ("directions", "arrange"),
    [
        (("minimize", "maximize"), lambda score, size: (3 - 100 * score, -size / 1024)),
        (("minimize", "maximize"), lambda score, size: (size, score)),
    ],
    ids=["other units", "other order"],
)
def test_units_directions_and_order_change_no_proposal(directions, arrange):
    plain, other = create(), create(directions=directions)
    for study, objective in (plain, trade), (other, lambda trial: trade(trial, arrange=arrange)):
        study.optimize(objective, n_trials=7)
        study.enqueue_trial({"size": 1.0, "x": 1.0})  # A poor run, so that one is stopped.
        study.optimize(objective, n_trials=3)
    assert params(other, "size") == pytest.approx(params(plain, "size"))
    assert [steps_of(t) for t in other.trials] == [steps_of(t) for t in plain.trials]
    assert in_state(other.trials, "PRUNED")


@pytest.mark.parametrize("count", [3, 4])
def test_further_objectives_are_searched_by_the_model(count):
    def objective(trial):
        speed = trial.suggest_float("speed", 0, 1)
        return trade(trial, arrange=lambda *values: (*values, speed, 1 - speed)[:count])

    study = create(directions=[*BOTH, "minimize", "minimize"][:count])
    study.optimize(objective, n_trials=8)
    assert all(math.isfinite(t.user_attrs["acquisition_value"]) for t in study.trials[3:])


@pytest.mark.parametrize(
    ("count", "options", "message"),
    [(5, {}, "at most 4 objectives"), (2, {"fidelity": "epochs"}, "fidelity='epochs' is the")],
)
def test_what_cannot_work_is_refused_before_any_training(count, options, message):
    study = create(CABOILSampler(**options), ["minimize"] * count, optuna.pruners.NopPruner())
    with pytest.raises(ValueError, match=message):
        study.optimize(lambda trial: pytest.fail("It trained."), n_trials=1)
    assert not in_state(study.trials, "RUNNING")


def test_a_tolerance_cannot_judge_a_front():
    with pytest.raises(ValueError, match="StopWhenSettled judges one objective"):
        create().optimize(trade, n_trials=2, callbacks=[StopWhenSettled(0.1)])


def test_constraints_failures_a_default_and_workers_work_as_with_one_objective():
    def objective(trial):
        set_constraint(trial, "size", trial.suggest_float("size", 0.05, 1) - 0.6)
        if trial.suggest_float("x", 0, 1) > 0.6:
            raise ArithmeticError
        return trade(trial)

    study = create(CABOILSampler(seed=0, default_params={"size": 0.3, "x": 0.1}))
    study.optimize(objective, n_trials=14, n_jobs=2, catch=ArithmeticError)
    default = next(t for t in study.trials if "caboil:baseline" in t.system_attrs)
    assert (default.params, default.state) == ({"size": 0.3, "x": 0.1}, TrialState.COMPLETE)
    assert len(front := front_trials(study)) >= 2
    assert max(trial.values[1] for trial in front) <= 0.6
    assert len(in_state(study.trials, "FAIL")) < 7


def test_a_warm_start_knows_both_objectives_and_serves_a_study_of_one():
    earlier = create(optuna.samplers.RandomSampler(0), pruner=optuna.pruners.NopPruner())
    earlier.optimize(trade, n_trials=40)
    warm = create(CABOILSampler(seed=0, warm_start=earlier))
    warm.optimize(trade, n_trials=7)
    best = max(earlier.trials, key=lambda trial: trial.values[0])
    assert warm.trials[0].params == best.params
    assert np.median(np.abs(np.array(params(warm, "x")[2:]) - 0.3)) < 0.12
    single = create(CABOILSampler(warm_start=earlier), ["maximize"])
    single.optimize(lambda trial: trade(trial, arrange=lambda score, _: score), n_trials=1)
    assert single.best_params == best.params
    assert list(single.best_trial.intermediate_values) == [*range(1, STEPS + 1)]


def test_the_pruner_works_beside_tpe_and_optuna_plots_the_front():
    study = create(optuna.samplers.TPESampler(seed=0, n_startup_trials=4))
    study.optimize(trade, n_trials=14)
    assert in_state(study.trials, "PRUNED")
    _, best = optuna.visualization.plot_pareto_front(study).data
    assert len(best.x) == len(study.best_trials)


def test_a_paused_run_is_one_curve_with_its_successor():
    study = create(pruner=CABOILPruner(max_steps=STEPS, resumable=True))
    lead = study.ask({"size": optuna.distributions.FloatDistribution(0, 1)})
    study.tell(lead, train(lead, 1.0, 0.1))
    paused = run_at(study, 0.5, 0.9)
    assert paused.state == TrialState.PRUNED
    # Among so many poorer runs, the paused one ranks well.
    study.pruner, pruner = optuna.pruners.NopPruner(), study.pruner
    for index in range(6):
        run_at(study, 0.1, 0.2 + index / 10)
    study.pruner = pruner
    assert resumed_from(study.ask()) == paused.number


@pytest.mark.parametrize("values", [[math.nan, 1], [0.5, math.inf]])
def test_a_value_that_is_not_finite_stops_the_run_at_once(values):
    study = create()
    trial = study.ask()
    report(trial, [0.1, 1], 0)
    report(trial, values, 1)
    assert should_prune(trial)
    assert study.trials[0].user_attrs["stop_reason"].startswith("diverged")


@pytest.mark.parametrize("seed", range(2))
def test_small_and_large_models_are_tried_with_good_rates(seed):
    def objective(trial):
        width = trial.suggest_int("width", 8, 256, log=True)
        miss = math.log10(trial.suggest_float("lr", 1e-4, 1, log=True) / 0.004)
        return train(trial, (0.9 - 1.2 / width**0.6) * math.exp(-(miss**2)), 800 * width)

    study = create(CABOILSampler(seed=seed))
    study.optimize(objective, callbacks=[CostBudget(12 * STEPS)])
    good = [trial.params["width"] for trial in study.trials if 0.002 < trial.params["lr"] < 0.008]
    assert min(good) < 14
    assert max(good) > 70


def test_reports_are_stored_in_format_3_and_a_steps_first_counts(sqlite):
    study = create(storage=sqlite)
    trial = study.ask()
    report(trial, np.array([0.5, 2], np.float32), 0)
    report(trial, (torch.tensor(0.75), None), np.int64(1))
    report(trial, [None, None], 2)
    with pytest.warns(UserWarning, match="Step 1 was reported already"):
        report(trial, [9, 9], 1)
    assert [reports_of(study.trials[0], k) for k in (0, 1)] == [{0: 0.5, 1: 0.75}, {0: 2}]
    assert storage.check_format(study) == 3


def test_a_long_run_does_not_read_its_reports_back_at_each_step(monkeypatch):
    study, reads = create(pruner=CABOILPruner(max_steps=1000)), []
    read = reports._stored
    monkeypatch.setattr(reports, "_stored", lambda trial: reads.append(trial) or read(trial))
    trial = study.ask()
    for step in range(1000):
        report(trial, [step, 2], step)
        assert not should_prune(trial)
    assert len(reads) < 200
    assert len(steps_of(study.trials[0])) == 1000


def test_storing_reports_is_think_time_and_not_cost():
    class SlowStorage(optuna.storages.InMemoryStorage):
        def set_trial_system_attr(self, *arguments):
            time.sleep(0.02)
            super().set_trial_system_attr(*arguments)

    study = create(storage=SlowStorage())
    trial = study.ask()
    for step in range(10):
        report(trial, [step, 2], step)
    attrs = study.tell(trial, [9, 2]).user_attrs
    assert attrs["think_seconds"] >= 0.2
    assert attrs["cost"] <= study.trials[0].duration.total_seconds() - 0.2


def named_study(names, directions=BOTH, **options):
    study = create(directions=directions, **options)
    study.set_metric_names(names)
    return study


def test_a_warm_start_matches_objectives_by_their_names():
    earlier = named_study(["size", "score"], BOTH[::-1], sampler=optuna.samplers.RandomSampler(0))
    earlier.optimize(lambda trial: trade(trial, arrange=lambda *both: both[::-1]), n_trials=30)
    best = max(in_state(earlier.trials, "COMPLETE"), key=lambda trial: trial.values[1])
    warm = named_study(["score", "latency"], sampler=CABOILSampler(seed=0, warm_start=earlier))
    warm.optimize(trade, n_trials=1)
    assert warm.trials[0].params == best.params
    assert [(old.objective, old.params) for old in warm.sampler._known(warm).sources] == [
        (0, best.params)
    ]
    unrelated = named_study(["bleu", "latency"], sampler=CABOILSampler(warm_start=earlier))
    with pytest.warns(UserWarning, match="metrics size, score, and none of bleu, latency"):
        unrelated.optimize(trade, n_trials=1)


def test_a_retry_does_not_inherit_the_reports():
    study = create()
    report(study.ask(), [0.5, 2], 0)
    attrs = study.trials[0].system_attrs | {"retry_history": [0]}
    assert steps_of(optuna.create_trial(state=TrialState.WAITING, system_attrs=attrs)) == []


@pytest.mark.parametrize(
    ("values", "step", "message"),
    [(0.5, 0, "has 2 objectives"), ([1, "a"], 0, "must be numbers"), ([1, 2], -1, "negative")],
)
def test_a_bad_report_is_refused_with_its_cause(values, step, message):
    with pytest.raises((ValueError, TypeError), match=message):
        report(create().ask(), values, step)


def test_another_pruner_stops_nothing_and_says_so_and_a_fixed_trial_just_trains():
    with pytest.warns(UserWarning, match="MedianPruner cannot judge several") as caught:
        create(pruner=optuna.pruners.MedianPruner()).optimize(trade, n_trials=2)
    assert len(caught) == 1
    fixed = optuna.trial.FixedTrial({"size": 1, "x": 0.3})
    assert trade(fixed) == pytest.approx((1, 1), rel=1e-3)
