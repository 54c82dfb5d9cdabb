"""Ctrl-C and SIGTERM as one exception that ends a search cleanly."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class Interrupted(BaseException):
    """Not a ``KeyboardInterrupt``: on that, Lightning ignores Ctrl-C from then on and exits."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


_received: list[int] = []


@contextmanager
def raising_on_signals() -> Iterator[None]:
    """Raise ``Interrupted`` on the first signal. Later ones must not cut the clean-up short."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    numbers = [signal.SIGINT]
    # submitit has a handler of its own, so that it can requeue a preempted job.
    if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
        numbers.append(signal.SIGTERM)
    previous = {number: signal.signal(number, _interrupt) for number in numbers}
    try:
        yield
    except (Exception, KeyboardInterrupt, SystemExit):
        raise_if_interrupted()  # Whatever the libraries turned it into on its way up.
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        _received.clear()


def is_interrupted() -> bool:
    return bool(_received)


def raise_if_interrupted() -> None:
    """Raise again an interruption that was swallowed, as one inside a finaliser is."""
    if _received:
        raise Interrupted(_received[0]) from None


def _interrupt(number: int, frame: FrameType | None) -> None:
    _received.append(number)
    if len(_received) == 1:
        raise Interrupted(number)
    if _received.count(signal.SIGINT) > 1:  # The user insists.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        signal.raise_signal(signal.SIGINT)
