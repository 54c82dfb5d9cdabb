"""A trial's end of the channel to the search: lines of JSON on a Unix socket, each with a kind."""

from __future__ import annotations

import json
import os
import socket
import threading
from contextlib import suppress
from typing import Any

VARIABLE = "CABOIL_CHANNEL"  # The socket's path, as launchers close inherited descriptors.

# Or a program that has restored SIGPIPE's default would die when the search stops listening.
_NO_SIGNAL = getattr(socket, "MSG_NOSIGNAL", 0)


class Connection:
    """Raises ``OSError`` if the search is gone."""

    def __init__(self, path: str) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(None)  # Whatever default the program has set.
        try:
            self._socket.connect(path)
        except OSError:
            self._socket.close()
            raise
        self._lines = self._socket.makefile("rb")
        self._sending = threading.RLock()

    def send(self, message: dict[str, Any]) -> None:
        with self._sending:
            self._socket.sendall(json.dumps(message).encode() + b"\n", _NO_SIGNAL)

    def receive(self) -> dict[str, Any] | None:
        """Wait for the search's next message. None if it has closed the channel."""
        line = self._lines.readline()
        return json.loads(line) if line.endswith(b"\n") else None


_connections: dict[int, Connection] = {}  # By process, as a fork must not share its parent's.


def connection() -> Connection:
    if os.getpid() not in _connections:
        _connections[os.getpid()] = Connection(os.environ.get(VARIABLE, ""))
    return _connections[os.getpid()]


def tell(message: dict[str, Any]) -> None:
    """Send what needs no answer, from the first rank only, and only if the search listens."""
    if all(os.environ.get(name, "0") in ("0", "-1") for name in ("RANK", "LOCAL_RANK")):
        with suppress(OSError):
            connection().send(message)
