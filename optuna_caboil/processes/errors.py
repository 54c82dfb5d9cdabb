"""Errors that have other errors behind them, or that go to another process."""

import errno
import pickle
import traceback
from contextlib import suppress

import cloudpickle


def causes(error: BaseException) -> list[BaseException]:
    """The error, and those that led to it."""
    chain = [error]
    while (cause := chain[-1].__cause__ or chain[-1].__context__) and cause not in chain:
        chain.append(cause)
    return chain


def full_disk(error: BaseException) -> str | None:
    """What could not be written, if a full disk or a quota is behind the error."""
    codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    for cause in causes(error):
        if isinstance(cause, OSError) and cause.errno in codes:
            return f"Cannot write {cause.filename or 'a file'}: {cause.strerror}"
    return None


def pack_error(error: BaseException, where: str) -> bytes:
    """Pickle an error with its traceback as a note, or a stand-in if it does not survive that."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    copy: BaseException = RuntimeError(f"{type(error).__name__}: {error}")
    with suppress(Exception):
        copy = pickle.loads(cloudpickle.dumps(error))
    if not any(note.startswith("Raised ") for note in getattr(copy, "__notes__", ())):
        copy.add_note(f"Raised {where}:\n{trace}")
    return cloudpickle.dumps(copy)
