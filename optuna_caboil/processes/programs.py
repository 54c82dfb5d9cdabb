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
    def __init__(
        self, arguments: Sequence[str], folder: Path, environment: Mapping[str, str]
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
        self._began = time.monotonic()
        self._ending: tuple[int, float] | None = None
        self._is_gone = False
        self._lifeline.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._lifeline, selectors.EVENT_READ)
        for stream, pipe in enumerate((self._keeper.stdout, self._keeper.stderr)):
            assert pipe is not None
            self._selector.register(pipe, selectors.EVENT_READ, stream)

    @property
    def status(self) -> int | None:
        """As ``Popen.returncode``, of the first process."""
        self._listen()
        return None if self._ending is None else self._ending[0]

    @property
    def seconds(self) -> float:
        self._listen()
        return time.monotonic() - self._began if self._ending is None else self._ending[1]

    def output(self) -> Iterator[tuple[int, bytes]]:
        """What it writes to stdout (0) and stderr (1), until all its processes have ended.

        While it is silent, no bytes come a few times a second.
        """
        while not self._is_gone:
            yield from self._read(_TICK_SECONDS) or [(0, b"")]
            self._listen()
        for _ in range(_CHUNKS_IN_A_PIPE):  # No more, as a process that got away may write on.
            yield from self._read(0)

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
            if key.data is None:
                continue
            if data := os.read(key.fd, _CHUNK):
                chunks.append((key.data, data))
            else:
                self._selector.unregister(key.fileobj)
        return chunks

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            if news := self._lifeline.recv(_CHUNK).split():
                self._ending = int(news[0]), float(news[1])
            else:
                self._is_gone = True
                self._ending = self._ending or (-signal.SIGKILL, time.monotonic() - self._began)
