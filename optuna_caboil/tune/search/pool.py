"""Where work runs: in this process, or in children that are replaced when they are lost."""

import functools
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import optuna

from optuna_caboil.processes.children import Child, ChildLostError, Children
from optuna_caboil.tune.config.settings import torchrun_rank
from optuna_caboil.tune.errors import DeviceFaultError
from optuna_caboil.tune.interrupts import Interrupted, raise_if_interrupted, raising_on_signals
from optuna_caboil.tune.output.progress import showing_progress
from optuna_caboil.tune.output.quiet import quiet_libraries
from optuna_caboil.tune.search.failures import CrashWatch
from optuna_caboil.tune.search.overtime import Overtime
from optuna_caboil.tune.search.recovery import work
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.search.worker import Worker
from optuna_caboil.tune.storage.database import explaining_failures
from optuna_caboil.tune.tasks.project import Params

_POLL_SECONDS = 0.5

# It outlasts the search, as a sweep runs its next one in the same process.
own_device_is_broken = threading.Event()


def run_workers(
    training: Training,
    environments: list[dict[str, str]],
    study: optuna.Study,
    kind: type[Worker] = Worker,
) -> None:
    settings, overtime = training.settings, Overtime(training, study)
    with showing_progress(training, study):
        if torchrun_rank() is not None:
            with overtime.watching_own_process():
                return work(training, 0, kind)
        is_alone = len(environments) == 1 and settings.trial_timeout is None
        if is_alone and (settings.starts_ranks or _may_train_here(training)):
            try:
                return work(training, 0, kind)
            except DeviceFaultError:
                own_device_is_broken.set()
        _run_pool(training, environments, study, kind, overtime)


def run_test(training: Training, params: Params, number: int, seed: int) -> dict[str, float]:
    test = functools.partial(training.test, params, number, seed)
    if _may_train_here(training):
        return test()
    with closing(Children()) as children:
        return children.start("The test", _Job(training, test), {}).result()


def _may_train_here(training: Training) -> bool:
    """A GPU's memory and its faults stay with a process, so only children get to use one."""
    is_sound_cpu = training.accelerator == "cpu" and not own_device_is_broken.is_set()
    return is_sound_cpu or torchrun_rank() is not None


@dataclass(frozen=True)
class _Job:
    training: Training
    function: Callable[[], Any]

    def run(self) -> Any:
        with (
            raising_on_signals(),
            quiet_libraries(self.training.project, self.training.shown_warnings),
            explaining_failures(self.training.settings.storage),
        ):
            return self.function()

    def abandon(self) -> None:
        os.kill(os.getpid(), signal.SIGTERM)
        threading.Event().wait()  # The main thread stores its trial, and ends the process.


def _run_pool(
    training: Training,
    environments: list[dict[str, str]],
    study: optuna.Study,
    kind: type[Worker],
    overtime: Overtime,
) -> None:
    crashes = CrashWatch(len(environments))
    running: dict[int, Child] = {}
    with closing(Children()) as children:

        def start(index: int) -> None:
            job = _Job(training, functools.partial(work, training, index, kind))
            running[index] = children.start(f"Worker {index}", job, environments[index])

        def replace(index: int) -> None:
            del running[index]
            overtime.forget(index)
            if time.time() < training.deadline:
                start(index)

        for index in range(len(environments)):
            start(index)
        while running:
            raise_if_interrupted()
            time.sleep(_POLL_SECONDS)
            for index in [index for index in running if running[index].has_ended]:
                if _needs_replacing(running[index], crashes, study):
                    replace(index)
                else:
                    del running[index]
            for index, trial in overtime.overdue().items():
                if index in running and overtime.end(running[index], index, trial):
                    replace(index)


def _needs_replacing(worker: Child, crashes: CrashWatch, study: optuna.Study) -> bool:
    """Raises the error for which the worker has given up the search, if it has."""
    try:
        worker.result()
        return False
    except ChildLostError as error:
        crashes.note(study, str(error))
    except Interrupted:
        raise_if_interrupted()
        crashes.note(study, "It was told to stop, but the search was not.")
    except DeviceFaultError:
        pass
    return True
