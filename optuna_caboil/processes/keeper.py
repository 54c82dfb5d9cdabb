"""A program that runs one command, and leaves none of its processes behind.

It leads the command's process group, and outlives whoever started it. It ends the group once the
command has exited or its lifeline has closed, as it does when the other end is killed. Over that
socket it sends the command's exit status and its seconds.

It starts with every run, so it is run by its path and imports little.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

GRACE_SECONDS = 3.0  # Between SIGTERM and SIGKILL.
_POLL_SECONDS = 0.05
_PR_SET_CHILD_SUBREAPER = 36
_CANNOT_START = 127  # As a shell has it.


class _Keeper:
    def __init__(self, lifeline: int) -> None:
        self._lifeline, self._began = lifeline, time.monotonic()
        self._command: int | None = None
        self._signals, wake = os.pipe()
        os.set_inheritable(lifeline, False)
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        # Handled and not ignored, or the command would ignore them too.
        for name in ("SIGCHLD", "SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2"):
            signal.signal(getattr(signal, name), lambda *_: None)

    def run(self, arguments: list[str]) -> None:
        ignored = (signal.SIGPIPE, signal.SIGXFSZ)  # By Python.
        try:
            self._command = os.posix_spawnp(arguments[0], arguments, os.environ, setsigdef=ignored)
        except OSError as error:
            print(f"Cannot start {arguments[0]}: {error.strerror}", file=sys.stderr, flush=True)
            self._tell(_CANNOT_START)
        while self._command is not None and not self._wait([self._lifeline], None):
            self._reap()

    def end_all(self) -> None:
        os.killpg(0, signal.SIGTERM)
        began, told = time.monotonic(), set[int]()
        # A process that is stuck in the kernel does not die, and is not waited for.
        while self._reap() and (waited := time.monotonic() - began) < 2 * GRACE_SECONDS:
            for child in _descendants() or ([self._command] if self._command else []):
                if waited > GRACE_SECONDS:
                    _send(child, signal.SIGKILL)
                elif child not in told and _has_left_the_group(child):
                    told.add(child)
                    _send(child, signal.SIGTERM)
            self._wait([], _POLL_SECONDS)
        os.killpg(0, signal.SIGKILL)

    def _wait(self, files: list[int], seconds: float | None) -> bool:
        """Until a signal comes. Returns whether one of the files is ready."""
        ready = select.select([self._signals, *files], [], [], seconds)[0]
        if self._signals in ready:
            os.read(self._signals, 4096)
        return any(file in ready for file in files)

    def _reap(self) -> bool:
        """Returns whether a child is left."""
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self._command:
                    self._command = None
                    self._tell(os.waitstatus_to_exitcode(ended[1]))
        except ChildProcessError:
            return False
        return True

    def _tell(self, status: int) -> None:
        with suppress(OSError):  # Nobody is left to hear it.
            os.write(self._lifeline, f"{status} {time.monotonic() - self._began}".encode())


def _adopt_orphans() -> None:
    """Then a daemon, or a rank that torchrun gave a session of its own, ends up as our child."""
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _descendants() -> list[int]:
    children: dict[int | None, list[int]] = {}
    for pid in filter(str.isdigit, os.listdir("/proc") if sys.platform == "linux" else ()):
        children.setdefault(_parent_of(pid), []).append(int(pid))
    family = [os.getpid()]
    for member in family:
        family += children.pop(member, ())
    return family[1:]


def _parent_of(pid: str) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as stat:
            return int(stat.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):  # It has just ended.
        return None


def _has_left_the_group(pid: int) -> bool:
    try:
        return os.getpgid(pid) != os.getpid()
    except OSError:
        return False


def _send(pid: int, number: int) -> None:
    with suppress(OSError):  # It has just ended, or is another user's, as under sudo.
        os.kill(pid, number)


if __name__ == "__main__":
    _adopt_orphans()
    keeper = _Keeper(int(sys.argv[1]))
    try:
        keeper.run(sys.argv[2:])
    finally:
        keeper.end_all()
