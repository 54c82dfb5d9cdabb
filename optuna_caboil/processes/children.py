"""Running jobs in new interpreters that never outlive this one.

A child gets its pickled job through a pipe, so the user's script never runs twice. That pipe stays
open as a lifeline: the child ends when it closes, as it does when the parent stops the search or is
killed. It is not the standard input, which a library may ask a question on, and on which a waiting
thread hangs the import of NumPy on Windows.
"""

import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn, Protocol

import cloudpickle

from optuna_caboil.processes import script_objects
from optuna_caboil.processes.errors import pack_error

_EXIT_SECONDS = 30.0  # For a child to store how its trial ended.

# Ctrl-C and Slurm's warning reach every process, and are for the parent to act on.
_BOOTSTRAP = """
import os, pickle, signal, sys
for name in {"SIGINT", "SIGUSR2"} & set(dir(signal)):
    signal.signal(getattr(signal, name), signal.SIG_IGN)
lifeline = int(sys.argv.pop())
if sys.platform == "win32":
    import msvcrt
    lifeline = msvcrt.open_osfhandle(lifeline, os.O_RDONLY)
os.set_inheritable(lifeline, False)
with open(lifeline, "rb", closefd=False) as pipe:
    sys.path[:], job, outcome = pickle.load(pipe)
from optuna_caboil.processes.children import serve
serve(job, outcome, lifeline)
"""


class Job(Protocol):
    def run(self) -> Any: ...

    def abandon(self) -> None:
        """Tidy up, as the parent is done. Another thread calls this, and then ends the process."""


class ChildLostError(RuntimeError):
    """A child ended without a result or an error of its own."""


class Child:
    def __init__(self, name: str, job: bytes, environment: Mapping[str, str], outcome: Path):
        self._name, self.outcome = name, outcome
        theirs, ours = os.pipe()
        self._lifeline = os.fdopen(ours, "wb")
        try:
            self.process = _start_python(environment, theirs)
        finally:
            os.close(theirs)
        with suppress(BrokenPipeError):  # Its exit status will tell.
            pickle.dump((sys.path, job, str(outcome)), self._lifeline)
            self._lifeline.flush()

    @property
    def has_ended(self) -> bool:
        return self.process.poll() is not None

    def result(self) -> Any:
        """Wait for the job's result, or raise its error."""
        code = self.process.wait()
        self.release()
        if not self.outcome.exists():
            raise ChildLostError(f"{self._name} {fate(code)}.")
        result, error = pickle.loads(self.outcome.read_bytes())
        if error is not None:
            raise pickle.loads(error)
        return result

    def release(self) -> None:
        with suppress(BrokenPipeError):
            self._lifeline.close()


def _start_python(environment: Mapping[str, str], lifeline: int) -> subprocess.Popen:
    command = [sys.executable, "-c", _BOOTSTRAP]
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.get_osfhandle(lifeline)
        os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return subprocess.Popen([*command, str(handle)], env=environment, startupinfo=inherited)
    return subprocess.Popen([*command, str(lifeline)], env=environment, pass_fds=[lifeline])


class Children:
    """Starts children, and on ``close`` ends all that are left."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="caboil-"))
        self._started: list[Child] = []

    def start(self, name: str, job: Job, environment: Mapping[str, str]) -> Child:
        outcome = self.folder / f"outcome-{len(self._started)}"
        child = Child(name, script_objects.dumps(job), {**os.environ, **environment}, outcome)
        self._started.append(child)
        return child

    def close(self) -> None:
        deadline = time.monotonic() + _EXIT_SECONDS
        try:
            for child in self._started:
                child.release()
            for child in self._started:
                with suppress(subprocess.TimeoutExpired):
                    child.process.wait(max(0.0, deadline - time.monotonic()))
        finally:
            for child in self._started:
                child.process.kill()
                child.process.wait()
            shutil.rmtree(self.folder, ignore_errors=True)


def serve(pickled_job: bytes, outcome: str, lifeline: int) -> None:
    """The child's side: run the job, and leave its result or its error."""
    job: Job | None = None
    parent, path = os.getppid(), Path(outcome)

    def end_at_once() -> NoReturn:
        # A normal exit would wait for collectives that can no longer end.
        try:
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if os.getppid() != parent:
                shutil.rmtree(path.parent, ignore_errors=True)
            os._exit(1)

    def watch_lifeline() -> None:
        os.read(lifeline, 1)
        threading.Timer(_EXIT_SECONDS, os._exit, [1]).start()
        try:
            if job is not None:
                job.abandon()
        finally:
            end_at_once()

    def leave(result: Any, error: bytes | None) -> None:
        draft = path.with_suffix(".draft")
        draft.write_bytes(cloudpickle.dumps((result, error)))
        draft.replace(path)

    threading.Thread(target=watch_lifeline, daemon=True).start()
    try:
        job = script_objects.loads(pickled_job)
        script_objects.send_on_to_own_children()
        assert job is not None
        leave(job.run(), None)
    except BaseException as error:
        try:
            leave(None, pack_error(error, "in a child process"))
        finally:
            end_at_once()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def fate(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", as when the machine runs out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
