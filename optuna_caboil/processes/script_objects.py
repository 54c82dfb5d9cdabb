"""Pickling the classes and functions of the user's script, which a child never runs.

cloudpickle sends them by value. But all else that the child pickles, such as a Dataset for a
loader's workers, goes by name. So the child gives them their names, and sends them on by value.
"""

import io
import os
import pickle
import sys
from collections.abc import Callable
from multiprocessing.reduction import ForkingPickler
from types import FunctionType
from typing import Any

import cloudpickle


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.named: dict[str, object] = {}

    def reducer_override(self, item: Any) -> Any:
        if _is_of_the_script(item) and item.__qualname__.isidentifier():
            self.named[item.__qualname__] = item
        return super().reducer_override(item)


def dumps(item: object) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(item)
    pickler.dump(dict(pickler.named))  # The same pickler, so these are references.
    return file.getvalue()


def loads(pickled: bytes) -> Any:
    unpickler = pickle.Unpickler(io.BytesIO(pickled))
    item = unpickler.load()
    vars(sys.modules["__main__"]).update(unpickler.load())
    return item


def send_on_to_own_children() -> None:
    """To those that ``multiprocessing`` does not fork. What they send back goes by name."""
    sender = os.getpid()

    def reduce(_: ForkingPickler, item: Any) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        is_sent_on = _is_of_the_script(item) and os.getpid() == sender
        return (loads, (dumps(item),)) if is_sent_on else NotImplemented

    ForkingPickler.reducer_override = reduce  # type: ignore[method-assign, assignment]


def _is_of_the_script(item: object) -> bool:
    return isinstance(item, type | FunctionType) and item.__module__ == "__main__"
