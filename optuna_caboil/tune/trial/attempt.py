"""One start of a trial's program, as a worker's thread follows it. It knows nothing of the study.

Output is read here, so a child never blocks on a full pipe while the search thinks.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.runner.protocol import Final, Message, Ready, Step, Verdict
from optuna_caboil.runner.user_code import hash_source
from optuna_caboil.tune.tasks.project import Launch
from optuna_caboil.tune.trial.child import Child, Event, Output
from optuna_caboil.tune.trial.fixed_files import FileWatch
from optuna_caboil.tune.trial.kept import KeptRun
from optuna_caboil.tune.trial.launcher import Launcher
from optuna_caboil.tune.trial.reading import Reading
from optuna_caboil.tune.trial.reading import Step as ReadStep

_LARGEST_SOURCE = 1_000_000


class Began(NamedTuple):
    """The run's own work has begun. A runner's imports are no part of it."""

    worker: int


class Gone(NamedTuple):
    """The last news of an attempt. None of its processes is left, but for a runner that is idle."""

    status: int | None  # None if the runner lives, or if the attempt was stopped before its start.
    seconds: float


class SourceRead(NamedTuple):
    """The run has read this file of code or settings, which had this hash."""

    path: Path
    mark: str


News = SourceRead | Began | ReadStep | Message | Gone


class Attempt:
    """Only `follow` is called by the worker's thread. The reading is that thread's until `Gone`."""

    def __init__(
        self, launch: Launch, reading: Reading, kept: KeptRun | None, files: FileWatch
    ) -> None:
        self.launch, self.reading, self.kept, self.files = launch, reading, kept, files
        self.is_stopped = False
        self.options: list[dict[str, Any]] = []  # The tap's messages about the program's.
        self._child: Child | None = None
        self._lock = threading.Lock()  # Or a late stop would reach a runner in its next job.

    @property
    def is_running(self) -> bool:
        return (child := self._child) is not None and child.status is None

    @property
    def seconds(self) -> float:
        """Of a child that is running."""
        return 0.0 if (child := self._child) is None else child.seconds

    def answer(self, verdict: Verdict) -> None:
        with self._lock:
            if self._child is not None:
                self._child.answer(verdict)

    def stop(self) -> None:
        with self._lock:
            self.is_stopped = True
            if self._child is not None:
                self._child.stop()

    def follow(self, launcher: Launcher, worker: int) -> Iterator[News]:
        if self.is_stopped:
            self.reading.close()
            yield Gone(None, 0.0)
            return
        is_command = not self.launch.stays_alive
        if is_command and self.kept and (seconds := self.kept.take_up(self.reading)) is not None:
            self.reading.close()
            yield from (Began(worker), Gone(0, seconds))
            return
        with (
            closing(self.reading),
            self.files,
            launcher.launched(self.launch, worker) as (child, job),
        ):
            self._hold(child)
            try:
                if is_command:
                    yield Began(worker)
                for event in child.events(job):
                    yield from self._news_in(event, worker, is_command)
                gone = Gone(child.status, child.seconds)
            finally:
                self._hold(None)
        yield gone

    def _news_in(self, event: Event, worker: int, is_command: bool) -> Iterator[News]:
        match event:
            case None:
                yield from self.reading.steps() if is_command else ()
            case Output(stream, data):
                self.reading.add_output(stream, data)
            case Ready():
                yield from () if is_command else [Began(worker)]
            case Step() | Final() if is_command:  # Printed metrics may have to be set beside them.
                logged = {"kind": "logged", "source": "Lightning", "values": event.metrics}
                self.reading.add_logged(logged | {"step": getattr(event, "done", None)})
                yield event
            case Message():
                yield event
            case {"kind": "file"}:
                yield from self._see_to(event)
            case {"kind": "logged"} if is_command:
                self.reading.add_logged(event)
            case {"kind": "texts"}:
                self.reading.hide_secrets(event["values"])
            case {"kind": "options"} if event not in self.options:
                self.options.append(event)

    def _see_to(self, message: dict[str, Any]) -> Iterator[SourceRead]:
        path = Path(message["path"])
        if message["use"] != "source":
            self.files.hear(message)
        elif os.access(path, os.R_OK) and path.is_file() and path.stat().st_size < _LARGEST_SOURCE:
            yield SourceRead(path.resolve(), hash_source(path))

    def _hold(self, child: Child | None) -> None:
        with self._lock:
            self._child = child
            if child is not None and self.is_stopped:
                child.stop()
