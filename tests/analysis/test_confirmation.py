import math

import numpy as np
import pytest
from scipy import stats

from optuna_caboil.analysis.confirmation import Estimate, estimate, standings, verdict, wanted_runs


def table(*rows):
    return {contender: dict(enumerate(row)) for contender, row in enumerate(rows)}


def test_the_interval_is_students_and_a_choice_widens_only_its_lower_end():
    values = [1.0, 2.5, 1.5, 4.0]
    low, high = stats.ttest_1samp(values, 0).confidence_interval(0.9)
    assert estimate(values).interval == pytest.approx((low, high))
    lower = stats.ttest_1samp(values, 0).confidence_interval(0.975).low
    assert estimate(values, best_of=4).interval == pytest.approx((lower, high))
    assert estimate([3.0]) == (3.0, None)
    assert Estimate(2.0, (0.0, 3.0)).times(-1) == (-2.0, (-3.0, 0.0))


def test_the_interval_holds_for_the_luckiest_of_equals():
    rng = np.random.default_rng(0)
    found = [verdict(table(*rng.normal(size=(4, 5)).tolist())) for _ in range(400)]
    assert np.mean([v.score.mean for v in found]) > 0.3  # The winner's curse.
    assert np.mean([v.score.interval[0] <= 0 <= v.score.interval[1] for v in found]) > 0.9


def test_the_winner_is_best_by_the_mean_and_its_gain_is_paired():
    found = verdict(table([9.0, 1.0, 2.0], [5.0, 15.0, 25.0], [4.0, 14.0, 24.0]), baseline=2)
    assert (found.winner, found.values, found.score.mean) == (1, [5.0, 15.0, 25.0], 15.0)
    assert found.gain == (1.0, (1.0, 1.0))


def test_a_clear_loser_is_dropped_but_a_close_rival_and_the_baseline_go_on():
    scores = table([5.0, 6.0], [5.5, 5.0], [1.0, 2.1], [0.0, 1.1])
    assert wanted_runs(scores, 4, baseline=3) == [(0, 2), (1, 2), (3, 2), (0, 3), (1, 3), (3, 3)]
    assert standings(table([5.0], [1.0])).remaining == [0, 1]


def test_only_whole_rounds_count():
    scores = {0: {0: 1.0, 1: 9.0, 2: 9.0}, 1: {0: 2.0, 2: 0.0}}
    found = verdict(scores)
    assert (found.winner, found.rounds, found.score) == (1, 1, (2.0, None))
    assert wanted_runs(scores, 3) == [(1, 1)]
    assert verdict({0: {0: 1.0}, 1: {}}) is None


def test_a_failure_counts_as_the_worst_score_when_choosing():
    assert verdict(table([6.0, math.nan, 6.0], [5.0, 5.5, 7.0], [0.0, 9.0, 1.0])).winner == 1
    far_ahead = verdict(table([9.0, math.nan, 9.0], [1.0, 1.0, 1.0]))
    assert (far_ahead.winner, far_ahead.values, far_ahead.rounds) == (0, [9.0, 9.0], 3)
    assert verdict(table([math.nan], [1.0])).winner == 1
    assert verdict(table([math.nan], [math.nan])) is None


def test_one_lucky_run_among_failures_does_not_win():
    scores = table([0.85, *[math.nan] * 4], [0.80, 0.81, 0.80, 0.81, 0.80])
    assert verdict(scores, baseline=1).winner == 1
