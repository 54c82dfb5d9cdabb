import math

import numpy as np
import optuna
import pytest

from optuna_caboil import CABOILSampler
from optuna_caboil.analysis import compare_methods, plot_best_against_cost, plot_measures
from optuna_caboil.analysis._comparison import compare
from optuna_caboil.analysis.records import record_study
from tests.analysis.studies import failed, runs, study


def row(table, measure, method):
    (found,) = table[(table.measure == measure) & (table.method == method)].itertuples()
    return found


@pytest.mark.parametrize(("direction", "sign"), [("maximize", 1), ("minimize", -1)])
def test_the_three_measures_in_either_direction(direction, sign):
    def scaled(*pairs):
        return [[(sign * score, cost) for score, cost in pairs]]

    boil = runs("boil", scaled((2, 4), (6, 4), (5, 2)), direction=direction)
    ours = runs("caboil", scaled((4, 1), (8, 5), (9, 14)), direction=direction)
    table = compare_methods(ours + boil, targets=[sign * 6])

    # The horizon is 10, and both count as 2 until their first result.
    assert set(table.horizon) == {10}
    assert row(table, "area", "boil").median == pytest.approx(sign * (2 * 8 + 6 * 2) / 10)
    area = row(table, "area", "caboil")
    assert area.median == pytest.approx(sign * (2 * 1 + 4 * 5 + 8 * 4) / 10)
    assert area.improvement_percent == pytest.approx(100 * 2.6 / 2.8)
    cost = row(table, "cost_to_target", "caboil")
    assert (cost.median, cost.improvement_percent) == (6, 25)
    best = row(table, "final_best", "caboil")
    assert (best.median, best.improvement_percent) == (sign * 9, 50)
    assert not best.has_interval
    assert best.verdict.startswith("too few seeds")


def test_a_diverged_first_trial_spoils_only_its_own_runs_area():
    studies = runs(
        "a", [[(first, 1), (1, 1), (1, 2)] for first in (3, 5, 1e9)], direction="minimize"
    )
    area = row(compare_methods(studies), "area", "a")
    assert (area.low, area.median) == ((5 + 3 + 2) / 4, (5 + 5 + 2) / 4)
    assert area.high == pytest.approx(2e9 / 4)


def test_a_diverged_first_trial_spares_the_other_of_two_runs():
    sound, diverged = ([[(first, 1), (1, 1), (1, 2)]] for first in (3, 1e9))
    studies = runs("a", sound, direction="minimize") + runs("b", diverged, direction="minimize")
    assert row(compare_methods(studies), "area", "a").median == (3 + 3 + 2) / 4


def test_a_search_without_a_result_by_the_horizon_has_no_area():
    studies = runs("a", [[(1, 1), (2, 3)], [(1, 2), (3, 2)], [(9, 50)]])
    area = row(compare_methods(studies), "area", "a")
    assert (area.reached, area.runs, area.low) == (2, 3, -math.inf)
    (comparison,) = compare(list(map(record_study, studies[1:])))
    assert "area" not in [measure.key for measure in comparison.measures]
    assert any("no area under the curve" in note for note in comparison.notes)


@pytest.mark.parametrize("sets_cost", [False, True])
def test_it_is_noted_when_only_some_methods_pay_for_thinking(sets_cost):
    def objective(trial):
        if sets_cost:
            trial.set_user_attr("cost", 1.0)
        return trial.suggest_float("x", 0, 1)

    records = []
    for name, sampler in [("ours", CABOILSampler()), ("tpe", optuna.samplers.TPESampler())]:
        searched = optuna.create_study(study_name=name, sampler=sampler)
        searched.optimize(objective, n_trials=2)
        records.append(record_study(searched))
    (comparison,) = compare(records)
    assert any("costs of tpe are whole durations" in n for n in comparison.notes) != sets_cost


