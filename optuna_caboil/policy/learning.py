"""Whether a search's best runs have learnt, or are only the luckiest at chance level.

Both have scores that lie close together, so without this a search for a late learner would look
settled. Nothing here depends on the metric's unit. When in doubt, the answer is no.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.stats import rankdata

from optuna_caboil.policy.runs import Curve, Outcome, Run

_LEAST_REPORTS = 5  # Over fewer, noise often rises and hardly wobbles.
_FIRST_RUNS = 20  # Later ones are chosen for being good, and may start high.
_CLEAR_LEAD = 6.0  # In wobbles. The luckiest of thousands of reports of noise leads by about 4.
_BY_CHANCE = 1e-4  # Small, as the question is asked again after each trial.
_MOST_RUNS = 200  # More would only slow the check.
_TERMS = 3  # Of a parabola, which can follow a slope or a peak.


def has_learnt(runs: Sequence[Run], leaders: Sequence[Run], *, curves_are_scores: bool) -> bool:
    """Judge the best few of the runs that have a score."""
    finished = _curves([run for run in runs if run.outcome is Outcome.FINISHED][-_MOST_RUNS:])
    best = _curves(leaders)
    if not (curves_are_scores and finished and best):
        return _scores_follow_a_parameter(runs)
    start = np.quantile([run.curve.first for run in runs if run.curve][:_FIRST_RUNS], 0.25)
    lead = np.median([curve.peak for curve in best]) - start
    if lead <= _CLEAR_LEAD * np.median([curve.wobble for curve in finished]):
        return False
    # Some curves never rise, such as those of the folds of a cross-validation.
    return 2 * sum(curve.rises for curve in best) > len(best) or _scores_follow_a_parameter(runs)


def _curves(runs: Sequence[Run]) -> list[Curve]:
    return [run.curve for run in runs if run.curve and len(run.curve.steps) >= _LEAST_REPORTS]


def _scores_follow_a_parameter(runs: Sequence[Run]) -> bool:
    # A repeated configuration that repeats its score is no new evidence.
    thinned = runs[:: math.ceil(len(runs) / _MOST_RUNS)]
    distinct = {(frozenset(run.config.items()), run.peak): run for run in thinned}.values()
    names = {name for run in distinct for name in run.config}
    return any(
        _chance_of_fit([(run.config[name], run.peak) for run in distinct if name in run.config])
        < _BY_CHANCE / len(names)
        for name in names
    )


def _chance_of_fit(pairs: Sequence[tuple[float, float]]) -> float:
    """The chance that a parabola fits the ranks of noise as well as these: an F test."""
    values, scores = rankdata(pairs, axis=0).T
    if len(pairs) <= _TERMS or np.ptp(scores) == 0:
        return 1.0
    terms = np.vander(values / len(pairs), _TERMS)
    unexplained = np.var(scores - terms @ np.linalg.lstsq(terms, scores, rcond=None)[0])
    # Few ranks fit exactly by chance: one of their orders rises, and one falls.
    least = 2 / math.factorial(len(pairs))
    return max(least, float(unexplained / np.var(scores)) ** ((len(pairs) - _TERMS) / 2))
