"""``workers=N``: a process for each worker, replaced if it is killed.

A worker gets its job on its standard input, and that pipe stays open as a lifeline: when it closes,
because the parent has stopped the search or has been killed, the worker stops as on SIGTERM.
"""

import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, suppress

import optuna

from optuna_caboil.tune.database import explaining_failures
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.failures import CrashWatch
from optuna_caboil.tune.interrupts import Interrupted, raising_on_signals
from optuna_caboil.tune.progress import Progress
from optuna_caboil.tune.training import Training
from optuna_caboil.tune.worker import work

_POLL_SECONDS = 0.5
_POLLS_PER_UPDATE = 4  # Reading the study takes processor time from the workers.
_EXIT_SECONDS = 30.0
_PIPE_BYTES = 8192  # What a pipe surely holds while nobody reads it.
_GAVE_UP = 3  # The exit status of a worker that has written why the search cannot go on.

# Standard output is kept for that message alone.
_BOOTSTRAP = """
import os, pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
message_fd = os.dup(1)
os.dup2(2, 1)
sys.path[:], job = pickle.load(sys.stdin.buffer)
from optuna_caboil.tune.pool import serve
serve(*pickle.loads(job), message_fd)
"""


def run_pool(training: Training, environments: list[dict[str, str]], study: optuna.Study) -> None:
    crashes = CrashWatch(len(environments))
    running: dict[int, subprocess.Popen[bytes]] = {}
    with closing(Progress(training.settings, study)) as progress:
        try:
            for index, environment in enumerate(environments):
                running[index] = _start(training, index, environment)
            polls = itertools.count()
            while running:
                time.sleep(_POLL_SECONDS)
                for index in [index for index in running if running[index].poll() is not None]:
                    if crash := _crash_of(running.pop(index)):
                        crashes.note(study, f"Worker {index} {crash}.")
                        running[index] = _start(training, index, environments[index])
                if next(polls) % _POLLS_PER_UPDATE == 0 or not running:
                    progress.update()
        finally:
            _end(list(running.values()))


def serve(training: Training, index: int, message_fd: int) -> None:
    """Run one worker, in its own process."""
    lifeline = os.dup(sys.stdin.fileno())

    def watch_lifeline() -> None:
        os.read(lifeline, 1)
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_EXIT_SECONDS)
        os._exit(1)

    try:
        with raising_on_signals(), explaining_failures(training.settings.storage):
            threading.Thread(target=watch_lifeline, daemon=True).start()
            work(training, index)
    except Interrupted as interruption:
        sys.exit(interruption.exit_code)
    except TuneError as error:
        os.write(message_fd, str(error).encode()[:_PIPE_BYTES])
        sys.exit(_GAVE_UP)


def _start(training: Training, index: int, environment: dict[str, str]) -> subprocess.Popen[bytes]:
    process = subprocess.Popen(
        [sys.executable, "-c", _BOOTSTRAP],
        env=os.environ | environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
    )
    assert process.stdin is not None
    with suppress(BrokenPipeError):  # Its exit status will tell.
        process.stdin.write(pickle.dumps((sys.path, pickle.dumps((training, index)))))
    return process


def _crash_of(process: subprocess.Popen[bytes]) -> str | None:
    """How a worker that has ended crashed, if it did. Raises the error that it gave up on."""
    with process:
        code = process.returncode
        if code == _GAVE_UP and process.stdout is not None:
            raise TuneError(process.stdout.read().decode(errors="replace"))
    if code < 0:
        return f"was killed by signal {-code}"
    return f"exited with status {code}" if code else None


def _end(processes: list[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    for process in processes:
        process.terminate()
    for process in processes:
        with process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
