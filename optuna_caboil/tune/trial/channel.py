"""The search's end of the channel to a trial's processes, any of which may connect."""

import json
import os
import selectors
import shutil
import socket
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna_caboil.runner.tap import channel

Message = dict[str, Any]

_STARTUP = str(Path(channel.__file__).with_name("startup"))
_LONGEST_FOLDER = 70  # A socket's whole path may have about 100 bytes.
_CHUNK = 1 << 20  # More than a socket holds, so that one read empties it.


class Channel:
    """A selector finds it readable when `receive` has something to do."""

    def __init__(self) -> None:
        is_short = len(os.fsencode(tempfile.gettempdir())) <= _LONGEST_FOLDER
        self._folder = tempfile.mkdtemp(prefix="caboil-", dir=None if is_short else "/tmp")
        self._path = os.path.join(self._folder, "channel")
        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.bind(self._path)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.setblocking(False)
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._listener, selectors.EVENT_READ)
        self._unended: dict[socket.socket, bytes] = {}

    def fileno(self) -> int:
        return self._selector.fileno()  # type: ignore[attr-defined,unused-ignore]

    @property
    def environment(self) -> dict[str, str]:
        """What leads a child here, and starts the tap in each Python below it."""
        return {channel.VARIABLE: self._path, "PYTHONPATH": _tapped(os.environ.get("PYTHONPATH"))}

    def receive(self) -> list[tuple[socket.socket, Message]]:
        """All that has come, each with its sender. It never waits."""
        with suppress(BlockingIOError):
            while True:
                sender = self._listener.accept()[0]
                sender.setblocking(True)
                self._selector.register(sender, selectors.EVENT_READ)
                self._unended[sender] = b""
        ready = {key.fileobj for key, _ in self._selector.select(0)}
        senders = [sender for sender in self._unended if sender in ready]
        return [(sender, message) for sender in senders for message in self._read(sender)]

    def send(self, receiver: socket.socket, message: Mapping[str, Any]) -> None:
        with suppress(OSError):  # Its process has ended, which the search learns from the keeper.
            receiver.sendall(json.dumps(message).encode() + b"\n")

    def close(self) -> None:
        self._selector.close()
        for opened in (self._listener, *self._unended):
            opened.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def _read(self, sender: socket.socket) -> Iterator[Message]:
        data = b""
        with suppress(ConnectionError):
            data = sender.recv(_CHUNK)
        *lines, self._unended[sender] = (self._unended[sender] + data).split(b"\n")
        if not data:
            self._selector.unregister(sender)
            del self._unended[sender]
            sender.close()
        for line in lines:
            with suppress(ValueError):  # A signal's handler may have cut a line short.
                yield json.loads(line)


def keeping_the_tap(arguments: Sequence[str]) -> list[str]:
    """A command that begins with ``PYTHONPATH=src`` would replace the folder that starts it."""
    start = "PYTHONPATH="
    return [start + _tapped(a[len(start) :]) if a.startswith(start) else a for a in arguments]


def _tapped(python_path: str | None) -> str:
    return os.pathsep.join(filter(None, [_STARTUP, python_path]))
