"""A child process, whose own processes never outlive this one. `processes.keeper` sees to that."""

import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.processes import keeper
from optuna_caboil.runner.protocol import Ended, Job, Message, Ready, Step, Verdict, from_json
from optuna_caboil.tune.trial.channel import Channel, keeping_the_tap

_CHUNK = 1 << 16
_CHUNKS_IN_A_PIPE = 16  # Of the largest that Linux allows.
_TICK_SECONDS = 0.2


class Output(NamedTuple):
    stream: int  # 0 is stdout, and 1 is stderr.
    data: bytes


# A dict is a message of the tap's. None says only that a little time has passed.
Event = Output | Message | dict[str, Any] | None


class Child:
    """One thread follows its `events`. Any other may `answer` it or `stop` it.

    Args:
        is_runner: Whether it takes one job after another, where a command ends with its only one.

    Attributes:
        status: As ``Popen.returncode``, of its first process.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        *,
        is_runner: bool = False,
    ) -> None:
        self._lifeline, theirs = socket.socketpair()
        with theirs, ExitStack() as opened:
            self._channel = opened.enter_context(closing(Channel()))
            self._selector = opened.enter_context(selectors.DefaultSelector())
            variables = {"PWD": str(folder), "PYTHONUNBUFFERED": "1", **self._channel.environment}
            keeping = [sys.executable, "-I", "-S", keeper.__file__, str(theirs.fileno())]
            self._keeper = subprocess.Popen(
                [*keeping, *keeping_the_tap(arguments)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=folder,
                env={**os.environ, **variables, **environment},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
            self._opened = opened.pop_all()
        files: list[Any] = [self._keeper.stdout, self._keeper.stderr, self._lifeline, self._channel]
        for stream, file in enumerate(files):
            self._selector.register(file, selectors.EVENT_READ, stream)
        self.status: int | None = None
        self._is_runner, self._takes_more, self._is_gone = is_runner, is_runner, False
        self._ready: socket.socket | None = None  # A runner's, once it has done its imports.
        self._asking: deque[tuple[socket.socket, float]] = deque()  # Who waits, and since when.
        self._began, self._lasted, self._uncharged = time.monotonic(), 0.0, 0.0

    @property
    def seconds(self) -> float:
        """Those of its job, without its waits for us."""
        lasted = time.monotonic() - self._began if self.status is None else self._lasted
        return max(lasted - self._uncharged, 0.0)

    @property
    def takes_another_job(self) -> bool:
        self._written()  # A runner may have been killed while it was idle.
        return self._takes_more and self.status is None

    def events(self, job: Job) -> Iterator[Event]:
        """Until a runner's last word, or else until all its processes are gone."""
        if self._ready is not None:
            yield self._give(job, self._ready)
        was_gone = False
        while not was_gone:
            was_gone = self._is_gone
            yield from self._written() if was_gone else self._read(_TICK_SECONDS)
            for sender, fields in self._channel.receive():
                message = from_json(fields)
                if isinstance(message, Ended) and self._is_runner:
                    self._takes_more &= not message.is_spent
                    yield from self._written()
                    yield message
                    return
                if isinstance(message, Step):
                    self._asking.append((sender, time.monotonic()))
                yield self._give(job, sender) if isinstance(message, Ready) else message or fields
                if fields["kind"] == "file":  # It waits until that has been seen to.
                    self._channel.send(sender, {})
            yield None

    def answer(self, verdict: Verdict) -> None:
        """The oldest step that waits. Several processes of a command may be fitting at once."""
        if self._asking:
            sender, since = self._asking.popleft()
            self._uncharged += time.monotonic() - since
            self._channel.send(sender, verdict.as_json())

    def stop(self) -> None:
        """All its processes get SIGTERM, and SIGKILL a little later."""
        self._takes_more = False
        with suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        """Returns once all its processes are gone."""
        self._lifeline.close()
        with self._opened, self._keeper, suppress(OSError):  # Popen closes its pipes, and waits.
            if self._is_gone:
                os.killpg(self._keeper.pid, signal.SIGKILL)  # In case the keeper was killed.

    def _give(self, job: Job, receiver: socket.socket) -> Ready:
        if self._is_runner:
            self._ready, self._uncharged = receiver, time.monotonic() - self._began
            self._asking.clear()
        self._channel.send(receiver, job.as_json())
        return Ready()

    def _written(self) -> list[Output]:
        """What the pipes hold now. No more, as a process may write on for ever."""
        return [output for _ in range(_CHUNKS_IN_A_PIPE) for output in self._read(0)]

    def _read(self, seconds: float) -> list[Output]:
        """It waits no longer than until a message comes."""
        outputs = []
        for key, _ in self._selector.select(seconds):
            if key.fileobj is self._channel:
                continue
            if not (data := os.read(key.fd, _CHUNK)):
                self._selector.unregister(key.fileobj)
            if key.fileobj is self._lifeline:
                self._hear_keeper(data.split())
            elif data:
                outputs.append(Output(key.data, data))
        return outputs

    def _hear_keeper(self, words: list[bytes]) -> None:
        self._is_gone = not words
        if words:
            self._lasted, self.status = float(words[1]), int(words[0])
        elif self.status is None:
            self._lasted, self.status = time.monotonic() - self._began, -signal.SIGKILL
