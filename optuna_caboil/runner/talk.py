"""The runner's end of the channel, in the protocol's messages."""

import functools
import signal
import time

from optuna_caboil.runner.protocol import Job, Message, Verdict, from_json
from optuna_caboil.runner.tap.channel import Connection
from optuna_caboil.runner.tap.channel import connection as own_connection

INTERRUPTED = 128 + signal.SIGTERM  # The exit status of a run that was told to end.


@functools.cache
def connection() -> Connection:
    """A fork shares it, so the search hears of a job's end after all else."""
    return own_connection()


def send(message: Message) -> None:
    connection().send(message.as_json())


def next_job() -> Job | None:
    """None once the search is over. A fork that was killed may have left a verdict unread."""
    while (fields := connection().receive()) is not None:
        if isinstance(job := from_json(fields), Job):
            return job
    return None


class Clock:
    """A job's own seconds. The time for which the search makes it wait is not among them."""

    def __init__(self) -> None:
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def ask(self, step: Message) -> Verdict:
        asked = time.monotonic()
        send(step)
        fields = connection().receive()
        self._began += time.monotonic() - asked
        if not isinstance(verdict := fields and from_json(fields), Verdict):
            raise SystemExit(INTERRUPTED)  # The search is gone.
        return verdict
