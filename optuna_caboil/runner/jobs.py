"""One job, from the program's start to the last word."""

import os
import runpy
import signal
import sys
import traceback
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import threadpoolctl
import torch
from hydra.errors import InstantiationException

from optuna_caboil.lightning.distributed.group import join_ranks, rank_environment
from optuna_caboil.processes.devices import breaks_device
from optuna_caboil.processes.errors import full_disk
from optuna_caboil.runner import talk
from optuna_caboil.runner.kinds.hydra_config import HydraConfigs
from optuna_caboil.runner.kinds.lightning_cli import CliConfigs
from optuna_caboil.runner.kinds.module import ModuleTask
from optuna_caboil.runner.kinds.targets import locate
from optuna_caboil.runner.mistakes import MistakeError
from optuna_caboil.runner.protocol import Ended, Job, Notice, Program
from optuna_caboil.runner.trial import LightningTrial
from optuna_caboil.runner.wrapping import seed_generators, take_over

_KINDS: Any = {"module": ModuleTask, "lightning_cli": CliConfigs, "hydra_config": HydraConfigs}
_IDLE_WARNINGS = (  # A search cannot heed them.
    "does not have many workers",
    "smaller than the logging interval",
    "GPU available but not used",
    "`srun` command is available",
    "Checkpoint directory .*trial-.* exists and is not empty",  # A resumed run's.
    "(LeafSpec|torch.jit.script).* is deprecated",
)
_ENDED_FROM_OUTSIDE = {128 + signal.SIGINT: "SIGINT", 128 + signal.SIGTERM: "SIGTERM"}
_THREADS = "OMP_NUM_THREADS"


def pass_on_warnings() -> None:
    """All else that a run prints goes to its log."""

    def show(message: Any, category: Any, file: str, line: int, *_: Any) -> None:
        talk.send(Notice(warnings.formatwarning(message, category, file, line).rstrip()))

    warnings.showwarning = show  # type: ignore[assignment]
    for pattern in _IDLE_WARNINGS:
        warnings.filterwarnings("ignore", message=f".*{pattern}")


def do(job: Job, rank: int = 0, store: str = "") -> Ended:
    """``store`` is the file through which the ranks of a job with several devices meet."""
    assert job.program is not None
    trial: LightningTrial | None = None
    try:
        _enter(job.program, job.environment)
        if job.devices > 1:
            os.environ.update(rank_environment(rank, job.devices))
            gpu = rank if job.accelerator == "cuda" else None
            join_ranks(torch.distributed.FileStore(store, -1), rank, job.devices, gpu)
        predict = locate("predict", job.predict) if job.predict else None
        if job.action == "read":
            return Ended("finished", answer=_read(job.program))
        if job.program["kind"] == "module" and job.action == "train":
            ModuleTask(job.program).warm_up(job)
        take_over(trial := LightningTrial(job, predict))
        _run(job, job.program)
        ended = _after_a_normal_end(trial)
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        is_normal = isinstance(error, SystemExit) and not error.code
        ended = _after_a_normal_end(trial) if trial and is_normal else _after(error)
    return replace(trial.ending or ended, seconds=trial.clock.seconds) if trial else ended


def _enter(program: Program, environment: dict[str, str]) -> None:
    if (threads := environment.get(_THREADS)) and threads != os.environ.get(_THREADS):
        torch.set_num_threads(int(threads))  # The libraries have read the variable already.
        threadpoolctl.threadpool_limits(int(threads))
    os.environ.update(environment, PWD=program["folder"])
    os.chdir(program["folder"])
    sys.path[:0] = [folder for folder in program["path"] if folder not in sys.path]
    sys.argv = [program.get("script") or "main.py", *program.get("arguments", ())]


def _read(program: Program) -> list[dict[str, Any]]:
    reader = _KINDS[program["kind"]](program)

    def answer(question: str, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return {"value": getattr(reader, question)(**arguments)}
        except MistakeError as mistake:
            return {"key": mistake.key, "problem": mistake.problem}

    return [answer(*question) for question in program["questions"]]


def _run(job: Job, program: Program) -> None:
    seed_generators(job.seed)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then leaves the errors to us.
    if name := program.get("module"):
        runpy.run_module(name, run_name="__main__", alter_sys=True)
    elif script := program.get("script"):
        runpy.run_path(script, run_name="__main__")
    else:
        _KINDS[program["kind"]](program).fit(job)


def _after_a_normal_end(trial: LightningTrial) -> Ended:
    program = trial.job.program or {}
    if trial.fits or not program.get("script"):
        return Ended("finished")
    return Ended("failed", error=f"{Path(sys.argv[0]).name} ended without calling Trainer.fit.")


def _after(error: BaseException) -> Ended:
    if isinstance(error, MistakeError):
        return Ended("refused", key=error.key, error=error.problem)
    if isinstance(error, KeyboardInterrupt):
        error = SystemExit(128 + signal.SIGINT)
    if isinstance(error, SystemExit) and error.code in _ENDED_FROM_OUTSIDE:
        name = _ENDED_FROM_OUTSIDE[error.code]
        return Ended("lost", error=f"It was sent {name} from outside the search.", is_spent=True)
    if cause := full_disk(error):
        return Ended("disk_full", error=cause)
    traceback.print_exception(error)
    while isinstance(error, InstantiationException) and error.__cause__:
        error = error.__cause__
    said = f"{type(error).__name__}: {error}"
    return Ended("failed", error=said, where=_where(error), is_spent=breaks_device(error))


def _where(error: BaseException) -> str:
    """The innermost frames outside the installed libraries: usually the user's own."""
    own = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not {"site-packages", "dist-packages", "optuna_caboil"} & set(Path(frame.filename).parts)
        if not frame.filename.startswith("<frozen")
    ]
    return "".join(traceback.format_list(own[-3:]))
