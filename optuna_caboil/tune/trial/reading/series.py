"""A series is the points that make one curve. The first run shows which there are."""

import itertools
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

_HEADINGS = ("", names.TRAINING, names.VALIDATION, names.TEST, names.END)
_MOST_TURNS = 4  # Lines of one shape in one epoch that may each be of other data.


class Series(NamedTuple):
    """How to tell a curve's points from the others, in any run. A study stores it as JSON."""

    key: Key
    shape: Shape
    other_shapes: Sequence[Shape] = ()
    role: str = ""  # Which data it is of, by its own lines or by their headings.
    headings: Sequence[str] = _HEADINGS  # That its points may be under.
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
    """One run's values of a series, from the points that it is made with and those that come."""

    point: Point  # Of its first step, once it has one.
    last: Point

    def __init__(self, series: Series, sign: float, points: Sequence[Point]) -> None:
        self.series, self.key, self.role = series, series.key, series.role
        self.values: list[float] = []
        self.orders: list[int] = []
        self._sign, self._points, self._skips = sign, points, series.skips_first
        self._is_own_shape = {tuple(series.shape): True}
        self._at_place: dict[tuple[float, ...], list[float]] = defaultdict(list)
        self._unended: list[Point] = []  # Of one pass over the batches, or of one fold.
        self._folds: list[float] = []
        for point in points:
            self.add(point)

    @property
    def name(self) -> str:
        return self.point.field.name

    def undivided(self) -> "Curve":
        """With a step for each point, whatever data that is of."""
        return Curve(Series(self.key, self.series.shape, role=self.role), self._sign, self._points)

    def add(self, point: Point) -> None:
        if not self._takes(point):
            return
        made_of, batch = self.series.made_of, point.batch
        if self._unended:
            last = self._unended[-1]
            if point.fold != last.fold if made_of == FOLDS else not _goes_on(last, point):
                self.end_step()
        self._unended.append(point)
        if made_of == LINES or (made_of == BATCHES and batch and batch.value == batch.total):
            self.end_step()

    def end_step(self) -> None:
        """Make one of the points since the last."""
        points, self._unended = self._unended, []
        if not points:
            return
        values, self.last = [self._in_own_unit(point) for point in points], points[-1]
        if self.series.made_of == FOLDS:
            self._folds.append(best_stretch(values, self._sign).value)
            values = self._folds
        elif self.series.made_of == BATCHES and self.last.field.aside is not None:
            values = [self.last.field.aside]  # The script's own running mean.
        if not self.values:
            self.point = self.last
        self.values.append(sum(values) / len(values))
        self.orders.append(self.last.order)

    def _takes(self, point: Point) -> bool:
        series, place = self.series, point.place
        if point.key != self.key or point.heading not in series.headings:
            return False
        if not self._has_own_shape(point.shape):
            return False
        if self._skips:
            self._skips = False
            return False
        earlier = self._at_place[place]
        if series.made_of == LINES and self.key.source != PATTERN and (earlier or not place):
            if point.heading in series.closing_headings and self.values:
                return False
            is_remark = not names.REMARKS.isdisjoint(point.field.before)
            if (is_remark or (place and series.turn is not None)) and point.field.value in earlier:
                return False  # A second rank's line, or one that announces a new best.
        earlier.append(point.field.value)
        return series.turn is None or (bool(place) and len(earlier) == series.turn + 1)

    def _has_own_shape(self, shape: Shape) -> bool:
        """A shape that the first run did not have is the series' if it is near, and nearest."""
        if shape not in self._is_own_shape:
            own = _distance(shape, usual := self.series.shape)
            is_nearest = all(own < _distance(shape, other) for other in self.series.other_shapes)
            # Any number of searched choices may be echoed at the start of a line.
            is_alike = len(shape) == len(usual) and list(shape[-2:]) == list(usual[-2:])
            self._is_own_shape[shape] = is_nearest and (is_alike or own <= max(2, len(shape) // 2))
        return self._is_own_shape[shape]

    def _in_own_unit(self, point: Point) -> float:
        value, unit, own = point.field.value, point.field.unit, self.series.unit
        if unit == own:
            return value
        return next((value * s[unit] / s[own] for s in UNITS if unit in s and own in s), value)


def curves_in(by_key: Iterable[Sequence[Point]], sign: float, has_ended: bool) -> list[Curve]:
    """All that a first run has, in the order in which they came."""
    curves = [Curve(series, sign, part) for same in by_key for series, part in _series_in(same)]
    for curve in curves if has_ended else ():
        curve.end_step()
    curves = sorted((curve for curve in curves if curve.values), key=lambda c: c.point.order)
    scores = [curve for curve in curves if names.sign_of(curve.name)]
    echoes = {curve for curve in scores if _is_echo(curve, scores)}
    return [curve for curve in curves if curve not in echoes]


def _is_echo(curve: Curve, scores: Sequence[Curve]) -> bool:
    """A setting that was printed before the run had any score."""
    point = curve.point
    if len(curve.values) > 1 or point.is_counted or curve.key.source == PATTERN:
        return False
    later = (other for other in scores if other.point.order > point.order)
    is_setting = not names.SETTINGS.isdisjoint(point.shape)
    return (point.is_blank or is_setting) and any(
        point.is_blank or c.key == curve.key for c in later
    )


def _series_in(points: Sequence[Point]) -> Iterator[tuple[Series, Sequence[Point]]]:
    """Points of one key are divided by their shapes, then their headings, and then their turns."""
    groups: dict[Shape, list[Point]] = defaultdict(list)
    for point in points:
        groups[point.shape].append(point)
    for shape, group in groups.items():
        others = [other for other in groups if other != shape]
        whole = Series(group[0].key, shape, others, unit=group[0].field.unit)
        for series in _by_heading(whole, group):
            if part := [point for point in group if point.heading in series.headings]:
                yield from ((one, group) for one in _by_turn(_with_steps(series, part), part))


def _by_heading(series: Series, points: Sequence[Point]) -> Iterator[Series]:
    """Headings divide the points only if they come regularly."""
    role, counts = series.key.role, Counter(point.heading for point in points)
    usual, count = counts.most_common(1)[0]
    dividing = [h for h in counts if names.role_in([h]) and _is_regular(h, points)]
    if count == len(points) or (role and names.TEST not in dividing):
        dividing = []
    yield from (series._replace(role=heading, headings=[heading]) for heading in dividing)
    usual = usual if count > len(points) / 2 and usual not in dividing else ""
    yield series._replace(
        role=role or names.role_in([usual]),
        headings=[heading for heading in _HEADINGS if heading not in dividing],
        closing_headings=[h for h in (names.TEST, names.END) if counts[h] <= 1 or h != usual],
    )


def _is_regular(heading: str, points: Sequence[Point]) -> bool:
    if len({point.heading for point in points}) == len(points):  # Each evaluation is made once.
        return True
    passes = [points[0], *(p for last, p in itertools.pairwise(points) if not _goes_on(last, p))]
    at = [index for index, point in enumerate(passes) if point.heading == heading]
    gaps = [later - earlier for earlier, later in itertools.pairwise(at)]
    # The last gap may differ, for a closing evaluation.
    return bool(gaps) and len({*gaps[:-1], gaps[0]}) == 1 and gaps[0] > 1


def _with_steps(series: Series, points: Sequence[Point]) -> Series:
    first = points[0]
    if series.key.source == PATTERN:
        return series
    if len({point.fold for point in points} - {()}) > 1:
        return series._replace(made_of=FOLDS)
    if first.batch and any(p.batch and p.batch.value != p.batch.total for p in points):
        rises = set(itertools.starmap(_goes_on, itertools.pairwise(points)))
        if first.field.aside is not None or (first.may_be_of_a_batch and len(rises) == 2):
            return series._replace(made_of=BATCHES)
    is_alone = sum(point.field.value == first.field.value for point in points) == 1 < len(points)
    return series._replace(skips_first=first.is_blank and is_alone and not first.is_counted)


def _by_turn(series: Series, points: Sequence[Point]) -> list[Series]:
    """A second line with the same counters is of other data, and so is one that lacks them."""
    placed = [point for point in points if point.place]
    if series.made_of != LINES or 2 * len(placed) < len(points):
        return [series]
    at_place = defaultdict(set)
    for point in placed:
        at_place[point.place].add(point.field.value)
    *earlier, last = map(len, at_place.values())
    turns = max(earlier, default=1)
    is_counted = bool(earlier) or (placed[0].is_counted and not placed[0].batch)
    is_even = is_counted and set(earlier) <= {turns} and last <= turns + 2
    if not is_even or turns > _MOST_TURNS or (turns > 1 and series.key.role):
        return [series]
    return [series._replace(turn=turn) for turn in range(turns)]


def _goes_on(last: Point, point: Point) -> bool:
    """Whether both are of one pass over the batches."""
    return bool(point.batch and last.batch and point.batch.value > last.batch.value)


def _distance(shape: Shape, other: Shape) -> int:
    words, others = Counter(shape), Counter(other)
    return max((words - others).total(), (others - words).total())
