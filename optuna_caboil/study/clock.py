"""The clock by which a trial is charged. It stands still while its thread waits for the storage."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from optuna.trial import BaseTrial


class _OfThread(threading.local):
    waited = 0.0
    suggestion: tuple[object, float] | None = None


_own = _OfThread()


def now() -> float:
    return time.monotonic() - _own.waited


def waited() -> float:
    return _own.waited


@contextmanager
def stopped() -> Iterator[None]:
    before = now()
    try:
        yield
    finally:
        _own.waited = time.monotonic() - before


def note_suggestion(trial: BaseTrial) -> None:
    """Our sampler is done with the trial for now, so what follows is the objective's own work."""
    _own.suggestion = _identity(trial), now()


def take_suggestion_time(trial: BaseTrial) -> float | None:
    """When the trial was last sampled for, if this thread has turned to no other since."""
    noted, _own.suggestion = _own.suggestion, None
    return noted[1] if noted is not None and noted[0] == _identity(trial) else None


def _identity(trial: BaseTrial) -> object:
    return trial.number, trial.datetime_start
