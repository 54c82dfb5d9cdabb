"""Running another program, whose processes never outlive this one. `keeper` sees to that."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from optuna_caboil.processes import keeper

_CHUNK = 1 << 16
_CHUNKS_IN_A_PIPE = 16  # Of the largest that Linux allows.
_TICK_SECONDS = 0.2


class Program:
    """One thread follows its `output`. Any may `stop` it, or look at its status and seconds.

    Args:
        wake_on: A file descriptor. While it is readable, `output` does not wait.

    Attributes:
        status: As ``Popen.returncode``, of the first process.
    """

    def __init__(
        self, arguments: Sequence[str], folder: Path, environment: Mapping[str, str], wake_on: int
    ) -> None:
        self._lifeline, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno()), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={**os.environ, "PWD": str(folder), **environment},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.status: int | None = None
        self._began, self._lasted = time.monotonic(), 0.0
        self._is_gone = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(wake_on, selectors.EVENT_READ)
        self._selector.register(self._lifeline, selectors.EVENT_READ)
        for stream, pipe in enumerate((self._keeper.stdout, self._keeper.stderr)):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, stream)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began if self.status is None else self._lasted

    def output(self) -> Iterator[list[tuple[int, bytes]]]:
        """What it writes to stdout (0) and stderr (1), until all its processes have ended.

        While it is silent, an empty list comes a few times a second.
        """
        while not self._is_gone:
            yield self._read(_TICK_SECONDS)
        yield self.written()

    def written(self) -> list[tuple[int, bytes]]:
        """What the pipes hold now. No more, as a process may write on for ever."""
        chunks = []
        for _ in range(_CHUNKS_IN_A_PIPE):
            chunks += self._read(0)
        return chunks

    def stop(self) -> None:
        """Ask its processes to end. Those that do not are killed a little later."""
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        self._selector.close()
        self._lifeline.close()
        with self._keeper:  # Closes the pipes, and waits.
            if self._is_gone:
                with suppress(OSError):  # In case the keeper itself was killed.
                    os.killpg(self._keeper.pid, signal.SIGKILL)

    def _read(self, seconds: float) -> list[tuple[int, bytes]]:
        chunks = []
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._lifeline:
                self._listen()
            elif key.data is None:
                continue
            elif data := os.read(key.fd, _CHUNK):
                chunks.append((key.data, data))
            else:
                self._selector.unregister(key.fileobj)
        return chunks

    def _listen(self) -> None:
        if news := self._lifeline.recv(_CHUNK).split():
            self._lasted, self.status = float(news[1]), int(news[0])
            return
        self._is_gone = True
        self._selector.unregister(self._lifeline)
        if self.status is None:
            self._lasted, self.status = self.seconds, -signal.SIGKILL
