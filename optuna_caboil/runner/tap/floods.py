"""Buffers a program's standard output for as long as it floods.

The search has Python write each line at once, so that it can stop a run in time. For a flood of
short lines, that takes ten times as long as it would by hand.
"""

from __future__ import annotations

import _thread
import os
import time
from contextlib import suppress
from types import ModuleType

_FLOOD_WRITES, _FLOOD_SECONDS = 2000, 0.5
_QUIET_SECONDS = 0.05  # Once no buffer has filled for so long, the flood is over.


def tap_stdout(system: ModuleType) -> None:
    if system.stdout.write_through:
        _Watch(system)


class _Watch:
    def __init__(self, system: ModuleType) -> None:
        self._stream, self._write = system.stdout, system.stdout.buffer.write
        self._writes, self._since, self._is_flooding = 0, time.monotonic(), False
        self._stream.buffer.write = self._count
        os.register_at_fork(before=self._stop_buffering)  # Or both would write what is pending.

    def _count(self, data: bytes) -> int:
        self._writes += 1
        if self._writes % _FLOOD_WRITES == 0 and not self._is_flooding:
            since, self._since = self._since, time.monotonic()
            if self._since - since < _FLOOD_SECONDS:
                self._is_flooding = True
                with suppress(RuntimeError):  # Python is shutting down.
                    _thread.start_new_thread(self._buffer_until_quiet, ())
        return self._write(data)

    def _buffer_until_quiet(self) -> None:
        with suppress(OSError, ValueError):
            self._stream.reconfigure(write_through=False)
        seen = None
        while seen != self._writes:
            seen = self._writes
            time.sleep(_QUIET_SECONDS)
        self._stop_buffering()

    def _stop_buffering(self) -> None:
        if self._is_flooding:
            self._is_flooding = False
            with suppress(OSError, ValueError):  # The program may have closed the stream.
                self._stream.reconfigure(write_through=True)
                self._stream.flush()
