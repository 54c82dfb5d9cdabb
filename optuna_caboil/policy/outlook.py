"""What spending as much again is expected to add to the best score.

While the best few scores lie far apart, the next good run is apt to pass them by much. So the gain
is taken to be a share of their spread. ``benchmarks.settling`` measures how well the shares hold.
"""

import heapq
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_caboil.policy.agreement import Likeness, agreement
from optuna_caboil.policy.learning import has_learnt
from optuna_caboil.policy.runs import Outcome, Run

_LEADERS = 9  # The spread of fewer is too often small by chance.
_LEAST_FULL_RUNS = 10  # Before that, a search has seen too little of its space.
_BLOWN_UP = 20  # In usual gaps to the best. A wider spread comes from runs whose loss blew up.
_EXPECTED_SHARE = 0.17  # Of the spread: the mean gain in the benchmarks' searches.
_LIKELY_SHARE = 0.35  # About four in five of those searches gained less.


class Outlook(NamedTuple):
    """What spending as much again adds to the best score, in the metric's unit. Never negative."""

    expected_gain: float
    likely_most: float  # A gain that it is unlikely to pass.


def foresee(runs: Sequence[Run]) -> Outlook | None:
    """The outlook after these ended runs, or None if they are too few or none has learnt."""
    found = agreement(runs)
    scored = [run for run in runs if not math.isnan(found.score(run))]
    has_best = any(run.outcome is Outcome.FINISHED for run in scored)
    if not has_best or len(scored) < _LEADERS or _full_runs(runs) < _LEAST_FULL_RUNS:
        return None
    leaders = heapq.nlargest(_LEADERS, scored, key=found.score)
    if not has_learnt(scored, leaders, curves_are_scores=found.likeness >= Likeness.CLOSE):
        return None
    spread = _spread(np.array([found.score(run) for run in leaders]))
    return Outlook(_EXPECTED_SHARE * spread, _LIKELY_SHARE * spread)


def _spread(scores: np.ndarray) -> float:
    """How far, on average, these falling scores lie above the last."""
    usual_gap = scores[0] - np.median(np.unique(scores))
    return float(min(np.mean(scores[:-1] - scores[-1]), _BLOWN_UP * usual_gap))


def _full_runs(runs: Sequence[Run]) -> float:
    """How much was trained. A stopped run counts by its steps, so no costs are needed."""
    longest = max((run.curve.length for run in runs if run.curve), default=0)
    stopped = [run.curve.length for run in runs if run.outcome is Outcome.STOPPED and run.curve]
    finished = sum(run.outcome is Outcome.FINISHED for run in runs)
    return finished + sum(stopped) / max(longest, 1)
