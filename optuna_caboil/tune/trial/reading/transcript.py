"""The record of a run: what it printed and what it logged, from which it can be read again."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.processes.environment import hider

LOG, LOGGED = "output.log", "output.logged"

_LONGEST_LINE = 1 << 18  # Bytes. Of a longer one, only the end is read.
_TAIL, _CHUNK = 1 << 14, 1 << 17
_REDRAW = re.compile(r"[\r\x08]+|\x1b\[\d*[AFG]")  # Back to the start of a line, or up.
_UNPRINTED = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f]")
_TQDM = re.compile(r".*\[\d+:\d\d[^\[\]]*\]")  # Up to its times and its postfix.
_NO_LETTERS = re.compile(r"[^A-Za-z]+")

Event = bytes | Mapping[str, Any]  # Whole lines of output, or one message of logged values.


class Line(NamedTuple):
    text: str
    is_bar: bool = False  # The last state of a progress bar.


class Transcript:
    """Its files lie beside the run's folder until the end, as scripts may want that to be empty."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._paths, self._hide = folder, _beside(folder), hider()
        folder.parent.mkdir(parents=True, exist_ok=True)
        for name, path in self._paths.items():
            path.unlink(missing_ok=True)
            with suppress(FileNotFoundError):  # A run that goes on adds to its record.
                (folder / name).rename(path)
        self._output, self._logged = (p.open("ab", buffering=0) for p in self._paths.values())
        self._unended = [b"", b""]  # Apart, as a bar on one stream would run into the other's line.

    @property
    def is_open(self) -> bool:
        return not self._output.closed

    @property
    def log(self) -> Path:
        return self._paths[LOG]

    def add_output(self, stream: int, data: bytes) -> bytes:
        """Returns the lines that this ends."""
        ended, newline, rest = (self._unended[stream] + data).rpartition(b"\n")
        self._unended[stream] = rest[-_LONGEST_LINE:]
        ended = self._without_secrets(ended + newline)
        self._output.write(ended + self._without_secrets(rest[:-_LONGEST_LINE]))
        return ended

    def end_output(self) -> bytes:
        """Returns the lines that had no line end."""
        streams = [stream for stream, rest in enumerate(self._unended) if rest]
        return b"".join(self.add_output(stream, b"\n") for stream in streams)

    def add_logged(self, message: Mapping[str, Any]) -> None:
        self._logged.write(json.dumps(message).encode() + b"\n")  # It holds only names and numbers.

    def hide_anew(self) -> None:
        """A secret has become known, and the output may have overtaken that news."""
        self._hide, written = hider(), self.log.read_bytes()
        if (hidden := self._without_secrets(written)) != written:
            self._output.truncate(0)
            self._output.write(hidden)

    def close(self) -> None:
        self._output.close()
        self._logged.close()
        for name, path in self._paths.items():
            with suppress(OSError):
                self._folder.mkdir(exist_ok=True)
                if name == LOGGED and not path.stat().st_size:
                    path.unlink()
                elif not (self._folder / name).exists():
                    self._paths[name] = path.rename(self._folder / name)

    def _without_secrets(self, data: bytes) -> bytes:
        text = data.decode(errors="surrogateescape")
        hidden = self._hide(text)
        return data if hidden is text else hidden.encode(errors="surrogateescape")


def recorded(folder: Path) -> Iterator[Event]:
    """Of a run that has ended."""
    # A file has stayed beside the folder if the script wrote one of its name.
    output, logged = (p if p.exists() else folder / name for name, p in _beside(folder).items())
    with suppress(FileNotFoundError), output.open("rb") as file:
        while lines := file.read(_CHUNK) + file.readline(_LONGEST_LINE):
            yield lines if lines.endswith(b"\n") else lines + b"\n"
    with suppress(FileNotFoundError), logged.open("rb") as file:
        yield from map(json.loads, file)


def _beside(folder: Path) -> dict[str, Path]:
    return {name: folder.with_name(folder.name + Path(name).suffix) for name in (LOG, LOGGED)}


def last_lines(log: Path) -> list[str]:
    with suppress(OSError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _TAIL))
        return [line.text for line in as_shown(file.read())]
    return []


def as_shown(lines: bytes) -> Iterator[Line]:
    """What a terminal is left with of them."""
    for text in lines.decode(errors="replace").split("\n"):
        shown = [Line(text)] if text.isprintable() else _redrawn(text)
        yield from (line for line in shown if line.text.strip())


def _redrawn(text: str) -> list[Line]:
    """A line that merely replaces a bar is no bar."""
    *earlier, last = (_UNPRINTED.sub("", part) for part in _REDRAW.split(text.rstrip("\r"))[-2:])
    if earlier and (bar := _TQDM.match(last)):
        # The second is what was printed while the bar stood there.
        return [Line(bar[0], is_bar=True), Line(last[bar.end() :])]
    words = _NO_LETTERS.sub("", last)
    return [Line(last, is_bar=any(_NO_LETTERS.sub("", part) == words for part in earlier))]
