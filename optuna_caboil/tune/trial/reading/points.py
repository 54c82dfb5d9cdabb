"""Turning all that a run prints and logs into points: numbers, with what is said of them."""

import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optuna_caboil.tune.trial.reading import names
from optuna_caboil.tune.trial.reading.fields import (
    Field,
    Tables,
    fields_in,
    label_of,
    pattern_for,
    words_in,
)
from optuna_caboil.tune.trial.reading.sieve import Sieve
from optuna_caboil.tune.trial.reading.transcript import Event, Line, as_shown

PRINTED, BAR, PATTERN = "output", "progress bar", "pattern"  # Any other source is a logged one.

_OVER = re.compile(
    r"train_runtime|training (\w+ )?(complete|finished|done|ended)|(finished|done) training"
    r"|(load|restor)\w* .{0,30}best"
)
_PROGRESS = re.compile(r"(?i)(epoch|step|iter|iteration|round)\W{1,4}\d|^\W?\d")
_LONGEST_HEADING = 6  # Words.
_MOST_OF_OTHERS = 2000  # Points of a name that is not sought. They are enough to tell what it is.
_HINTS = ["val_", "loss", "accuracy", "return", "reward"]  # By these, a flood's scores are found.


class Key(NamedTuple):
    """What the points of a series have in common, however their lines change."""

    source: str
    label: str
    role: str
    marks: tuple[str, ...]

    @property
    def is_logged(self) -> bool:
        return self.source not in (PRINTED, BAR, PATTERN)


class Point(NamedTuple):
    key: Key
    field: Field
    order: int  # Of its line.
    line: str
    heading: str = ""  # The role of a line of words above it, or END.
    place: tuple[float, ...] = ()  # The counters of its line, such as the epoch.
    batch: Field | None = None
    fold: tuple[tuple[str, float], ...] = ()  # The counters that tell one training from the next.

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(word for word in self.field.before if word not in names.REMARKS)

    @property
    def is_counted(self) -> bool:
        """Whether its own line says how far the training has come."""
        return self.key.is_logged or bool(_PROGRESS.search(self.line))

    @property
    def is_blank(self) -> bool:
        """Whether it has a value that scripts give a score before there is one."""
        return self.field.value in (0, -1, math.inf, -math.inf)

    @property
    def may_be_of_a_batch(self) -> bool:
        if self.batch is None or self.batch.name:
            return self.batch is not None and "batch" in self.batch.name.lower()
        # A name such as val_loss is of a whole validation, even in the midst of an epoch.
        return not names.role_of(self.key.label)


