"""A child process: a program under the keeper, and the channel to it."""

import socket
import time
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.processes.programs import Program
from optuna_caboil.runner.protocol import Ended, Job, Message, Ready, Step, Verdict, from_json
from optuna_caboil.tune.trial.channel import Channel, keeping_the_tap


class Output(NamedTuple):
    stream: int
    data: bytes


# A dict is a message of the tap's. None says only that a little time has passed.
Event = Output | Message | dict[str, Any] | None


class Child:
    """One thread follows its `events`. Any other may `answer` it or `stop` it.

    Args:
        is_runner: Whether it takes one job after another, where a command ends with its only one.
    """

    def __init__(
        self,
        arguments: Sequence[str],
        folder: Path,
        environment: Mapping[str, str],
        *,
        is_runner: bool = False,
    ) -> None:
        with ExitStack() as opened:
            self._channel = channel = opened.enter_context(closing(Channel()))
            variables = {"PYTHONUNBUFFERED": "1", **channel.environment, **environment}
            program = Program(keeping_the_tap(arguments), folder, variables, channel.fileno())
            self._program = opened.enter_context(closing(program))
            self._opened = opened.pop_all()
        self._is_runner, self._takes_more = is_runner, is_runner
        self._ready: socket.socket | None = None  # A runner's, once it has done its imports.
        self._asking: deque[tuple[socket.socket, float]] = deque()  # Who waits, and since when.
        self._uncharged = 0.0

    @property
    def status(self) -> int | None:
        """Once its first process has exited."""
        return self._program.status

    @property
    def seconds(self) -> float:
        """Those of its job, without its waits for us."""
        return max(self._program.seconds - self._uncharged, 0.0)

    @property
    def takes_another_job(self) -> bool:
        self._program.written()  # A runner may have been killed while it was idle.
        return self._takes_more and self.status is None

    def events(self, job: Job) -> Iterator[Event]:
        """Until a runner's last word, or else until all its processes are gone."""
        if self._ready is not None:
            yield self._give(job, self._ready)
        for chunks in self._program.output():
            yield from map(Output._make, chunks)
            for sender, fields in self._channel.receive():
                message = from_json(fields)
                if isinstance(message, Ready):
                    yield self._give(job, sender)
                elif isinstance(message, Ended) and self._is_runner:
                    self._takes_more &= not message.is_spent
                    yield from map(Output._make, self._program.written())
                    yield message
                    return
                else:
                    if isinstance(message, Step):
                        self._asking.append((sender, time.monotonic()))
                    yield message or fields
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
        self._program.stop()

    def close(self) -> None:
        """Returns once all its processes are gone."""
        self._opened.close()

    def _give(self, job: Job, receiver: socket.socket) -> Ready:
        if self._is_runner:
            self._ready, self._uncharged = receiver, self._program.seconds
            self._asking.clear()
        self._channel.send(receiver, job.as_json())
        return Ready()
