"""Keeping what would be said on every trial from burying the progress."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from optuna_caboil.processes.environment import unresolved
from optuna_caboil.study.passwords import hide_passwords

_IDLE_WARNINGS = (
    "Fixed parameter .* is out of range",  # An enqueued number may be.
    "torch.jit.script.* is deprecated",
    "Heartbeat of storage is supposed to be used with",  # The loop records its own.
)
_OF_COMMANDS = "CABOILPruner has max_steps"  # Which is only the first full run's length.

_said: set[str] = set()


@contextmanager
def quiet_libraries(*, is_command: bool) -> Iterator[None]:
    """For one search: silence Optuna's remarks, and show any warning once."""
    logger = logging.getLogger("optuna")
    level, show = logger.level, warnings.showwarning

    def show_once(message: Any, *more: Any, **options: Any) -> None:
        # Python forgets what it has shown whenever a library changes the filters.
        if _is_news(str(message)):
            show(message, *more, **options)

    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            for pattern in (*_IDLE_WARNINGS, *[_OF_COMMANDS] * is_command):
                warnings.filterwarnings("ignore", message=f".*{pattern}")
            warnings.showwarning = show_once
            yield
    finally:
        logger.setLevel(level)
        _said.clear()


def say_once(text: str, topic: str | None = None) -> None:
    """On standard error, unless this search has said it, or anything on its topic."""
    if _is_news(topic or text):
        print(unresolved(hide_passwords(text.rstrip())), file=sys.stderr, flush=True)


def _is_news(topic: str) -> bool:
    is_new = topic not in _said
    _said.add(topic)
    return is_new
