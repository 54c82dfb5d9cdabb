"""Which lines of the output are worth parsing, as parsing each line of a flood would take minutes.

Lines are of one kind if their bytes are the same without the numbers. That is quick to tell.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

_OF_NUMBERS = b"0123456789.+- "
_ROWS = b""  # The kind of lines that have nothing but numbers.
_PATIENCE = 10  # Lines of one kind. Its first may have come before the titles of its table.
_MOST_IN_VAIN = 1000  # After so many lines that gave nothing, a new kind needs one of the hints.
_LONG_LINE = 4000  # So does a longer line.
_HEADING_HINTS, _LONGEST_HEADING = (b"train", b"test", b"valid", b"eval", b"fold", b"epoch"), 50
# Of one kind, so many lines are all read. Then every second is, and so on.
_ALL_READ, _READ_AT_EACH_STRIDE = 10_000, 500


class Sieve:
    """Every line that gives a wanted number has one of the texts that are its hints."""

    def __init__(self, hints: Iterable[str]) -> None:
        self._hints = {hint.lower().encode().translate(None, _OF_NUMBERS) for hint in hints}
        self._passed_over = {_ROWS}
        self._useful: dict[bytes, float] = {}  # With how many lines of the kind are worth parsing.
        self._parsed: Counter[bytes] = Counter()
        self._to_skip: dict[bytes, int] = {}
        self._skipped: dict[bytes, bytes] = {}  # The latest of each kind, which may be its last.
        self._in_vain = 0

    def sift(self, lines: bytes) -> Iterator[tuple[bytes, bytes]]:
        """Kinds and lines. Each is to be answered with `note`."""
        bare = lines.translate(None, _OF_NUMBERS)
        kinds = bare.split(b"\n")[:-1]
        if self._passed_over.issuperset(kinds):
            return
        hinted = self._hinted(bare.lower())
        if self._in_vain > _MOST_IN_VAIN and not hinted and self._useful.keys().isdisjoint(kinds):
            return
        for index, (kind, line) in enumerate(zip(kinds, lines.split(b"\n"), strict=False)):
            if kind in self._passed_over:
                continue
            if self._to_skip.get(kind):
                self._to_skip[kind] -= 1
                self._skipped[kind] = line
            elif kind in self._to_skip:
                self._skipped.pop(kind, None)
                yield kind, line
            elif kind in self._useful or index in hinted or self._has_patience(kind):
                yield from self.last_skipped()
                yield kind, line

    def last_skipped(self) -> Iterable[tuple[bytes, bytes]]:
        skipped, self._skipped = self._skipped, {}
        return skipped.items()

    def note(self, kind: bytes, worth: float) -> None:
        """How many lines of this kind are worth parsing, to judge by one that was parsed."""
        kind = kind[-_LONG_LINE:]
        self._parsed[kind] += 1
        count = self._parsed[kind]
        if worth:
            self._useful[kind] = max(worth, self._useful.get(kind, 0))
        else:
            self._in_vain += 1
        if count >= self._useful.get(kind, _PATIENCE):
            self._passed_over.add(kind)
            self._useful.pop(kind, None)
        elif count >= _ALL_READ:
            self._to_skip[kind] = 2 ** (1 + (count - _ALL_READ) // _READ_AT_EACH_STRIDE) - 1

    def expect_rows(self) -> None:
        self._passed_over.discard(_ROWS)
        self._useful[_ROWS] = math.inf
        self._in_vain = min(self._in_vain, _MOST_IN_VAIN - _PATIENCE)  # Rows have no hints.

    def _has_patience(self, kind: bytes) -> bool:
        return self._in_vain <= _MOST_IN_VAIN and len(kind) < _LONG_LINE

    def _hinted(self, text: bytes) -> set[int]:
        """The indexes of the lines that have a hint."""
        indexes = set()
        for hint in (*self._hints, *_HEADING_HINTS):
            index = start = 0
            while (found := text.find(hint, start)) >= 0 and (end := text.find(b"\n", found)) >= 0:
                index += text.count(b"\n", start, found)
                if hint in self._hints or end - text.rfind(b"\n", 0, found) < _LONGEST_HEADING:
                    indexes.add(index)
                index, start = index + 1, end + 1
        return indexes
