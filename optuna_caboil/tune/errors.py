"""The one kind of error that the application shows without a traceback."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from optuna_caboil.runner.mistakes import hint as hint  # The runner words its hints alike.

GOES_ON = "Finished trials are kept. Run the same command again to go on."


class TuneError(Exception):
    """Something that the user can put right. The message names the cause."""


class BadKeyError(TuneError):
    """A config key, given by its dotted path, is unknown or has a value that cannot be used."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}"


class DiskFullError(TuneError):
    """It ends the search, and no configuration is to blame."""

    def __str__(self) -> str:
        return f"{self.args[0]}.\n{GOES_ON}"


class RunFailedError(Exception):
    """A run has failed in its own process.

    Args:
        details: Lines for the user, should the search give up.
        where: The innermost frames of the user's own code, as a traceback shows them.
    """

    def __init__(self, cause: str, details: Iterable[str] = (), where: str = "") -> None:
        super().__init__(cause)
        self.details, self.where = list(details), where


class RunLostError(RunFailedError):
    """One of its processes was killed, which may say nothing of its configuration."""


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Add the task's file to the errors about its keys."""
    try:
        yield
    except BadKeyError as error:
        raise TuneError(f"{source}: {error}") from None
