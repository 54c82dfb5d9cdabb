"""One start of a trial's program, as a worker's thread follows it. It knows nothing of the study.

The launcher starts the program as a `Child`: a subprocess with the worker's GPUs, whose output and
messages come as events. Output goes to the `Reading`, which writes the run's log and finds the
metric's steps in it. That is done here, so a child never blocks on a pipe while the search thinks.
"""

import threading
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.runner.protocol import Final, Message, Ready, Step, Verdict
from optuna_caboil.tune.search.training import Setup
from optuna_caboil.tune.tasks.project import Launch
from optuna_caboil.tune.trial.child import Child, Event, Output
from optuna_caboil.tune.trial.fixed_files import FileWatch
from optuna_caboil.tune.trial.kept import KeptRun
from optuna_caboil.tune.trial.reading import Reading
from optuna_caboil.tune.trial.reading import Step as ReadStep


class Began(NamedTuple):
    """The run's own work has begun. A runner's imports are no part of it."""

    worker: int


class Gone(NamedTuple):
    """The last news of an attempt. None of its processes is left, but for a runner that is idle."""

    status: int | None  # None if the runner lives, or if the attempt was stopped before its start.
    seconds: float


News = Began | ReadStep | Message | Gone


class Attempt:
    """The worker's thread calls `follow`, and the loop's thread calls all else.

    Until `Gone`, the loop's thread leaves the reading alone, except to call its `settle`.

    Args:
        kept: An earlier run of the same, which is read in place of a new one.

    Attributes:
        options: What the program has told about its own command-line options.
    """

    def __init__(
        self, setup: Setup, launch: Launch, reading: Reading, kept: KeptRun | None = None
    ) -> None:
        self._setup, self._launch, self.reading, self._kept = setup, launch, reading, kept
        self.folder, self._is_command = Path(launch.job.folder), not launch.stays_alive
        self.files = FileWatch(setup.fixed_files, launch.folder, self.folder, launch.untapped)
        self.options: list[dict[str, Any]] = kept.options if kept else []
        self.is_stopped = False
        self._child: Child | None = None
        self._lock = threading.Lock()  # Or a late word would reach a runner in its next job.

    @property
    def running_for(self) -> float | None:
        """The seconds of a child that is still running."""
        child = self._child
        return child.seconds if child is not None and child.status is None else None

    def answer(self, verdict: Verdict) -> None:
        with self._lock:
            if self._child is not None:
                self._child.answer(verdict)

    def stop(self) -> None:
        """The child's processes get SIGTERM, and SIGKILL a few seconds later."""
        with self._lock:
            self.is_stopped = True
            if self._child is not None:
                self._child.stop()

    def follow(self, worker: int) -> Generator[News | None, None, None]:
        """None comes a few times a second."""
        with closing(self.reading):
            if self.is_stopped:
                gone = Gone(None, 0.0)
            elif self._kept is not None:
                yield Began(worker)
                self._kept.replay(self.reading, self.folder)
                gone = Gone(0, self._kept.seconds)
            else:
                gone = yield from self._follow_child(worker)
        yield gone

    def _follow_child(self, worker: int) -> Generator[News | None, None, Gone]:
        with self.files, self._setup.launcher.launched(self._launch, worker) as (child, job):
            self._child = child
            try:
                if self.is_stopped:
                    child.stop()
                if self._is_command:
                    yield Began(worker)
                for event in child.events(job):
                    yield from self._news_in(event, worker)
                return Gone(child.status, child.seconds)
            finally:
                with self._lock:
                    self._child = None

    def _news_in(self, event: Event, worker: int) -> Iterator[News | None]:
        match event:
            case None:
                yield from self.reading.steps() if self._is_command else ()
                yield None
            case Output(stream, data):
                self.reading.add_output(stream, data)
            case Ready() if not self._is_command:
                yield Began(worker)
            case Step() | Final() if self._is_command:  # Printed metrics may be set beside them.
                logged = {"kind": "logged", "source": "Lightning", "values": event.metrics}
                self.reading.add_logged(logged | {"step": getattr(event, "done", None)})
                yield event
            case Message():
                yield event
            case {"kind": "file", "use": "source", "path": path}:
                self._setup.sources.add(Path(path))
            case {"kind": "file"}:
                self.files.hear(event)
            case {"kind": "texts"}:
                self.reading.hide_secrets(event["values"])
            case {"kind": "logged"} if self._is_command:
                self.reading.add_logged(event)
            case {"kind": "options"} if event not in self.options:
                self.options.append(event)
