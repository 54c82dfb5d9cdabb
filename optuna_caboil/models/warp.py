"""Puts scores on a scale that is free of their unit and offset, and of a few terrible runs."""

import numpy as np

_ANCHOR_QUANTILE = 0.3
_FLOOR = -3.0
_CEILING = 1e3


def quantise(values: np.ndarray) -> np.ndarray:
    """Round off what a change of unit leaves behind, as a fit would amplify it."""
    return np.round(values * 2**20) / 2**20


class Warp:
    """Maps the best score to 1 and a middling one to 0; below that it is logarithmic, to a floor.

    Args:
        peaks: Each run's score.
        fallback: More scores, which set the scale while all runs score the same.
    """

    def __init__(self, peaks: np.ndarray, fallback: np.ndarray) -> None:
        top = peaks.max()
        below = peaks[peaks < top]
        if not len(below):
            below = fallback[fallback < top]
        # An order statistic, as interpolation would let an outlier in.
        anchor = np.quantile(below, _ANCHOR_QUANTILE, method="higher") if len(below) else top
        self._top = top
        self.scale = top - anchor or 1.0

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            linear = 1 + (scores - self._top) / self.scale
        tail = -np.log1p(-np.minimum(linear, 0))
        return quantise(np.where(linear < 0, tail, linear).clip(_FLOOR, _CEILING))


def as_sizes(scores: np.ndarray) -> np.ndarray:
    """Sizes or times or, if they span more than a decade, their logarithms, onto [0, 1]."""
    low, high = np.sort(np.abs([scores.min(), scores.max()]))
    is_wide = high > 10 * low and np.sign(scores.min()) * np.sign(scores.max()) > 0
    sizes = np.sign(scores) * np.log(np.abs(scores)) if is_wide else scores
    return quantise((sizes - sizes.min()) / (np.ptp(sizes) or 1.0))
