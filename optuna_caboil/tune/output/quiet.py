"""Keeping what would be said on every trial from burying the progress bar."""

import hashlib
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import lightning.pytorch  # noqa: F401  (Importing it sets its loggers' levels, so that comes first.)

_CHATTY_LOGGERS = ("lightning.pytorch", "lightning.fabric", "optuna")
_ADVICE = (
    "does not have many workers|smaller than the logging interval|GPU available but not used"
    "|`srun` command is available"
    "|Checkpoint directory .*trial-.* exists and is not empty"  # A resumed run's.
)


@contextmanager
def quiet_libraries(shown: Path) -> Iterator[None]:
    """Silence Lightning's and Optuna's remarks, and show any warning once.

    Args:
        shown: A folder in which the command's processes mark the warnings that they have shown.
    """
    levels = {logger: logger.level for logger in map(logging.getLogger, _CHATTY_LOGGERS)}
    for logger in levels:
        logger.setLevel(logging.ERROR if logger.name == "optuna" else logging.WARNING)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=f".*({_ADVICE})")
            warnings.filterwarnings(
                "ignore", message=".*(LeafSpec|torch.jit.script).* is deprecated"
            )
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
