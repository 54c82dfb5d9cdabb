"""Signs of life, which lapse if their process is killed."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

MISSED_HEARTBEATS = 3  # A process is dead after this many.


@contextmanager
def beating(seconds: float, beat: Callable[[], object]) -> Iterator[None]:
    """Call ``beat`` now, and then every so many seconds from another thread."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with suppress(Exception):  # The search meets a lasting fault too, and explains it.
                beat()

    beat()
    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
