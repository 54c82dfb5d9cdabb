"""Statistics over seeds. They use only order, so a run that never got there can be infinite."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats

# With fewer, neither the interval reaches 95% nor can the test reach p < 0.05: 2 / 2**5 > 0.05.
ENOUGH_SEEDS = 6
FEWEST_FOR_MEDIAN = 3  # Of two searches, there is none until both have a result.


def median_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The median over the first axis, and the ends of its distribution-free 95% interval.

    The ends are the k-th lowest and highest values, with k as large as leaves the true median
    between them with at least 95% probability. With too few values they are the whole range.
    """
    ordered = np.sort(values, axis=0)
    count = len(ordered)
    k = max(int(stats.binom.ppf(0.025, count, 0.5)), 1)
    median = ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2
    return median, ordered[k - 1], ordered[count - k]


@dataclass(frozen=True)
class PairedTest:
    pairs: int
    wins: int
    losses: int
    p_value: float
    verdict: str


def signed_rank_test(ours: np.ndarray, baseline: np.ndarray) -> PairedTest:
    """Wilcoxon's two-sided test on paired values, of which the higher is the better.

    Tied pairs are left out, as Wilcoxon did. Two equal infinities are a tie, and an infinite
    difference ranks above every finite one.
    """
    differ = ~np.isclose(ours, baseline, rtol=1e-12, atol=0)
    # Rounded, so that 0.3 - 0.2 and 0.2 - 0.1 share a rank.
    gains = np.array([float(f"{gain:.9g}") for gain in ours[differ] - baseline[differ]])
    pairs, wins, losses = len(ours), int(np.sum(gains > 0)), int(np.sum(gains < 0))
    p_value = math.nan
    if pairs == 0:
        verdict = "no seed in common with the baseline"
    elif len(gains) == 0:
        verdict = "all ties"
    elif pairs < ENOUGH_SEEDS:
        verdict = f"too few seeds to test ({pairs}; it takes {ENOUGH_SEEDS})"
    else:
        ranks = np.sign(gains) * stats.rankdata(np.abs(gains))
        p_value = float(stats.wilcoxon(ranks).pvalue)
        side = "better" if ranks.sum() > 0 else "worse"
        verdict = side if p_value < 0.05 else "no significant difference"
        if len(gains) < ENOUGH_SEEDS:
            verdict = f"too many ties to tell ({pairs - len(gains)} of {pairs})"
    return PairedTest(pairs, wins, losses, p_value, verdict)
