"""Starts children on the workers' shares of the machine, and keeps runners between their jobs."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from optuna_caboil.processes.children import fate
from optuna_caboil.runner.protocol import Ended, Job, Notice
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.search.devices import on_own_gpus
from optuna_caboil.tune.tasks.project import Launch
from optuna_caboil.tune.trial.child import Child, Output

_SPARE = -1  # In place of a worker, for a job that is no trial while all their runners are busy.


class Launcher:
    """A runner stays with its worker, as a process cannot leave a GPU that it has used.

    Attributes:
        environments: For each worker, the variables that give it its GPUs and cores.
    """

    def __init__(self) -> None:
        self.environments: Sequence[Mapping[str, str]] = [{}]
        self._idle: dict[int, Child] = {}
        self._lock = threading.Lock()

    def start_runner(self, arguments: Sequence[str]) -> None:
        """The first worker's, before it has a job, so that its imports go on beside ours."""
        if not self._idle:
            self._idle[0] = Child(arguments, Path.cwd(), {}, is_runner=True)

    @contextmanager
    def launched(self, launch: Launch, worker: int) -> Iterator[tuple[Child, Job]]:
        """The child, and the job to give it. On leaving, only a sound runner is still alive."""
        share = self.environments[worker]
        job = replace(launch.job, environment={**launch.job.environment, **share})
        child = self._idle_runner(worker) or Child(
            on_own_gpus(launch.arguments, share),
            launch.folder,
            {**share, **launch.environment},
            is_runner=launch.stays_alive,
        )
        try:
            yield child, job
        except BaseException:
            child.stop()
            raise
        finally:
            with self._lock:
                is_kept = child.takes_another_job and self._idle.setdefault(worker, child) is child
            if not is_kept:
                child.close()

    def ask(self, launch: Launch) -> Ended:
        """Have a runner do a job that is no trial, and wait for its last word."""
        ended, output = None, b""
        with self.launched(launch, min(self._idle.copy(), default=_SPARE)) as (child, job):
            for event in child.events(job):
                if isinstance(event, Output):
                    output = output[-1000:] + event.data
                elif isinstance(event, Notice):
                    say_once(event.text)
                elif isinstance(event, Ended):
                    ended = event
        last_line = output.decode(errors="replace").strip().rpartition("\n")[2]
        return ended or Ended("lost", error=f"its process {fate(child.status or 0)}. {last_line}")

    def close(self) -> None:
        idle, self._idle = self._idle.values(), {}
        for runner in idle:  # All at once, as each may take a moment.
            runner.stop()
        for runner in idle:
            runner.close()

    def _idle_runner(self, worker: int) -> Child | None:
        with self._lock:
            runner = self._idle.pop(worker, None)
        if runner is None or runner.takes_another_job:
            return runner
        runner.close()
        return None
