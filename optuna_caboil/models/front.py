"""Several objectives: which runs no other beats, and which objectives training improves."""

from collections.abc import Sequence

import numpy as np

from optuna_caboil.models.run import Curve

MOST_OBJECTIVES = 4


def undominated(values: np.ndarray) -> list[int]:
    """The rows of ``(n, k)`` scores that no other matches in every column, by the first column."""
    front, left = [], np.lexsort(-values.T[::-1]) if len(values) else np.arange(0)
    while len(left):
        front.append(int(left[0]))
        left = left[(values[left] > values[left[0]]).any(axis=1)]
    return front


def learning(curves: Sequence[Sequence[Curve]]) -> list[int]:
    """The objectives whose curves mostly rise, as an accuracy's do and a model's size does not.

    While none do, it is the first whose curves move at all.
    """
    rising = [k for k, own in enumerate(curves) if 2 * sum(c.rises for c in own) > len(own)]
    moving = (k for k, own in enumerate(curves) if any(np.ptp(c.scores) for c in own))
    return rising or [next(moving, 0)]
