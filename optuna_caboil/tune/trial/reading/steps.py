"""From a run's chosen curves to the values that count, and the steps that the pruner sees."""

import bisect
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from optuna_caboil.tune.trial.reading.level import best_stretch
from optuna_caboil.tune.trial.reading.series import FOLDS, Curve
from optuna_caboil.tune.trial.reading.wanted import Wanted

STAND_IN = ""  # The name of a printed copy of the first metric, as a file may be written late.

# Each step is a write to the storage. So beyond these, one is given for each 1% of growth.
_ALL_GIVEN, _THINNING = 1000, 100
_NEW_LOOK = 1.1  # The growth after which a curve's noise is judged anew.


class Step(NamedTuple):
    number: int
    values: dict[str, float]


def scores_of(wanted: Wanted, curves: Mapping[str, Curve]) -> tuple[dict[str, float], str]:
    """Those of the metrics that the run has given, and a remark if they are not one step's."""
    curve, others = _leading(wanted, curves)
    values = {name: other.values[-1] for name, other in others.items()}
    if curve is None:
        return values, ""
    name = wanted.metrics[0]
    # A metric that is given once, as a size is, picks no step.
    if wanted.takes_last or curve.series.made_of == FOLDS or len(curve.values) == 1:
        return {name: curve.values[-1], **values}, ""
    # The first metric may be a size, beside which the others are learnt.
    start, stop, value = best_stretch(curve.values, wanted.sign, len(wanted.metrics) > 1)
    remark = (
        f"{name} is noisy. So that luck does not win, such a run is scored by its mean over its "
        f"best stretch of steps, here {start + 1} to {stop}."
    )
    return {name: value, **_beside(others, curve, start, stop)}, remark * (stop - start > 1)


class Steps:
    """What the pruner sees of a curve: as much of it as is worth storing, without its noise."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._given = self._judged = 0
        self._width = 1

    def new(self, curves: Mapping[str, Curve], has_ended: bool = False) -> list[Step]:
        curve, others = _leading(self._wanted, curves)
        steps: list[Step] = []
        while curve is not None and self._given < len(curve.values):
            number = self._given + (1 if self._given < _ALL_GIVEN else self._given // _THINNING)
            if number > len(curve.values) and not has_ended:
                break
            number = min(number, len(curve.values))
            level = {self._wanted.metrics[0]: self._level(curve.values, number)}
            steps.append(Step(number, level | _beside(others, curve, number - 1, number)))
            self._given = number
        return steps

    def _level(self, values: Sequence[float], number: int) -> float:
        if number >= _NEW_LOOK * self._judged:
            stretch = best_stretch(values[:number], self._wanted.sign)
            self._judged, self._width = number, stretch.stop - stretch.start
        if not math.isfinite(values[number - 1]):
            return values[number - 1]
        if self._width == 1:
            return best_stretch(values[self._given : number], self._wanted.sign).value
        return statistics.fmean(filter(math.isfinite, values[number - self._width : number]))


def _leading(wanted: Wanted, curves: Mapping[str, Curve]) -> tuple[Curve | None, dict[str, Curve]]:
    """Of those that have values: the one that makes the steps, and the other metrics'."""
    if not (others := {name: curve for name, curve in curves.items() if curve.values}):
        return None, {}
    first, stand_in = others.pop(wanted.metrics[0], None), others.pop(STAND_IN, None)
    is_late = stand_in and len(stand_in.values) > (len(first.values) if first else 0) + 1
    return stand_in if is_late else first, others


def _beside(others: Mapping[str, Curve], curve: Curve, start: int, stop: int) -> dict[str, float]:
    """The other metrics' values at these steps."""

    def value_of(other: Curve) -> float:
        if len(other.values) == len(curve.values):
            return sum(other.values[start:stop]) / (stop - start)
        if other.key.source != curve.key.source:
            # Their order is not known, so both are taken to spread evenly over the run.
            return other.values[math.ceil(stop * len(other.values) / len(curve.values)) - 1]
        order = curve.orders[stop - 1]
        if other.orders[0] <= curve.orders[0]:  # It comes before each step that it is of.
            return other.values[bisect.bisect_right(other.orders, order) - 1]
        return other.values[min(bisect.bisect_left(other.orders, order), len(other.values) - 1)]

    return {name: value_of(other) for name, other in others.items()}
