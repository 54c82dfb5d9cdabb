import itertools
import math

import numpy as np
import pytest

from optuna_caboil.analysis._comparison import median_interval, signed_rank_test


def p_by_enumeration(signed_ranks):
    """The share of all ways to sign these ranks whose sum is at least as far from zero."""
    ranks = np.abs(signed_ranks)
    sums = [abs(np.dot(signs, ranks)) for signs in itertools.product((-1, 1), repeat=len(ranks))]
    return np.mean(np.array(sums) >= abs(sum(signed_ranks)))


@pytest.mark.parametrize(("count", "low", "high"), [(6, 1, 6), (10, 2, 9), (20, 6, 15)])
def test_interval_is_the_narrowest_pair_of_ranks_with_95_percent(count, low, high):
    def coverage(k):
        return sum(math.comb(count, i) for i in range(k, count - k + 1)) / 2**count

    assert coverage(low) >= 0.95 > coverage(low + 1)
    shuffled = np.random.default_rng(0).permutation(count) + 1.0
    assert median_interval(shuffled) == ((count + 1) / 2, low, high)


def test_infinite_values_keep_their_place_in_the_order():
    assert median_interval(np.array([3, math.inf, 1, math.inf, 2])) == (3, 1, math.inf)
    assert median_interval(np.array([1, math.inf]))[0] == math.inf


def test_p_without_ties():
    # The negative ranks sum to 3. Five of the 256 sign patterns do no worse: {}, 1, 2, 3, 1+2.
    test = signed_rank_test(np.array([-1.0, -2, 3, 4, 5, 6, 7, 8]), np.zeros(8))
    assert test.p_value == pytest.approx(2 * 5 / 256)
    assert (test.wins, test.losses, test.verdict) == (6, 2, "better")


def test_p_with_tied_differences_and_tied_pairs():
    ours = np.array([0.3, 0.2, 0.1, 0.9, 0.8, 0.2, 0.7, 0.5])
    base = np.array([0.2, 0.1, 0.2, 0.7, 0.5, 0.6, 0.2, 0.5])
    test = signed_rank_test(ours, base)
    assert test.p_value == pytest.approx(p_by_enumeration([2, 2, -2, 4, 5, -6, 7]))
    assert (test.pairs, test.wins, test.losses) == (8, 5, 2)
    assert test.verdict == "no significant difference"


def test_an_unreached_target_is_the_largest_loss_and_two_are_a_tie():
    never = -math.inf
    ours = np.array([never, never, never, -2, -3, -4, -9, -5])
    base = np.array([-1, -9, never, -1, -1, -1, -5, -10])
    test = signed_rank_test(ours, base)
    assert test.p_value == pytest.approx(p_by_enumeration([-6.5, -6.5, -1, -2, -3, -4, 5]))
    assert (test.wins, test.losses) == (1, 6)


@pytest.mark.parametrize(
    ("gains", "verdict"),
    [
        ([], "no seed in common with the baseline"),
        ([0] * 8, "all ties"),
        ([1, 2, 3, 4, 5], "too few seeds to test (5; it takes 6)"),
        ([1, 2, 3, 0, 0, 0, 0], "too many ties to tell (4 of 7)"),
        ([-1, -2, -3, -4, -5, -6], "worse"),
    ],
)
def test_verdicts_are_words(gains, verdict):
    assert signed_rank_test(np.array(gains, float), np.zeros(len(gains))).verdict == verdict
