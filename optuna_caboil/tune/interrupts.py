"""Ctrl-C, SIGTERM and a scheduler's warning as one exception that ends a search cleanly."""

import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType

_REQUEUE = signal.SIGUSR2  # On this, submitit queues its job again and exits.
NOTICE_SECONDS = 60.0  # Slurm's KillWait is 30 by default.


class Interrupted(BaseException):
    """Its arguments are the signals that have come."""

    def __init__(self, *signals: int) -> None:
        super().__init__(*signals)
        self.exit_code = 128 + signals[0]


_received: list[int] = []
_is_deferred = False


def run_interruptibly(search: Callable[[], None]) -> None:
    """Run the search. In a job of submitit's, leave it to that what follows an interruption."""
    while True:
        try:
            with raising_on_signals():
                return search()
        except Interrupted as interruption:
            if not _is_requeued_on_signal() or signal.SIGINT in interruption.args:
                raise
            signals = interruption.args
        print("Interrupted by the scheduler. All finished trials are stored.", file=sys.stderr)
        # Or Slurm's SIGTERM on a requeue may end the scontrol that asked for it, failing the job.
        previous = signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            if _REQUEUE in signals:
                signal.raise_signal(_REQUEUE)
            # A preemption's SIGTERM comes before that signal, and scancel's before SIGKILL. A job
            # that exited now would not be queued again, and one that hears no more may go on.
            time.sleep(NOTICE_SECONDS)
        finally:
            signal.signal(signal.SIGTERM, previous)


@contextmanager
def raising_on_signals() -> Iterator[None]:
    """Raise ``Interrupted`` on the first signal. Later ones must not cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT]
    if _is_requeued_on_signal():
        numbers += [signal.SIGTERM, _REQUEUE]
    elif signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        numbers.append(signal.SIGTERM)
    report = sys.unraisablehook

    def report_others(ignored: "sys.UnraisableHookArgs") -> None:
        if not isinstance(ignored.exc_value, Interrupted):  # raise_if_interrupted sees to that.
            report(ignored)

    sys.unraisablehook = report_others
    previous = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        yield
        raise_if_interrupted()
    except BaseException:
        raise_if_interrupted()  # Whatever the libraries turned it into on its way up.
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        sys.unraisablehook = report
        _received.clear()


@contextmanager
def deferred() -> Iterator[None]:
    """For code that calls `raise_if_interrupted` often, and must not be cut off in between."""
    global _is_deferred
    _is_deferred = True
    try:
        yield
    finally:
        _is_deferred = False


def is_interrupted() -> bool:
    return bool(_received)


def raise_if_interrupted() -> None:
    """Raise again an interruption that was swallowed, as one inside a finaliser is."""
    if _received:
        raise Interrupted(*_received) from None


def _is_requeued_on_signal() -> bool:
    return callable(signal.getsignal(_REQUEUE))


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) == 1 and not _is_deferred:
        raise Interrupted(number)
    if _received.count(signal.SIGINT) > 1:  # The user insists.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