def test_long_names_that_differ_in_the_middle_stay_apart():
    names = [f"caboil,fidelity=null,kappa={kappa},n_startup_trials=10" for kappa in (1, 2)]
    boxes = plot_measures([run for name in names for run in runs(name, [[(1, 1)]])]).axes[0]
    first, second = (text.get_text() for text in boxes.get_yticklabels())
    assert "kappa=1" in first
    assert "kappa=2" in second


def test_runs_are_paired_by_seed_and_not_by_order():
    boil = runs("boil", [[(10 * seed, 1)] for seed in range(7)])
    ours = runs("caboil", [[(10 * seed + 1 + seed / 10, 1)] for seed in range(6)])
    best = row(compare_methods(boil + ours[::-1]), "final_best", "caboil")
    assert (best.pairs, best.wins, best.verdict) == (6, 6, "better")
    assert best.p_value == pytest.approx(2 / 64)


def test_runs_that_never_reach_a_target_are_counted():
    boil = runs("boil", [[(0.9, cost)] for cost in (5, 6, 7)])
    ours = runs("caboil", [[(0.9, 1)], [(0.5, 1)], [failed(1)]])
    table = compare_methods(boil + ours, targets=[0.85])
    cost = row(table, "cost_to_target", "caboil")
    assert (cost.runs, cost.reached, cost.median, cost.low) == (3, 1, math.inf, 1)
    assert (cost.wins, cost.losses) == (1, 2)
    assert math.isnan(cost.improvement_percent)
    assert row(table, "final_best", "caboil").median == 0.5
    boxes = plot_measures(boil + ours, targets=[0.85]).axes[0]
    assert boxes.get_xticklabels()[-1].get_text() == "never"


def test_a_float32_accuracy_reaches_its_own_target():
    accuracy = float(np.float32(0.88))
    assert accuracy < 0.88
    table = compare_methods(runs("a", [[(0.8799, 1), (accuracy, 2)]], targets=[0.88]))
    assert row(table, "cost_to_target", "a").median == 3


@pytest.mark.parametrize(
    "difference",
    [{"task": "other"}, {"metric": "f1"}, {"direction": "minimize"}, {"cost_unit": "USD"}],
)
def test_unlike_studies_are_not_compared(difference):
    studies = runs("boil", [[(1, 1)]]) + runs("caboil", [[(2, 1)]], **difference)
    assert set(compare_methods(studies).verdict) == {"baseline"}
    with pytest.raises(ValueError, match="cannot share a figure"):
        plot_best_against_cost(studies)


def test_the_baseline_can_be_chosen():
    studies = [run for method in ("a", "tpe", "z") for run in runs(method, [[(1, 1)]])]
    assert set(compare_methods(studies).baseline) == {"tpe"}
    assert set(compare_methods(studies, baseline="z").baseline) == {"z"}
    with pytest.raises(ValueError, match="'zz' is none of the methods: a, tpe, z"):
        compare_methods(studies, baseline="zz")


def test_names_give_method_and_seed_to_studies_without_labels():
    names = ["tpe-seed0", "tpe-seed1", "mine_seed=0", "mine_seed=1"]
    best = row(compare_methods([study(name, [(1, 1)]) for name in names]), "final_best", "mine")
    assert (best.baseline, best.pairs) == ("tpe", 2)


def test_runs_of_one_method_and_seed_are_told_apart_by_name():
    studies = [
        study(f"caboil-k{kappa}-seed{seed}", [(kappa, 1)], method="caboil", seed=seed)
        for kappa in (1, 2)
        for seed in (0, 1)
    ]
    best = row(compare_methods(studies), "final_best", "caboil-k2")
    assert (best.baseline, best.runs, best.wins) == ("caboil-k1", 2, 2)


def test_the_curve_is_the_median_over_seeds():
    studies = runs("a", [[(1, 1), (9, 4)], [(2, 2), (3, 1)], [(5, 4)]], cost_unit="s")
    (axes,) = plot_best_against_cost(studies).axes
    np.testing.assert_array_equal(axes.lines[0].get_xdata(), [1, 2, 3, 4, 5])
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), [math.nan, 1, 1, 3, 5])
    assert axes.get_xlabel() == "Cumulative cost (s)"
