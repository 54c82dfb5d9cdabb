"""The fixture that has `runner_server` fork the search's runners."""

import atexit
import functools
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from optuna_caboil.tune.tasks.lightning_project import RUNNER
from tests.tune import runner_server


@functools.cache
def _address():
    stack = ExitStack()
    atexit.register(stack.close)
    address = os.path.join(stack.enter_context(tempfile.TemporaryDirectory()), "runners")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen(socket.SOMAXCONN)
        server = subprocess.Popen(
            [sys.executable, "-m", runner_server.__name__, str(listener.fileno())],
            stdin=subprocess.PIPE,  # It ends when this closes.
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=Path(__file__).parents[2],
            env=os.environ | {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": ""},
            pass_fds=[listener.fileno()],
        )
    stack.callback(server.kill)
    return address


@pytest.fixture
def forked_runner():
    real = list(RUNNER)
    RUNNER[:] = [sys.executable, "-I", "-S", runner_server.__file__, _address()]
    yield
    RUNNER[:] = real
