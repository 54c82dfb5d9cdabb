"""Processes forked from one that has loaded Lightning, which takes a new interpreter seconds."""

import gc
import multiprocessing
import os
import subprocess
import sys
from multiprocessing.connection import Connection
from types import ModuleType

import pytest

from tests import shortcuts  # noqa: F401  (For the server too.)

CONTEXT = multiprocessing.get_context("forkserver")
PRELOADED = [
    "optuna_caboil.lightning",
    "torch._dynamo",
    "alembic.command",
    "sqlalchemy.orm",
    __name__,
]
CONTEXT.set_forkserver_preload(PRELOADED)


class ForkedPython:
    """Stands in for ``subprocess.Popen([sys.executable, "-c", CODE, PIPE], pass_fds=[PIPE])``."""

    def __init__(self, command, env, pass_fds):
        reader = Connection(os.dup(*pass_fds))
        with reader, pytest.MonkeyPatch.context() as patch:
            # Or multiprocessing would run an example's script again in the child.
            patch.setitem(sys.modules, "__main__", ModuleType("__main__"))
            # The server's own are those of whichever test started it.
            streams = [Connection(os.dup(stream)) for stream in (1, 2)]
            self._process = CONTEXT.Process(target=_run, args=(command[-2], env, reader, streams))
            self._process.start()
        self.pid, self.kill = self._process.pid, self._process.kill

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired("rank", timeout)
        return self.returncode


def run_apart(function, *arguments):
    """The exit code and the output, which ends only once every process that it started has."""
    reader, writer = CONTEXT.Pipe(duplex=False)
    process = CONTEXT.Process(target=_call, args=(function, arguments, writer))
    with writer:
        process.start()
    output = b""
    with reader:
        while reader.poll(300) and (more := os.read(reader.fileno(), 2**16)):
            output += more
        has_ended = reader.poll()
    if not has_ended:
        process.kill()
        raise TimeoutError(output.decode())
    process.join()
    return process.exitcode, output.decode()


def _call(function, arguments, writer):
    gc.freeze()
    for stream in (1, 2):
        os.dup2(writer.fileno(), stream)
    function(*arguments)


def _run(code, environment, reader, streams):
    gc.freeze()  # Or each trial's collection would walk, and so copy, all that is loaded.
    os.environ.clear()
    os.environ.update(environment)
    for number, stream in enumerate(streams, 1):
        os.dup2(stream.fileno(), number)
    sys.argv = ["-c", str(os.dup(reader.fileno()))]
    exec(code, {})
