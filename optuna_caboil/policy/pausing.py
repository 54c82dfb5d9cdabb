"""What a pause costs."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

_LATEST = 20
_RESTARTS = 2  # One may be down to a checkpoint that was lost.


class Pause(NamedTuple):
    """What one trial shows of pausing."""

    overhead_steps: float | None  # What it paid beyond its steps, to start and to save.
    went_on: bool | None  # If it was to resume a run: whether it did, or started afresh.


def resume_cost_in_steps(pauses: Sequence[Pause]) -> float:
    """Infinite while runs that should go on start afresh, and 0 until it has been measured."""
    resumptions = [pause.went_on for pause in pauses if pause.went_on is not None]
    if len(resumptions) >= _RESTARTS and not any(resumptions[-_RESTARTS:]):
        return math.inf
    measured = [pause.overhead_steps for pause in pauses if pause.overhead_steps is not None]
    return statistics.median(measured[-_LATEST:]) if measured else 0.0
