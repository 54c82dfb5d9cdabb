"""Where progress goes: lines on standard error and, on a terminal, a live table below them."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text


class Screen:
    def __init__(self, live: Live | None = None) -> None:
        self._live = live

    @property
    def is_live(self) -> bool:
        return self._live is not None

    def say(self, line: str, style: str = "") -> None:
        if self._live is None:
            # One write, as a sweep's jobs may share it.
            print(f"{line}\n", end="", file=sys.stderr, flush=True)
        else:
            self._live.console.print(Text(line, style), soft_wrap=True)

    def draw(self, table: RenderableType) -> None:
        assert self._live is not None
        self._live.update(table, refresh=True)


@contextmanager
def open_screen(*, is_shared: bool) -> Iterator[Screen]:
    """``is_shared`` says that processes which this one does not start write to it too."""
    if is_shared or not os.isatty(2) or os.environ.get("TERM") in ("dumb", "unknown"):
        yield Screen()
        return
    console = Console(file=sys.stderr)
    # What we print meanwhile goes above the table. Children write to their logs.
    with Live(
        console=console, auto_refresh=False, transient=True, redirect_stdout=os.isatty(1)
    ) as live:
        console.show_cursor()  # Or a killed command would leave the shell without one.
        yield Screen(live)
