"""Keeping what would be said on every trial from burying the progress."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from optuna_caboil.tune.tasks.project import Project


@contextmanager
def quiet_libraries(project: Project, shown: Path) -> Iterator[None]:
    """Silence the remarks of Optuna and of the project's libraries, and show any warning once.

    Args:
        shown: A folder in which the command's processes mark the warnings that they have shown.
    """
    loggers = map(logging.getLogger, ("optuna", *project.chatty_loggers))
    levels = {logger: logger.level for logger in loggers}
    for logger in levels:
        logger.setLevel(logging.ERROR if logger.name == "optuna" else logging.WARNING)
    try:
        with warnings.catch_warnings():
            # An enqueued number may lie outside its range.
            for pattern in ("Fixed parameter .* is out of range", *project.idle_warnings):
                warnings.filterwarnings("ignore", message=f".*{pattern}")
            if not isinstance(warnings.showwarning, _ShowOnce):
                warnings.showwarning = _ShowOnce(shown)
            yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


class _ShowOnce:
    """Python forgets what it has shown whenever a library changes the filters, as each fit does."""

    def __init__(self, shown: Path) -> None:
        self._shown, self._show = shown, warnings.showwarning

    def __call__(self, message: Any, category: type[Warning], *where: Any, **more: Any) -> None:
        if is_news(self._shown, category.__name__, str(message)):
            self._show(message, category, *where, **more)


def is_news(shown: Path, *topic: str) -> bool:
    """True for the first of the command's processes to ask."""
    name = hashlib.sha256(ascii(topic).encode()).hexdigest()
    with suppress(OSError):
        try:
            (shown / name).touch(exist_ok=False)
        except FileExistsError:
            return False
    return True
