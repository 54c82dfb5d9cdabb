"""What spending as much again is expected to add to the best score."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from optuna_caboil.policy.agreement import Agreement
from optuna_caboil.policy.runs import Run

_LEAST_RUNS = 10
_TOP = 4


class Outlook(NamedTuple):
    """What spending as much again adds to the best score, in the metric's unit. Never negative."""

    expected_gain: float
    likely_most: float  # A gain that it is unlikely to pass.


def foresee(runs: Sequence[Run], costs: np.ndarray, found: Agreement) -> Outlook | None:
    """The outlook after these runs, in the order in which they ended, or None if there is none."""
    scores = np.array([found.score(run) for run in runs])
    counted = scores[~np.isnan(scores)]
    if len(counted) < _LEAST_RUNS or np.ptp(counted) == 0:
        return None
    top = np.sort(counted)[-_TOP - 1 :]
    scale = float((top[1:] - top[0]).mean())
    return Outlook(scale * math.log(2), scale * math.log(9))
