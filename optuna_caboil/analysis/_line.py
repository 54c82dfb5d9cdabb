"""Scores along one parameter, and what they show: its good values, and a bound to widen."""

import re
from dataclasses import dataclass

import numpy as np

from optuna_caboil.models.run import Run
from optuna_caboil.models.space import Axis

# These three are differences in rank, as shares of all runs.
_AS_GOOD = 0.05
_LEAST_GAIN = 0.02
_PRECISE = 0.025  # The model's standard deviation at its peak. Noisy scores seldom allow so little.
_NEAR = 0.25  # A share of the range.
_FEWEST_BEST = 5
_FEWEST_CHOICES = 3  # Of two, the winner is always at an end.
# These two are standard deviations of the model's difference between two values.
_LEANING, _SURE = 0.25, 2.5
# Many ranges end at 1 for no reason, so it takes the name to tell that a value is a share.
_SHARE = re.compile(
    "drop|momentum|beta|gamma|discount|sample|frac|(?<![a-z])ratio|prob|share|smooth|keep|mix"
    "|(?<![a-z])(p|tau|rho)(?![a-z])",
    re.IGNORECASE,
)


@dataclass(eq=False)
class Line:
    """A choice is given by its index, and a higher score is better."""

    name: str
    axis: Axis
    values: np.ndarray  # Even steps from one bound to the other.
    ranks: np.ndarray  # The model's, at these values.
    covariance: np.ndarray  # Of the ranks.
    predicted: np.ndarray  # The scores that have these ranks.
    allowed_by: dict[str, np.ndarray]  # For each limit, which of the values are known to keep it.
    scores: dict[Run, float]  # At full length, the best run first.
    # These two may lie outside the range, and are NaN if they have no place on the axis.
    winner: float = np.nan
    tied: float = np.nan  # The value of a baseline that the winner was not shown to beat.

    @property
    def allowed(self) -> np.ndarray:
        return np.all(list(self.allowed_by.values()), axis=0)

    @property
    def side_of_winner(self) -> str | None:
        """A winning baseline may lie beyond the range that was searched."""
        is_low, is_high = self.winner < self.axis.low, self.winner > self.axis.high
        return "low" if is_low else "high" if is_high else None

    def good_values(self) -> list[float]:
        """Those that keep the limits and do about as well as the best, in rising order."""
        modelled = [] if self.side_of_winner else self.values[self.allowed & self._is_as_good()]
        return sorted({float(v) for v in (self.winner, self.tied, *modelled) if not np.isnan(v)})

    def binding(self) -> list[str]:
        """The limits that rule out values which would else be good."""
        good = self._is_as_good()
        return [limit for limit, kept in self.allowed_by.items() if limit and not kept[good].all()]

    def _is_as_good(self) -> np.ndarray:
        return self.ranks >= self.ranks[self.allowed].max(initial=-np.inf) - _AS_GOOD

    def side_to_widen(self) -> str | None:
        """The bound at which the score is still improving, ``"low"`` or ``"high"``.

        A list of numbers that rises or falls counts as a range. A natural bound, such as a dropout
        of 0 or a single layer, is never named.
        """
        axis, improves_at = self.axis, self._improves_at
        numbers = [axis.low, axis.high]
        if axis.categorical:
            numbers, improves_at = list(axis.choices), self._improves_at_choice
            are_numbers = all(type(n) in (int, float) and np.isfinite(n) for n in numbers)
            if len(numbers) < _FEWEST_CHOICES or not are_numbers:
                return None
        rising, is_whole = sorted(numbers), all(isinstance(n, int) for n in numbers)
        if numbers not in (rising, rising[::-1]) or axis.size == 1:
            return None
        is_natural = {
            "low": rising[0] == 0 or (is_whole and rising[0] == 1),
            "high": rising[-1] == 0 or (rising[-1] == 1 and _SHARE.search(self.name)),
        }
        ends = zip(is_natural, (0, -1) if numbers == rising else (-1, 0), strict=True)
        movable = ((side, end) for side, end in ends if not is_natural[side] and self.allowed[end])
        return next((side for side, end in movable if improves_at(end)), None)

    def _improves_at_choice(self, end: int) -> bool:
        """Whether the choice at this end of the list won, and beats the one next to it."""
        has_won = self.winner == self.values[end] == self.ranks.argmax()
        gain = self.ranks[end] - self.ranks[1 if end == 0 else -2]
        return bool(has_won and gain > _LEAST_GAIN and not abs(self.tied - self.winner) > 0)

    def _improves_at(self, end: int) -> bool:
        """Either the model is sure, or it leans that way and the best runs crowd there.

        A search seldom has enough runs for the model alone.
        """
        gains, variances = self.ranks[end] - self.ranks, self.covariance.diagonal()
        doubts = np.sqrt((variances[end] + variances - 2 * self.covariance[end]).clip(1e-12))
        away = self._away_from(end, np.array([run.config[self.name] for run in self.scores]))
        # With noisy scores, a slope too can show a peak and a winner short of the bound.
        peak = self.ranks.argmax()
        peaks_inside = gains[peak] < 0 and variances[peak] < _PRECISE**2 and (away < away[0]).any()
        ties_far_off = self._away_from(end, np.clip(self.tied, *self.values[[0, -1]])) >= 0.5
        if peaks_inside or ties_far_off or (gains < -_SURE * doubts).any():
            return False
        is_crowded = np.median(away[: max(_FEWEST_BEST, len(away) // 4)]) < _NEAR
        # Of two values, the other one stands for the middle.
        middle = np.abs(self._away_from(end, self.values) - 0.501).argmin()
        needed = _LEANING if is_crowded else _SURE
        return bool(gains[middle] > max(_LEAST_GAIN, needed * doubts[middle]))

    def _away_from(self, end: int, values: np.ndarray) -> np.ndarray:
        """As a share of the range, on the scale on which it is searched."""
        units = self.axis.to_unit(self.values)
        return np.abs(self.axis.to_unit(values) - units[end]) / np.ptp(units)
