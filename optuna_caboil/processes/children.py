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
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import cloudpickle

from optuna_caboil.processes import script_objects
from optuna_caboil.processes.errors import pack_error

_EXIT_SECONDS = 30.0  # For a child to store how its trial ended.
_POLL_SECONDS = 0.05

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


class Job(NamedTuple):
    name: str
    environment: Mapping[str, str]
    run: Callable[[], Any]
    abandon: Callable[[], None]  # Tidies up before the child ends early. Any thread may call it.


class _Child:
    def __init__(self, job: Job, outcome: Path) -> None:
        self.name, self.outcome = job.name, outcome
        try:
            pickled = script_objects.dumps(job)
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                f"{job.name} is a new process, but the functions for it hold something that cannot "
                f"be pickled ({error}). Create that inside the function."
            ) from error
        theirs, ours = os.pipe()
        self.lifeline = os.fdopen(ours, "wb")
        try:
            self.process = _start_python({**os.environ, **job.environment}, theirs)
        finally:
            os.close(theirs)
        with suppress(BrokenPipeError):  # Its exit status will tell.
            pickle.dump((sys.path, pickled, str(outcome)), self.lifeline)
            self.lifeline.flush()


def run_together(jobs: Sequence[Job], folder: Path) -> Any:
    """Return the first job's result when all have succeeded, or raise as soon as one has not.

    The children leave their outcomes in ``folder``, and remove it if this process is killed.
    """
    children: list[_Child] = []
    try:
        for job in jobs:
            children.append(_Child(job, folder / f"outcome-{len(children)}"))
        while True:
            ended = [child for child in children if child.process.poll() is not None]
            # One that died without a word is the cause of the others' errors.
            for child in (child for child in ended if not child.outcome.exists()):
                raise RuntimeError(f"{child.name} {fate(child.process.returncode)}.")
            failed = (child.outcome for child in ended if child.process.returncode)
            if first := min(failed, key=os.path.getmtime, default=None):
                _result_in(first)
            if len(ended) == len(children):
                return _result_in(children[0].outcome)
            time.sleep(_POLL_SECONDS)
    finally:
        _end(children)


def _result_in(outcome: Path) -> Any:
    result, error = pickle.loads(outcome.read_bytes())
    if error is not None:
        raise pickle.loads(error)
    return result


def _start_python(environment: Mapping[str, str], lifeline: int) -> subprocess.Popen:
    command = [sys.executable, "-c", _BOOTSTRAP]
    if sys.platform == "win32":
        import msvcrt

        handle = msvcrt.get_osfhandle(lifeline)
        os.set_handle_inheritable(handle, True)
        inherited = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return subprocess.Popen([*command, str(handle)], env=environment, startupinfo=inherited)
    return subprocess.Popen([*command, str(lifeline)], env=environment, pass_fds=[lifeline])


def _end(children: Sequence[_Child]) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    try:
        for child in children:
            with suppress(BrokenPipeError):
                child.lifeline.close()
        for child in children:
            with suppress(subprocess.TimeoutExpired):
                child.process.wait(max(0.0, deadline - time.monotonic()))
    finally:
        for child in children:
            child.process.kill()
            child.process.wait()


def serve(pickled_job: bytes, outcome: str, lifeline: int) -> None:
    """The child's side: run the job, and leave its result or its error."""
    job: Job | None = None
    parent, path = os.getppid(), Path(outcome)

    def end_at_once() -> NoReturn:
        # A normal exit would wait for collectives that can no longer end.
        try:
            if job is not None:
                job.abandon()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if os.getppid() != parent:
                shutil.rmtree(path.parent, ignore_errors=True)
            os._exit(1)

    def watch_lifeline() -> None:
        os.read(lifeline, 1)
        threading.Timer(_EXIT_SECONDS, os._exit, [1]).start()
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
            leave(None, pack_error(error, f"on {job.name.lower()}" if job else "in a child"))
        finally:
            end_at_once()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def fate(code: int) -> str:
    if code >= 0:
        return f"exited with status {code}"
    hint = ", as when the machine runs out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"
