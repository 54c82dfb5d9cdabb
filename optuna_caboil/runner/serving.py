"""Where a job is done: in the runner itself, or in processes that are forked from it.

A fork has all that the runner has imported and none of an earlier job's state, so a script runs as
in a new interpreter but starts at once. A process that has trained can no longer fork safely.
"""

import atexit
import gc
import json
import os
import signal
import sys
import tempfile
import threading
import uuid
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, NoReturn

import torch._dynamo  # noqa: F401  (Each fork would import it for its first optimiser.)

from optuna_caboil.processes.children import fate
from optuna_caboil.processes.devices import free_memory
from optuna_caboil.runner import jobs, talk
from optuna_caboil.runner.protocol import Ended, Job, Ready, from_json
from optuna_caboil.runner.user_code import alias_pytorch_lightning
from optuna_caboil.runner.wrapping import let_go


def serve(meeting_place: str) -> None:
    """``meeting_place`` is a folder in which ranks can find each other."""
    alias_pytorch_lightning()
    jobs.pass_on_warnings()
    gc.freeze()  # The libraries' objects would make each collection take a second.
    talk.send(Ready())
    has_trained = False
    while (job := talk.next_job()) is not None:
        assert job.program is not None
        is_module, is_alone = job.program["kind"] == "module", job.devices == 1
        # A module's data stays loaded between its trials. On macOS, a fork cannot use the GPU.
        is_here = is_alone and ((is_module and job.action == "train") or job.accelerator == "mps")
        if has_trained := has_trained or is_here:
            ended = jobs.do(job)
            ended = replace(ended, is_spent=ended.is_spent or not is_module)
        else:
            ended = replace(_in_forks(job, Path(meeting_place, uuid.uuid4().hex)), is_spent=False)
        _flush()
        talk.send(ended)
        if ended.is_spent:
            return
        let_go()
        free_memory()


def _in_forks(job: Job, store: Path) -> Ended:
    """One for each rank. The first that goes wrong is the cause, and ends the others."""
    with ExitStack() as stack:
        files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(job.devices)]
        stack.callback(store.unlink, missing_ok=True)
        ranks: dict[int, int] = {}
        stack.callback(_kill, ranks)
        _flush()
        for rank, file in enumerate(files):
            if not (pid := os.fork()):
                _be_rank(job, rank, store, file)
            ranks[pid] = rank
        endings = {}
        while ranks:
            pid, status = os.wait()
            if (rank := ranks.pop(pid, -1)) >= 0:
                name = f"Rank {rank}" if job.devices > 1 else "Its process"
                endings[rank] = _ending_in(files[rank], name, os.waitstatus_to_exitcode(status))
                if endings[rank].state not in ("finished", "stopped", "misfit"):
                    return endings[rank]
        return endings[0]


def _be_rank(job: Job, rank: int, store: Path, outcome: IO[str]) -> NoReturn:
    try:
        ended = jobs.do(job, rank, str(store))
        json.dump(ended.as_json(), outcome, default=str)
        outcome.flush()
        if ended.state in ("finished", "stopped"):
            # As Python would, less the unloading of the libraries, which takes a second.
            threading._shutdown()  # type: ignore[attr-defined]
            atexit._run_exitfuncs()
            gc.collect()  # It closes the files that the program has left open.
        _flush()
    finally:
        os._exit(0)


def _ending_in(outcome: IO[str], name: str, status: int) -> Ended:
    outcome.seek(0)
    with suppress(ValueError):
        if isinstance(ended := from_json(json.load(outcome)), Ended):
            return ended
    return Ended("lost", error=f"{name} {fate(status)}.")


def _kill(ranks: dict[int, int]) -> None:
    for pid in ranks:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
