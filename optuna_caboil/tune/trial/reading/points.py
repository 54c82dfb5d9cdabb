"""Turning all that a run prints and logs into points: numbers, with what is said of them."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from optuna_caboil.tune.trial.reading import names
from optuna_caboil.tune.trial.reading.fields import Field, Tables, fields_in, label_of, words_in
from optuna_caboil.tune.trial.reading.transcript import Line, as_shown

PRINTED, BAR, PATTERN = "output", "progress bar", "pattern"  # Any other source is a logged one.

_OVER = re.compile(
    r"(?i)train_runtime|training (\w+ )?(complete|finished|done|ended)|(finished|done) training"
    r"|(load|restor)\w* .{0,30}best"
)
_LONGEST_HEADING = 6  # Words.

# Parsing each line of a flood would take seconds. So lines are first told apart by their bytes
# without the numbers, and those of a kind that has given nothing are passed over.
_OF_NUMBERS = b"0123456789.+- "
_PATIENCE = 20  # Lines of one kind. Its first may have come before the titles of its table.
_MOST_HEADINGS = 20_000  # Of one kind.
_MOST_KINDS, _LONG_LINE = 2000, 4000  # Beyond these, a line needs one of the hints to be parsed.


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
    fold: tuple[float, ...] = ()

    @property
    def shape(self) -> tuple[str, ...]:
        return tuple(word for word in self.field.before if word not in names.REMARKS)

    @property
    def may_be_of_a_batch(self) -> bool:
        if self.batch is None or self.batch.name:
            return self.batch is not None and "batch" in self.batch.name.lower()
        # A name such as val_loss is of a whole validation, even in the midst of an epoch.
        return not names.role_in(names.tokens(self.key.label))


class Parser:
    """
    Args:
        wants: Whether points with a label are of use. It must not depend on the label's digits.
        hints: Every line that has such a point has one of these texts.
        most: Lines of one kind that are read, if not all.
    """

    def __init__(
        self,
        wants: Callable[[str], bool],
        hints: Sequence[str],
        patterns: Mapping[str, re.Pattern[str]],
        most: int | None = None,
    ) -> None:
        self._wants, self._patterns, self._most = wants, patterns, most
        hints = (*hints, "test", "valid", "fold")
        self._hints = {hint.lower().encode().translate(None, _OF_NUMBERS) for hint in hints}
        self._order = itertools.count()
        self._counts: Counter[bytes] = Counter()
        self._passed_over = {b""}  # Rows of nothing but numbers, until a table begins.
        self._tables = Tables()
        self._heading, self._under_heading = "", set[str]()
        self._counters_above: dict[str, float] = {}

    def read_output(self, lines: bytes) -> Iterator[Point]:
        kinds = lines.translate(None, _OF_NUMBERS).split(b"\n")
        if self._patterns or not self._passed_over.issuperset(kinds):
            for kind, line in zip(kinds, lines.split(b"\n"), strict=True):
                if self._patterns:
                    yield from self._match_patterns(line)
                if kind not in self._passed_over and self._deserves_parsing(kind):
                    yield from self._parse(kind, line)

    def read_logged(self, message: Mapping[str, Any]) -> Iterator[Point]:
        values, order = message["values"], next(self._order)
        counters = [value for name, value in values.items() if names.is_counter(name)]
        place = (*counters, message["step"]) if message.get("step") is not None else (*counters,)
        where = names.role_in(names.tokens(message.get("folder", "")))
        for name, value in values.items():
            if self._wants(name):
                role = names.role_in(names.tokens(name)) or where
                key = Key(message["source"], name, role, names.marks_in(name, ()))
                field, line = Field(name, value, (), role), f"{name} = {value:.8g}"
                yield Point(key, field, order, line, place=place, fold=_fold_in(values))

    def _deserves_parsing(self, kind: bytes) -> bool:
        if kind in self._counts or (len(self._counts) < _MOST_KINDS and len(kind) < _LONG_LINE):
            return True
        return any(map(kind.lower().__contains__, self._hints))

    def _parse(self, kind: bytes, data: bytes) -> Iterator[Point]:
        most: int | None = _PATIENCE
        for line in as_shown(data):
            if line.text.startswith("wandb:"):  # Its summary is rounded, and the tap has it all.
                continue
            if titles := self._tables.take_titles(line.text):
                self._passed_over.discard(b"")
                most = self._most or _MOST_HEADINGS
            if titles > 2:  # Two words may as well be a heading, or a bar's.
                continue
            fields = self._tables.fields_in(line.text) or fields_in(line.text)
            if points := list(self._points(fields, line)):
                yield from points
                most = self._most
            elif self._take_heading(fields, line):
                most = self._most or _MOST_HEADINGS
        kind = kind[-_LONG_LINE:]
        self._counts[kind] += 1
        if most is not None and self._counts[kind] >= most:
            self._passed_over.add(kind)

    def _points(self, fields: list[Field], line: Line) -> Iterator[Point]:
        order = next(self._order)
        counters = _counters_in(fields)
        named = self._counters_above | {f.name.lower(): f.value for f in counters if f.name}
        place = (*named.values(), *(f.value for f in counters if not f.name))
        batches = (f for f in counters if f.name.lower() not in names.FOLDS | names.EPOCHS)
        batch = next((f for f in batches if f.total is not None or "batch" in f.name.lower()), None)
        for field in fields:
            label = label_of(field.name)
            if label and not names.is_counter(label) and self._wants(label):
                marks = names.marks_in(field.name, field.before)
                key = Key(BAR if line.is_bar else PRINTED, label, field.role, marks)
                # A heading is of the first number of each name below it.
                heading = "" if field.name in self._under_heading and not batch else self._heading
                self._under_heading.add(field.name)
                yield Point(key, field, order, line.text, heading, place, batch, _fold_in(named))
        if _OVER.search(line.text):
            self._begin(names.END)

    def _take_heading(self, fields: list[Field], line: Line) -> bool:
        """Returns whether the line says something of those below it."""
        words = names.tokens(" ".join(words_in(line.text)))
        if _OVER.search(line.text):
            return True
        if line.is_bar or len(words) > _LONGEST_HEADING or not names.REMARKS.isdisjoint(words[:1]):
            return False
        if not fields and not names.MEANS.isdisjoint(words):  # What follows is of no single fold.
            self._counters_above.clear()
        counters = {label_of(field.name).lower(): field.value for field in fields}
        if not counters.keys() <= names.FOLDS | names.EPOCHS or not (
            counters or names.role_in(words)
        ):
            return False
        self._counters_above |= counters
        self._begin(names.role_in(words))
        return True

    def _begin(self, heading: str) -> None:
        self._heading, self._under_heading = heading, set()

    def _match_patterns(self, data: bytes) -> Iterator[Point]:
        for line in as_shown(data):
            for name, pattern in self._patterns.items():
                group = name if name in pattern.groupindex else 1
                values = (_number(match[group]) for match in pattern.finditer(line.text))
                if (
                    value := next((value for value in values if value is not None), None)
                ) is not None:
                    key = Key(PATTERN, name, "", (BAR,) if line.is_bar else ())
                    yield Point(key, Field(name, value), next(self._order), line.text)


def _counters_in(fields: list[Field]) -> list[Field]:
    """Those that are named as such, any "3/10", and a bare number that begins the line."""
    return [
        field if names.is_counter(field.name) else field._replace(name="")
        for field in fields
        if names.is_counter(field.name)
        or (field.total is not None and not names.sign_of(field.name))
        or (field is fields[0] and not (field.name or field.unit))
    ]


def _fold_in(counters: Mapping[str, float]) -> tuple[float, ...]:
    return tuple(value for name, value in counters.items() if name in names.FOLDS)


def _number(text: str | None) -> float | None:
    """A group such as (\\S+) takes in what follows the number."""
    try:
        return float((text or "").rstrip(".,;|%)]}"))
    except ValueError:
        return None
