"""The one kind of error that the application shows without a traceback."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

GOES_ON = "Finished trials are kept, and the same command goes on."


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


class DeviceFaultError(Exception):
    """A trial has left this process's device unusable, and has been stored as failed."""


@contextmanager
def blaming(source: str) -> Iterator[None]:
    """Add the task's file to the errors about its keys."""
    try:
        yield
    except BadKeyError as error:
        raise TuneError(f"{source}: {error}") from None
