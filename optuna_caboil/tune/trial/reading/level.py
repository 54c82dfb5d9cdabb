"""A curve's score: its best step, unless that is the luck of a noisy curve."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_FEWEST_STEPS = 8  # Fewer cannot tell noise from a curve's own shape.
_CAUTION = 2.5  # Standard errors, on top of what the luckiest of so many stretches gains.
_HARMLESS_LUCK = 0.01  # Of the level. Within it, the score stays a number that the script gave.
_LARGEST_GAP = 1e4  # Times the noise.
_TO_DEVIATION = 1.5  # From how far steps stick out to the standard deviation of their noise.
_LONG_CURVE, _LONE_JUMP = 30, 5  # Steps, and times the mean jump from one to the next.
_GROWTH = 1.25  # From one length of a stretch to the next that is tried.


class Stretch(NamedTuple):
    """Some steps in a row, as a slice has them, and their mean."""

    start: int
    stop: int
    value: float


def best_stretch(values: Sequence[float], sign: float, prefers_later: bool = False) -> Stretch:
    """The steps whose mean is most surely good.

    A longer stretch averages out more noise, but takes in poorer steps. Without noise, nothing
    speaks for more than one step.
    """
    scores = sign * np.asarray(values, dtype=float)
    ranked = np.where(np.isnan(scores), -np.inf, scores)
    best = len(values) - 1 - int(ranked[::-1].argmax()) if prefers_later else int(ranked.argmax())
    if math.isnan(values[best]):
        best = int(np.isnan(scores).argmin())
    step = Stretch(best, best + 1, values[best])
    finite = np.flatnonzero(np.isfinite(scores))
    if len(finite) < _FEWEST_STEPS or not math.isfinite(step.value):
        return step

    scores = scores[finite]
    is_improving = scores[-3] < scores[-2] < scores[-1] == scores.max()
    if is_improving and len(scores) < _LONG_CURVE:  # A short one has too few steps at its level.
        return step
    noise, luck = _noise(scores), math.sqrt(2 * math.log(len(scores)))
    if noise * luck <= _HARMLESS_LUCK * abs(step.value):
        return step
    caution = luck + _CAUTION
    surest, stretch = _beside_the_best(scores) - caution * noise, step
    # Bounded, or the sums would lose the small values to a few huge ones.
    gaps = np.maximum((scores - scores.max()) / noise, -_LARGEST_GAP)
    sums, squares = (np.concatenate([[0], (gaps**power).cumsum()]) for power in (1, 2))
    lengths = np.geomspace(1, len(scores), math.ceil(math.log(len(scores), _GROWTH)) + 1)
    for length in np.unique(lengths.round().astype(int))[1:]:
        means = (sums[length:] - sums[:-length]) / length
        # One stroke of luck, such as a long episode, may be far larger than the usual noise.
        variances = np.maximum((squares[length:] - squares[:-length]) / length - means**2, 1)
        bounds = scores.max() + noise * (means - caution * np.sqrt(variances / length))
        if bounds[start := int(bounds.argmax())] > surest:
            mean = sign * float(scores[start : start + length].mean())
            first, last = int(finite[start]), int(finite[start + length - 1])
            surest, stretch = bounds[start], Stretch(first, last + 1, mean)
    is_harmless = abs(step.value - stretch.value) <= _HARMLESS_LUCK * abs(stretch.value)
    return step if is_harmless else stretch


def _beside_the_best(scores: np.ndarray) -> float:
    best = int(scores.argmax())
    return float(np.sort(scores[max(0, best - 1) : best + 2])[-2])


def _noise(scores: np.ndarray) -> float:
    """How far steps stick out from both their neighbours, in the half around the best."""
    width = max(len(scores) // 2, 2 * _FEWEST_STEPS)
    start = max(0, min(int(scores.argmax()) - width // 2, len(scores) - width))
    near = scores[start : start + width]
    left, middle, right = near[:-2], near[1:-1], near[2:]
    out = np.abs(middle - middle.clip(np.minimum(left, right), np.maximum(left, right)))
    jump = np.abs(np.diff(near)).mean()
    if len(scores) >= _LONG_CURVE and out[middle.argmax()] > _LONE_JUMP * jump:
        return _TO_DEVIATION * math.hypot(*out) / math.sqrt(len(out))  # A stroke of luck counts.
    # A smooth curve may turn once, and have a spike, which makes two more turns.
    if np.count_nonzero(out) <= min(3, len(out) // 3):
        return 0.0
    return _TO_DEVIATION * math.hypot(*np.sort(out)[:-1]) / math.sqrt(len(out) - 1)
