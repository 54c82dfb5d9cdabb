"""The rows that a run writes to CSV and JSON Lines files in its folder."""

import csv
import json
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna_caboil.runner.tap.logged import numbers_in
from optuna_caboil.tune.trial.file_names import KEPT

_TABLES, _JSON_LINES = (".csv", ".tsv"), (".jsonl", ".ndjson", ".json", ".txt", ".log")
_LARGEST = 20_000_000  # Bytes. A larger file holds data, and no curve.
_PAUSE_SECONDS, _PAUSE_FACTOR = 0.1, 20  # At least, and times what the last look took.


class Files:
    """A file that has changed is read again whole, as scripts often write theirs anew."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._states: dict[Path, tuple[int, int, bool]] = {}
        self._given: dict[Path, list[str]] = defaultdict(list)  # As text, in which NaN is equal.
        self._due = 0.0

    def new_rows(self, has_ended: bool = False) -> Iterator[dict[str, Any]]:
        """As messages of logged values."""
        if (began := time.monotonic()) < self._due and not has_ended:
            return
        # Those that are moved here once the run has ended could stop no run.
        own = (path for path in self._folder.rglob("*") if KEPT not in path.parts)
        for path in sorted(path for path in own if path.suffix in _TABLES + _JSON_LINES):
            # A name that holds a date or a run's id has to be the same in the next run.
            source = re.sub(r"[\da-f]*\d[\da-f]*", "N", path.stem) + path.suffix
            with suppress(OSError, csv.Error):
                for values in self._new_rows_of(path, has_ended):
                    yield {"source": source, "values": values, "folder": self._place_of(path)}
        now = time.monotonic()
        self._due = now + max(_PAUSE_SECONDS, _PAUSE_FACTOR * (now - began))

    def _place_of(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()

    def _new_rows_of(self, path: Path, has_ended: bool) -> list[dict[str, float]]:
        stat = path.stat()
        state = stat.st_size, stat.st_mtime_ns, has_ended
        if self._states.get(path) == state or stat.st_size > _LARGEST or not path.is_file():
            return []
        self._states[path] = state
        lines = path.read_text(encoding="utf-8-sig", errors="replace").split("\n")
        lines = lines if has_ended else lines[:-1]  # The last may be half written.
        rows = list(_table(lines) if path.suffix in _TABLES else _json_lines(lines))
        given = self._given[path]
        # A file that does not grow may hold only the latest row.
        new = rows[len(given) :] or [row for row in rows[-1:] if repr(row) not in given]
        given += map(repr, new)
        return [values for row in new if (values := dict(numbers_in(row)))]


def _table(lines: list[str]) -> Iterator[Mapping[str, Any]]:
    lines = [line for line in lines if line.strip() and not line.startswith("#")]
    delimiter = max(",;\t", key=lines[0].count) if lines else ","
    for row in csv.DictReader(lines, delimiter=delimiter):
        values = {}
        for name, text in row.items():
            with suppress(AttributeError, TypeError, ValueError):  # An empty cell, or text.
                values[name.strip() or "step"] = float(text)  # pandas leaves its index unnamed.
        yield values


def _json_lines(lines: list[str]) -> Iterator[Mapping[str, Any]]:
    for line in lines:
        with suppress(ValueError):
            if line.startswith("{"):
                yield json.loads(line)