class Parser:
    """
    Args:
        metrics: Their points are all given, with those of any name that has their words.
        keys: Are sought in their place, once chosen. Until then, other names give some points too.

    Attributes:
        found: How many points of the names that are sought it has given.
    """

    def __init__(
        self, metrics: Sequence[str], patterns: Mapping[str, re.Pattern[str]], keys: Sequence[Key]
    ) -> None:
        sought, self._roles = [key.label for key in keys] or metrics, {key.role for key in keys}
        labels = [label_of(name.partition(" #")[0]) for name in sought if name not in patterns]
        self._words, self._is_first = [_words_of(label) for label in labels], not keys
        odd = {name: pattern for name in sought if (pattern := pattern_for(name))}
        self._patterns = odd | dict(patterns)
        self._sieve = Sieve(labels + _HINTS * self._is_first)
        self._tables, self._order = Tables(), itertools.count()
        self._heading, self._under_heading = "", set[str]()
        self._counters_above: dict[str, float] = {}
        self._others: Counter[str] = Counter()
        self.found = 0
        self.is_sought = functools.lru_cache(maxsize=4096)(self._is_sought)

    def read(self, event: Event) -> Iterator[Point]:
        if isinstance(event, bytes):
            yield from self._match_patterns(event)
            yield from self._parse(self._sieve.sift(event))
        else:
            yield from self._read_logged(event)

    def end(self) -> Iterator[Point]:
        return self._parse(self._sieve.last_skipped())

    def _is_sought(self, name: str) -> bool:
        return name in self._patterns or any(words <= _words_of(name) for words in self._words)

    def _gives(self, name: str) -> bool:
        if self.is_sought(name):
            self.found += 1
            return True
        if not self._is_first or names.is_counter(label_of(name)):
            return False
        self._others[name] += 1
        return self._others[name] <= _MOST_OF_OTHERS

    def _lines_worth_reading(self, points: Sequence[Point], is_heading: bool) -> float:
        """Of the kind that has given these."""
        given = [p.field.name for p in points if self._is_first or p.key.role in self._roles]
        if is_heading or any(map(self.is_sought, given)):
            return math.inf
        return _MOST_OF_OTHERS * any(map(names.may_be_a_score, given))

    def _read_logged(self, message: Mapping[str, Any]) -> Iterator[Point]:
        values, order = message["values"], next(self._order)
        counters = [value for name, value in values.items() if names.is_counter(name)]
        place = (*counters, message["step"]) if message.get("step") is not None else (*counters,)
        where = names.role_of(message.get("folder", ""))
        for name, value in values.items():
            if self._gives(name):
                role = names.role_of(name) or where
                key = Key(message["source"], name, role, names.marks_in(name, ()))
                field, line = Field(name, value, (), role), f"{name} = {value:.8g}"
                yield Point(key, field, order, line, place=place, fold=_fold_in(values))

    def _parse(self, lines: Iterable[tuple[bytes, bytes]]) -> Iterator[Point]:
        for kind, data in lines:
            points, is_heading = list[Point](), False
            # The summary that wandb prints is rounded, and the tap has all its values.
            for line in (line for line in as_shown(data) if not line.text.startswith("wandb:")):
                if titles := self._tables.take_titles(line.text):
                    self._sieve.expect_rows()
                    is_heading = True
                if titles <= 2:  # Two words may as well be a heading, or a bar's.
                    fields = self._tables.fields_in(line.text) or fields_in(line.text)
                    points += self._points(fields, line)
                    is_heading |= self._take_heading(fields, line)
            self._sieve.note(kind, self._lines_worth_reading(points, is_heading))
            yield from points

    def _points(self, fields: list[Field], line: Line) -> Iterator[Point]:
        order = next(self._order)
        counters = _counters_in(fields)
        named = self._counters_above | {f.name.lower(): f.value for f in counters if f.name}
        # A bar that has ended, at "9/9", tells nothing more of where the training is.
        unnamed = (f.value for f in counters if not f.name and not (named and f.value == f.total))
        place = (*named.values(), *unnamed)
        batches = (f for f in counters if f.name.lower() not in names.FOLDS | names.EPOCHS)
        batch = next((f for f in batches if f.total is not None or "batch" in f.name.lower()), None)
        for field in fields:
            if (label := label_of(field.name)) and self._gives(field.name):
                marks = names.marks_in(field.name, field.before)
                key = Key(BAR if line.is_bar else PRINTED, label, field.role, marks)
                # A heading is of the first number of each name below it.
                heading = "" if field.name in self._under_heading and not batch else self._heading
                self._under_heading.add(field.name)
                yield Point(key, field, order, line.text, heading, place, batch, _fold_in(named))

    def _take_heading(self, fields: list[Field], line: Line) -> bool:
        """Returns whether the line says something of those below it."""
        if _OVER.search(line.text.lower()):
            self._begin(names.END)
            return True
        if len(fields) > 2:
            return False
        words = names.tokens(" ".join(words_in(line.text)))
        if line.is_bar or len(words) > _LONGEST_HEADING or not names.REMARKS.isdisjoint(words[:1]):
            return False
        if not fields and not names.MEANS.isdisjoint(words):  # What follows is of no single fold.
            self._counters_above.clear()
        counters = {label_of(field.name).lower(): field.value for field in fields}
        if counters.keys() - names.FOLDS - names.EPOCHS or not (counters or names.role_in(words)):
            return False
        self._counters_above |= counters
        self._begin(names.role_in(words))
        return True

    def _begin(self, heading: str) -> None:
        self._heading, self._under_heading = heading, set()

    def _match_patterns(self, lines: bytes) -> Iterator[Point]:
        texts = lines.decode(errors="replace").split("\n") if self._patterns else []
        # Most of a flood is passed over here, which is far quicker than to show each line.
        is_plain = all(map(str.isprintable, texts))
        if is_plain and not any(any(map(p.search, texts)) for p in self._patterns.values()):
            return
        for line in as_shown(lines):
            for name, pattern in self._patterns.items():
                match = pattern.search(line.text)
                value = match and _number(match[name if name in pattern.groupindex else 1])
                if value is not None and self._gives(name):
                    key = Key(PATTERN, name, "", (BAR,) if line.is_bar else ())
                    yield Point(key, Field(name, value), next(self._order), line.text)


def _words_of(name: str) -> set[str]:
    """Without digits, which the sieve does not see."""
    return {word.rstrip("0123456789") for word in names.tokens(name)} - {""}


def _counters_in(fields: list[Field]) -> list[Field]:
    """Those that are named as such, any "3/10", and a bare number that begins the line."""
    return [
        field if names.is_counter(field.name) else field._replace(name="")
        for field in fields
        if (names.is_counter(field.name) and not field.unit)
        or (field.total is not None and not names.sign_of(field.name))
        or (field is fields[0] and not (field.name or field.unit))
    ]


def _fold_in(counters: Mapping[str, float]) -> tuple[tuple[str, float], ...]:
    return tuple((name, value) for name, value in counters.items() if name in names.FOLDS)


def _number(text: str | None) -> float | None:
    """A group such as (\\S+) takes in what follows the number."""
    try:
        return float((text or "").rstrip(".,;|%)]}"))
    except ValueError:
        return None
