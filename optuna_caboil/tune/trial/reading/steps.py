"""From a run's chosen curves to the steps that the pruner sees, and the values that count."""

import bisect
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from optuna_caboil.tune.trial.reading.fields import label_of
from optuna_caboil.tune.trial.reading.level import Stretch, best_stretch
from optuna_caboil.tune.trial.reading.points import PATTERN, Parser, Point
from optuna_caboil.tune.trial.reading.series import FOLDS, Candidate, Curve, Series
from optuna_caboil.tune.trial.reading.wanted import Wanted

STAND_IN = ""  # The name of a printed copy of the first metric, as a file may be written late.

# Each step is a write to the storage. So beyond these, one is given for each 1% of growth.
_ALL_GIVEN, _THINNING = 1000, 100
_NEW_LOOK = 1.1  # The growth after which a curve's noise is judged anew.


class Step(NamedTuple):
    number: int
    values: dict[str, float]


class Curves:
    """The chosen series of one run."""

    def __init__(self, wanted: Wanted, series: Mapping[str, Series]) -> None:
        self._wanted = wanted
        self.by_name = {name: Curve(one, wanted.sign) for name, one in series.items()}
        labels = [one.key.label for one in series.values() if one.key.source != PATTERN]
        bare = {_without_digits(label) for label in labels}

        def wants(name: str) -> bool:
            return not bare.isdisjoint(map(_without_digits, (name, label_of(name))))

        self.parser = Parser(wants, labels, wanted.all_patterns)

    @classmethod
    def of(cls, wanted: Wanted, chosen: Mapping[str, Candidate]) -> "Curves":
        """As far as a survey has seen them."""
        curves = cls(wanted, {name: candidate.series for name, candidate in chosen.items()})
        for name, curve in curves.by_name.items():
            curve.values, curve.orders = chosen[name].values, chosen[name].orders
        return curves

    @property
    def first(self) -> Curve:
        return self.by_name[self._wanted.metrics[0]]

    @property
    def leading(self) -> Curve | None:
        """The one that makes the steps."""
        if not self.by_name:
            return None
        stand_in = self.by_name.get(STAND_IN)
        is_late = stand_in is not None and len(stand_in.values) > len(self.first.values) + 1
        return stand_in if is_late else self.first

    @property
    def others(self) -> dict[str, Curve]:
        wanted = self._wanted.metrics[1:]
        return {name: c for name, c in self.by_name.items() if name in wanted and c.values}

    def add(self, points: Iterable[Point]) -> None:
        for point in points:
            for curve in self.by_name.values():
                curve.add(point)

    def end(self) -> None:
        self.add(self.parser.end())
        for curve in self.by_name.values():
            curve.end()

    def counting(self) -> dict[str, float]:
        values = {name: curve.values[-1] for name, curve in self.others.items()}
        if (curve := self.leading) is None or not curve.values:
            return values
        stretch = self._stretch(curve)
        # A metric that is given once, as a size is, picks no step.
        if len(curve.values) > 1 and not self._takes_last(curve):
            values = {name: _beside(other, curve, stretch) for name, other in self.others.items()}
        return {self._wanted.metrics[0]: stretch.value, **values}

    def remark(self) -> str:
        stretch = self._stretch(self.first)
        if stretch.stop - stretch.start == 1:
            return ""
        return (
            f"{self._wanted.metrics[0]} is noisy. Such a run is scored by its level and not by its "
            f"luckiest step: here, by the mean of steps {stretch.start + 1} to {stretch.stop}."
        )

    def _takes_last(self, curve: Curve) -> bool:
        return self._wanted.takes_last or curve.series.made_of == FOLDS

    def _stretch(self, curve: Curve) -> Stretch:
        if self._takes_last(curve):
            return Stretch(len(curve.values) - 1, len(curve.values), curve.values[-1])
        # The first metric may be a size, beside which the others are learnt.
        return best_stretch(curve.values, self._wanted.sign, len(self._wanted.metrics) > 1)


class Steps:
    """What the pruner sees of a curve: as much of it as is worth storing, without its noise."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._given = self._judged = 0
        self._width = 1

    def new(self, curves: Curves, has_ended: bool = False) -> list[Step]:
        if (curve := curves.leading) is None:
            return []
        steps, length = [], len(curve.values)
        while self._given < length:
            number = self._given + (1 if self._given < _ALL_GIVEN else self._given // _THINNING)
            if number > length and not has_ended:
                break
            number = min(number, length)
            values = {self._wanted.metrics[0]: self._level(curve.values, number)}
            for name, other in curves.others.items():
                given = bisect.bisect_right(other.orders, curve.orders[number - 1])
                if other.series.key.source != curve.series.key.source:  # Their order is not known.
                    given = min(number, len(other.values))
                if given:
                    values[name] = other.values[given - 1]
            steps.append(Step(number, values))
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
        latest = [value for value in values[number - self._width : number] if math.isfinite(value)]
        return sum(latest) / len(latest)


def _beside(other: Curve, curve: Curve, stretch: Stretch) -> float:
    """Another metric's value at these steps."""
    if len(other.values) == len(curve.values):
        return sum(other.values[stretch.start : stretch.stop]) / (stretch.stop - stretch.start)
    if other.series.key.source != curve.series.key.source:
        # Their order is not known, so both are taken to spread evenly over the run.
        return other.values[math.ceil(stretch.stop * len(other.values) / len(curve.values)) - 1]
    order = curve.orders[stretch.stop - 1]
    if other.orders[0] <= curve.orders[0]:  # It comes before each step that it is of.
        return other.values[bisect.bisect_right(other.orders, order) - 1]
    return other.values[min(bisect.bisect_left(other.orders, order), len(other.values) - 1)]


def _without_digits(label: str) -> str:
    return re.sub(r"[\d.+-]", "", label)
