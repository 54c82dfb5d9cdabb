"""Scores along one parameter, and what they show: its good values, and a bound to widen."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from optuna_caboil.analysis._limits import Bound

if TYPE_CHECKING:
    from optuna_caboil.models.space import Axis

# These three are differences in rank, as shares of all runs.
_AS_GOOD = 0.05
_LEAST_GAIN = 0.02
_PRECISE = 0.025  # The model's standard deviation at its peak. Noisy scores seldom allow so little.
_NEAR = 0.25  # A share of the range.
_FEWEST_BEST = 5
# These two are standard deviations of the model's difference between two values.
_LEANING, _SURE = 0.25, 2.5
# Many ranges end at 1 for no reason, so it takes the name to tell that a value is a share.
_SHARE = re.compile(
    "drop|momentum|beta|gamma|discount|sample|frac|(?<![a-z])ratio|prob|share|smooth|keep|mix"
    "|(?<![a-z])(p|tau|rho)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(frozen=True, eq=False)
class Line:
    """A choice is given by its index, and a higher score is better."""

    axis: "Axis"
    # The model, at even values from one bound to the other.
    values: np.ndarray
    ranks: np.ndarray
    covariance: np.ndarray  # Of the ranks.
    predicted: np.ndarray  # The scores that have these ranks.
    # The runs, the best first.
    tried: np.ndarray  # NaN for a baseline's value that has no place on the axis.
    scores: np.ndarray  # At full length.
    is_forecast: np.ndarray
    breaks_limit: np.ndarray
    bounds: tuple[Bound, ...] = ()
    tied: float = np.nan  # The value of a baseline that the winner was not shown to beat.

    def led_by(self, value: float, score: float) -> "Line":
        """With one more finished run, as the winner."""
        return replace(
            self,
            tried=np.insert(self.tried, 0, value),
            scores=np.insert(self.scores, 0, score),
            is_forecast=np.insert(self.is_forecast, 0, False),
            breaks_limit=np.insert(self.breaks_limit, 0, False),
        )

    @property
    def allowed(self) -> np.ndarray:
        """Which of `values` are known to keep the limits, and lie in no region that fails."""
        everywhere = np.ones(len(self.values), dtype=bool)
        return np.all([everywhere, *(bound.allows(self.values) for bound in self.bounds)], axis=0)

    def good_values(self) -> np.ndarray:
        """Those that keep the limits and do about as well as the best, in rising order."""
        good = np.array([np.nan if self.breaks_limit[0] else self.tried[0], self.tied])
        if not (self.winner_is_beyond("low") or self.winner_is_beyond("high")):
            good = np.append(good, self.values[self.allowed & self._as_good_as_the_allowed()])
        return np.unique(good[~np.isnan(good)])

    def binding(self) -> list[Bound]:
        """The limits that rule out values which would else be good."""
        good = self.values[self._as_good_as_the_allowed()]
        return [bound for bound in self.bounds if bound.limit and not bound.allows(good).all()]

    def _as_good_as_the_allowed(self) -> np.ndarray:
        return self.ranks >= self.ranks[self.allowed].max(initial=-np.inf) - _AS_GOOD

    def winner_is_beyond(self, side: str) -> bool:
        """A baseline may lie outside the range that was searched."""
        winner = self.tried[0]
        return bool(winner < self.axis.low if side == "low" else winner > self.axis.high)

    def improves_at(self, side: str) -> bool:
        """Whether the score is still improving at the ``"low"`` or the ``"high"`` bound.

        The bound must keep the limits, no value inside may surely beat it, and no baseline in the
        far half may tie with the winner. Then either the model is sure, or it leans that way and
        the best runs crowd there: a search seldom has enough runs for the model alone.
        """
        end = 0 if side == "low" else -1
        if not self.allowed[end] or self._ties_far_from(end):
            return False
        gains = self.ranks[end] - self.ranks
        variances = self.covariance.diagonal()
        doubts = np.sqrt((variances[end] + variances - 2 * self.covariance[end]).clip(1e-12))
        if (gains < -_SURE * doubts).any() or self._peaks_short_of(end):
            return False
        best = self.tried[: max(_FEWEST_BEST, len(self.tried) // 4)]
        is_crowded = np.nanmedian(self._away_from(end, best)) < _NEAR
        # Of two values, the other one stands for the middle.
        middle = np.abs(self._away_from(end, self.values) - 0.501).argmin()
        needed = _LEANING if is_crowded else _SURE
        return bool(gains[middle] > max(_LEAST_GAIN, needed * doubts[middle]))

    def improves_at_choice(self, end: int, neighbour: int) -> bool:
        """Whether the choice at an end of an ordered list won, and beats the one next to it."""
        has_won = self.tried[0] == end == self.ranks.argmax() and bool(self.allowed[end])
        is_untied = np.isnan(self.tied) or self.tied == end
        gain = self.ranks[end] - self.ranks[neighbour]
        return bool(has_won and is_untied and gain > _LEAST_GAIN)

    def _ties_far_from(self, end: int) -> bool:
        tied = np.clip([self.tied], self.axis.low, self.axis.high)
        return not np.isnan(self.tied) and bool(self._away_from(end, tied)[0] >= 0.5)

    def _peaks_short_of(self, end: int) -> bool:
        """Whether a precise model peaks inside, and the winner beat runs nearer to the bound.

        With noisy scores, both happen on a slope too.
        """
        peak = self.ranks.argmax()
        away = self._away_from(end, self.tried)
        is_precise = self.covariance[peak, peak] < _PRECISE**2
        return bool(is_precise and self.ranks[peak] > self.ranks[end] and (away < away[0]).any())

    def _away_from(self, end: int, values: np.ndarray) -> np.ndarray:
        """As a share of the range, on the scale on which it is searched."""
        units = self.axis.to_unit(self.values)
        return np.abs(self.axis.to_unit(values) - units[end]) / np.ptp(units)


def movable_bounds(name: str, low: float, high: float, *, is_whole: bool) -> list[str]:
    """Those that are not natural, as a dropout of 0 or a single layer is."""
    is_natural = {
        "low": low == 0 or (is_whole and low == 1),
        "high": high == 0 or (high == 1 and _SHARE.search(name)),
    }
    return [side for side, natural in is_natural.items() if not natural]
