"""A series is the points that make one curve. The first run shows which there are."""

import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from optuna_caboil.tune.trial.reading import names
from optuna_caboil.tune.trial.reading.fields import UNITS
from optuna_caboil.tune.trial.reading.level import best_stretch
from optuna_caboil.tune.trial.reading.points import PATTERN, Key, Point

Shape = tuple[str, ...]

# What a step is made of.
LINES, BATCHES, FOLDS = "lines", "batches", "folds"

_MOST_TURNS = 4  # Lines of one shape in one epoch that may each be of other data.


class Series(NamedTuple):
    """How to tell a curve's points from the others, in any run. A study stores it as JSON."""

    key: Key
    shape: Shape
    other_shapes: Sequence[Shape] = ()
    heading: str = ""  # That all its points are under.
    other_headings: Sequence[str] = ()
    closing_headings: Sequence[str] = ()  # Under these, a point is of an evaluation after training.
    turn: int | None = None  # Which of the lines with the same counters, if not all.
    skips_first: bool = False  # As that is a setting's echo.
    made_of: str = LINES
    unit: str = ""

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        source, label, role, marks = stored["key"]
        return cls(**{**stored, "key": Key(source, label, role, tuple(marks))})


class Curve:
    """One run's values of a series, as its points come."""

    def __init__(self, series: Series, sign: float, points: Iterable[Point] = ()) -> None:
        self.series, self._sign = series, sign
        self.values: list[float] = []
        self.orders: list[int] = []
        self.first: Point | None = None
        self.last: Point | None = None
        self._is_own_shape = {tuple(series.shape): True}
        self._at_place: dict[tuple[float, ...], list[float]] = defaultdict(list)
        self._skips = series.skips_first
        self._unended: list[Point] = []  # Of one pass over the batches, or of one fold.
        self._folds: list[float] = []
        for point in points:
            self.add(point)

    def add(self, point: Point) -> None:
        if not self._takes(point):
            return
        if self._unended and self._begins_anew(point, self._unended[-1]):
            self.end()
        self._unended.append(point)
        made_of, batch = self.series.made_of, point.batch
        if made_of == LINES or (made_of == BATCHES and batch and batch.value == batch.total):
            self.end()

    def end(self) -> None:
        """Make a step of the points since the last."""
        points, self._unended = self._unended, []
        if not points:
            return
        values = [self._in_own_unit(point) for point in points]
        if self.series.made_of == FOLDS:
            self._folds.append(best_stretch(values, self._sign).value)
            values = self._folds
        elif self.series.made_of == BATCHES and points[-1].field.aside is not None:
            values = [points[-1].field.aside]  # The script's own running mean.
        self.values.append(sum(values) / len(values))
        self.orders.append(points[-1].order)
        self.first, self.last = self.first or points[-1], points[-1]

    def _takes(self, point: Point) -> bool:
        series = self.series
        if point.key != series.key or not self._has_own_shape(point.shape):
            return False
        if point.heading in series.other_headings or series.heading not in ("", point.heading):
            return False
        if self._skips:
            self._skips = False
            return False
        place = point.place
        is_new = bool(place) and place not in self._at_place
        earlier = self._at_place[place]
        if series.made_of == LINES and series.key.source != PATTERN and not is_new:
            if point.heading in series.closing_headings and self.values:
                return False
            is_remark = not names.REMARKS.isdisjoint(point.field.before)
            if (is_remark or (place and series.turn is not None)) and point.field.value in earlier:
                return False  # A second rank's line, or one that announces a new best.
        turn = len(earlier)
        earlier.append(point.field.value)
        return series.turn is None or (bool(place) and turn == series.turn)

    def _has_own_shape(self, shape: Shape) -> bool:
        """A shape that the first run did not have is the series' if it is near, and nearest."""
        if shape not in self._is_own_shape:
            own = _distance(shape, self.series.shape)
            is_nearest = all(own < _distance(shape, other) for other in self.series.other_shapes)
            self._is_own_shape[shape] = is_nearest and own <= max(2, len(shape) // 2)
        return self._is_own_shape[shape]

    def _begins_anew(self, point: Point, last: Point) -> bool:
        if self.series.made_of == FOLDS:
            return point.fold != last.fold
        return not (point.batch and last.batch and point.batch.value > last.batch.value)

    def _in_own_unit(self, point: Point) -> float:
        value, unit, own = point.field.value, point.field.unit, self.series.unit
        sizes = next((sizes for sizes in UNITS if unit in sizes and own in sizes), None)
        return value if sizes is None or unit == own else value * sizes[unit] / sizes[own]


class Candidate(NamedTuple):
    """A series, with what the first run gave of it."""

    series: Series
    values: list[float]
    orders: list[int]
    point: Point  # That of its first step.
    role: str


def candidates_in(points: Sequence[Point], sign: float, has_ended: bool) -> Iterator[Candidate]:
    """Given all of a run's points that have one key."""
    groups: dict[Shape, list[Point]] = defaultdict(list)
    for point in points:
        groups[point.shape].append(point)
    for shape, group in groups.items():
        others = [other for other in groups if other != shape]
        whole = Series(group[0].key, shape, others, unit=group[0].field.unit)
        for series, role, part in _by_heading(whole, group):
            for divided in _by_turn(_with_steps(series, part), part):
                curve = Curve(divided, sign, group)
                if has_ended:
                    curve.end()
                if curve.first is not None:
                    yield Candidate(divided, curve.values, curve.orders, curve.first, role)


def is_mean(value: float, values: Sequence[float]) -> bool:
    """As far as rounding lets one tell, and not merely because they all are the same."""
    if len(values) < 3 or not all(map(math.isfinite, values)) or min(values) == max(values):
        return False
    return abs(value - statistics.fmean(values)) <= (max(values) - min(values)) / 100


def _distance(shape: Shape, other: Shape) -> int:
    words, others = Counter(shape), Counter(other)
    return max((words - others).total(), (others - words).total())


def _by_heading(
    series: Series, points: list[Point]
) -> Iterator[tuple[Series, str, Sequence[Point]]]:
    """Headings divide the points only if they come regularly. Yields each part with its role."""
    role, counts = series.key.role, Counter(point.heading for point in points)
    usual, count = counts.most_common(1)[0]
    dividing = [h for h in counts if names.role_in([h]) and _is_regular(h, points)]
    if count == len(points) or (series.key.role and names.TEST not in dividing):
        dividing = []
    for heading in dividing:
        part = [point for point in points if point.heading == heading]
        yield series._replace(heading=heading), heading, part
    if rest := [point for point in points if point.heading not in dividing]:
        is_usual = count > len(points) / 2 and usual not in dividing
        closing = [
            h for h in (names.TEST, names.END) if counts[h] <= 1 or not is_usual or h != usual
        ]
        rest_series = series._replace(other_headings=dividing, closing_headings=closing)
        yield rest_series, role or (names.role_in([usual]) if is_usual else ""), rest


def _is_regular(heading: str, points: Sequence[Point]) -> bool:
    if len({point.heading for point in points}) == len(points):  # Each evaluation is made once.
        return True
    passes = [p for p, last in zip(points, [None, *points], strict=False) if not _goes_on(p, last)]
    at = [index for index, point in enumerate(passes) if point.heading == heading]
    gaps = [later - earlier for earlier, later in itertools.pairwise(at)]
    # The last gap may differ, for a closing evaluation.
    return bool(gaps) and len({*gaps[:-1], gaps[0]}) == 1 and gaps[0] > 1


def _goes_on(point: Point, last: Point | None) -> bool:
    return bool(last and point.batch and last.batch and point.batch.value > last.batch.value)


def _with_steps(series: Series, points: Sequence[Point]) -> Series:
    first = points[0]
    if series.key.source == PATTERN:
        return series
    if len({point.fold for point in points} - {()}) > 1:
        return series._replace(made_of=FOLDS)
    if first.batch and any(p.batch and p.batch.value != p.batch.total for p in points):
        rises = [_goes_on(point, last) for last, point in itertools.pairwise(points)]
        if first.field.aside is not None or (first.may_be_of_a_batch and len(set(rises)) == 2):
            return series._replace(made_of=BATCHES)
    is_alone = sum(point.field.value == first.field.value for point in points) == 1 < len(points)
    return series._replace(skips_first=first.is_blank and is_alone and not first.is_counted)


def _by_turn(series: Series, points: Sequence[Point]) -> Iterator[Series]:
    """A second line with the same counters is of other data, and so is one that lacks them."""
    placed = [point for point in points if point.place]
    if series.made_of != LINES or 2 * len(placed) < len(points):
        yield series
        return
    at_place = defaultdict(set)
    for point in placed:
        at_place[point.place].add(point.field.value)
    *earlier, last = map(len, at_place.values())
    turns = max(earlier, default=1)
    is_counted = bool(earlier) or (placed[0].is_counted and not placed[0].batch)
    is_even = is_counted and set(earlier) <= {turns} and last <= turns + 2
    if not is_even or turns > _MOST_TURNS or (turns > 1 and series.key.role):
        yield series
    else:
        yield from (series._replace(turn=turn) for turn in range(turns))
