"""A command's output: kept in a file, and read as lines without its progress bars."""

import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords

_LONGEST_LINE = 1 << 18  # Bytes. Of a longer one, only the end is read.
_LAST_LINES, _SHOWN_WIDTH = 12, 300
_REDRAW = re.compile(r"[\r\x08]+|\x1b\[\d*[AFG]")  # Back to the start of a line, or up.
_UNPRINTED = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_TQDM = re.compile(r".*\[\d+:\d\d[^\[\]]*\]")  # Up to its times and its postfix.
_NO_LETTERS = re.compile(r"[^A-Za-z]+")


class Line(NamedTuple):
    text: str
    is_bar: bool = False  # The last state of a progress bar.


class Transcript:
    """The two streams are cut into lines apart, as a bar on one would run into the other's."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")
        self._unended = [b"", b""]
        self._last: deque[str] = deque(maxlen=_LAST_LINES)

    @property
    def last_lines(self) -> list[str]:
        return [hide_passwords(unresolved(line))[-_SHOWN_WIDTH:] for line in self._last]

    def add(self, stream: int, data: bytes) -> list[Line]:
        """Returns the lines that this ends."""
        ended, newline, rest = (self._unended[stream] + data).rpartition(b"\n")
        self._unended[stream] = rest[-_LONGEST_LINE:]
        self._write(ended + newline + rest[:-_LONGEST_LINE])
        texts = ended.decode(errors="replace").split("\n") if newline else []
        lines = [line for text in texts for line in _as_shown(text) if line.text.strip()]
        self._last.extend(line.text for line in lines)
        return lines

    def end(self) -> list[Line]:
        """Returns the lines that had no line end."""
        streams = [stream for stream, rest in enumerate(self._unended) if rest]
        return [line for stream in streams for line in self.add(stream, b"\n")]

    def close(self) -> None:
        with self._file:
            self.end()

    def _write(self, data: bytes) -> None:
        if data:
            text = unresolved(data.decode(errors="surrogateescape"))
            self._file.write(text.encode(errors="surrogateescape"))
            self._file.flush()


def _as_shown(text: str) -> Iterator[Line]:
    """What a terminal is left with. A line that merely replaces a bar is no bar."""
    *earlier, last = (_UNPRINTED.sub("", part) for part in _REDRAW.split(text.rstrip("\r"))[-2:])
    if earlier and (bar := _TQDM.match(last)):
        yield Line(bar[0], is_bar=True)
        yield Line(last[bar.end() :])  # What was printed while the bar stood there.
    else:
        words = _NO_LETTERS.sub("", last) if earlier else None
        yield Line(last, is_bar=any(_NO_LETTERS.sub("", part) == words for part in earlier))
