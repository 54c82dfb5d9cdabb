"""How the values that an objective reports relate to the one that it returns."""

import enum
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_caboil.policy.runs import Curve, Outcome, Run

_RECENT = 50
_SINGLE_PRECISION = 1e-6


class Likeness(enum.IntEnum):
    """From the least alike to the most."""

    OTHER_METRIC = enum.auto()
    UNCLEAR = enum.auto()  # They differ, and too few runs have finished to say how.
    CLOSE = enum.auto()  # Such as an average of the last few.
    SAME = enum.auto()


class Agreement(NamedTuple):
    likeness: Likeness
    returns_last: bool  # Whether the objective returns its last value, not its best.

    def standing(self, curve: Curve) -> np.ndarray:
        """What the run would have returned at each of its steps."""
        return curve.scores if self.returns_last else curve.best

    def score(self, run: Run) -> float:
        """What a run counts with, or NaN.

        A stopped run is scored as the objective scores a whole one, or pruning would gain by noise.
        """
        if run.violates:
            return math.nan
        if run.value is not None:
            return run.value
        was_stopped = run.outcome in (Outcome.STOPPED, Outcome.DIVERGED)
        if was_stopped and run.curve and self.likeness is Likeness.SAME:
            return float(self.standing(run.curve)[-1])
        return math.nan


def agreement(runs: Sequence[Run]) -> Agreement:
    """Compare what the latest finished runs returned with what they reported."""
    finished = [(run.value, run.curve) for run in runs if run.value is not None and run.curve]
    if not finished:
        return Agreement(Likeness.SAME, returns_last=False)
    values, best, last, nearest = np.array(
        [
            (value, curve.best[-1], curve.scores[-1], np.abs(curve.scores - value).min())
            for value, curve in finished[-_RECENT:]
        ]
    ).T
    from_best, from_last = np.abs(values - best), np.abs(values - last)
    returns_last = bool((from_last < from_best).sum() > (from_best < from_last).sum())
    gap, rounding = np.minimum(from_best, from_last), _SINGLE_PRECISION * np.abs(values)
    if np.mean(np.minimum(gap, nearest) <= rounding) > 0.5:
        return Agreement(Likeness.SAME, returns_last)
    if np.mean(gap <= rounding + np.median(np.abs(values - np.median(values))) / 2) >= 0.5:
        return Agreement(Likeness.CLOSE, returns_last)
    return Agreement(Likeness.OTHER_METRIC if len(values) >= 3 else Likeness.UNCLEAR, returns_last)
