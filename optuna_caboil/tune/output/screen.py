"""Where progress goes: lines on standard error and, on a terminal, a live table below them."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from hydra.core.utils import env_override
from rich.console import Console, RenderableType
from rich.live import Live
from rich.text import Text

_LONGEST_LINE = 2**16  # Bytes. A progress bar may redraw itself for hours without ending one.
_DRAIN_SECONDS = 1.0  # A process that outlasts the search, such as wandb's, keeps the pipe open.


class Screen:
    def __init__(self, live: Live | None = None) -> None:
        self._live = live

    @property
    def is_live(self) -> bool:
        return self._live is not None

    def say(self, line: str, style: str = "") -> None:
        if self._live is None:
            # One write, as workers share it.
            print(f"{line}\n", end="", file=sys.stderr, flush=True)
        else:
            self._live.console.print(Text(line, style), soft_wrap=True)

    def draw(self, table: RenderableType) -> None:
        assert self._live is not None
        console = self._live.console
        # Rich would ask the standard streams, which are pipes by now.
        if all(size := os.get_terminal_size(console.file.fileno())):
            console.size = size.columns, size.lines
        self._live.update(table, refresh=True)


@contextmanager
def open_screen(*, is_shared: bool) -> Iterator[Screen]:
    """``is_shared`` says that processes which this one does not start write to it too."""
    if is_shared or not os.isatty(2) or os.environ.get("TERM") in ("dumb", "unknown"):
        yield Screen()
        return
    console = Console(file=os.fdopen(os.dup(2), "w", errors="backslashreplace"))
    live = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with _relayed_to(console), live:
        console.show_cursor()  # Or a killed command would leave the shell without one.
        yield Screen(live)


@contextmanager
def _relayed_to(console: Console) -> Iterator[None]:
    """Print above the table all that would be written across it, by workers and C code too."""
    reading, writing = os.pipe()

    def relay() -> None:
        with open(reading, "rb") as pipe, console.file:
            while line := pipe.readline(_LONGEST_LINE):
                with suppress(OSError):  # The terminal may be gone, and writers must not block.
                    text = Text.from_ansi(line.decode(errors="replace").rstrip("\r\n"))
                    console.print(text, soft_wrap=True)

    thread = threading.Thread(target=relay, daemon=True)
    thread.start()
    with ExitStack() as undo:
        undo.callback(thread.join, _DRAIN_SECONDS)
        undo.callback(os.close, writing)
        undo.enter_context(env_override({"PYTHONUNBUFFERED": "1"}))
        for number, stream in enumerate((sys.stdout, sys.stderr), start=1):
            if os.isatty(number):
                stream.flush()
                undo.callback(os.close, own := os.dup(number))
                undo.callback(os.dup2, own, number)
                undo.callback(stream.flush)
                os.dup2(writing, number)
        yield
