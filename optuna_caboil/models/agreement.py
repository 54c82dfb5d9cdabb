"""What a run scores, by how reported values relate to returned ones, and which run is best."""

import enum
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np

from optuna_caboil.models.run import Curve, Outcome, Run

_RECENT = 50
_ORDERED = 0.5  # The correlation from which curves rank runs.
_BY_CHANCE = 1.6  # Over the root of the number of runs, a correlation that chance seldom gives.
_ENOUGH_TO_DOUBT = 6  # Finished runs.
_SINGLE_PRECISION = 1e-6


class Likeness(enum.IntEnum):
    """From the least alike to the most."""

    OTHER_METRIC = enum.auto()
    UNCLEAR = enum.auto()  # They differ, and too few runs have finished to say how.
    SAME_ORDER = enum.auto()  # Such as one fold's score and the mean of all.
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


class _Scored(Protocol):
    @property
    def score(self) -> float: ...


_S = TypeVar("_S", bound=_Scored)


def best_of(trials: Iterable[_S], sign: float) -> _S | None:
    """The one with the best score. Of equals it is the first, as only that one beat the rest."""
    scored = (trial for trial in trials if not math.isnan(trial.score))
    return max(scored, key=lambda trial: sign * trial.score, default=None)


def agreement(runs: Sequence[Run]) -> Agreement:
    """Compare what the latest finished runs returned with what they reported."""
    finished = [(run.value, run.curve) for run in runs if run.value is not None and run.curve]
    if not finished:
        return Agreement(Likeness.SAME, returns_last=False)
    values, best, last, nearest = np.array(
        [
            (value, curve.peak, curve.scores[-1], np.abs(curve.scores - value).min())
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
    correlation = _correlation(values, best / 2 + last / 2) if len(values) >= 3 else 0.0
    if correlation >= max(_ORDERED, _BY_CHANCE / math.sqrt(len(values))):
        return Agreement(Likeness.SAME_ORDER, returns_last)
    is_clear = len(values) >= _ENOUGH_TO_DOUBT and correlation < _ORDERED
    return Agreement(Likeness.OTHER_METRIC if is_clear else Likeness.UNCLEAR, returns_last)


def _correlation(values: np.ndarray, reports: np.ndarray) -> float:
    """Of the numbers or of their ranks, whichever is higher: the best runs differ by noise."""
    both = np.array([values, reports])
    with np.errstate(all="ignore"):
        found = [np.asarray(np.corrcoef(pair))[0, 1] for pair in (both, both.argsort().argsort())]
    return float(max(found)) if np.isfinite(found[0]) else 0.0
