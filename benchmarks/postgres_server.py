"""A throwaway PostgreSQL server on loopback, which can be stopped and started again."""

import os
import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def find_programs() -> Path | None:
    debians = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    found = shutil.which("initdb") or max(debians, default=None)
    return Path(found).resolve().parent if found else None


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Server:
    """It has PostgreSQL's default settings, and the user "tuner"."""

    def __init__(self, folder: str, password: str) -> None:
        if (programs := find_programs()) is None:
            raise FileNotFoundError("PostgreSQL is not installed: there is no initdb.")
        self._programs, self._folder, self._port = programs, folder, free_port()
        self.address = f"127.0.0.1:{self._port}/postgres"
        self._user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
        if self._user:
            shutil.chown(folder, self._user)
        Path(folder, "password").write_text(password)
        self._run("initdb", "-U", "tuner", "--pwfile=password", "-A", "scram-sha-256", "--no-sync")

    def start(self) -> None:
        self._run(
            "pg_ctl", "start", "-w", "-l", "log", "-o", f"-h 127.0.0.1 -p {self._port} -k '' -F"
        )

    def crash(self) -> None:
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program: str, *arguments: str) -> None:
        command = [str(self._programs / program), "-D", "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, capture_output=True)


@contextmanager
def running(password: str) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        server = Server(folder, password)
        server.start()
        try:
            yield server
        finally:
            with suppress(subprocess.CalledProcessError):  # It is down already.
                server.crash()
