"""A search in which several devices train each trial together."""

import functools
import itertools
import os
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal

import optuna
import torch
import torch.distributed as dist
from optuna import Study, Trial
from optuna.trial import FrozenTrial

from optuna_caboil.lightning.distributed.group import rank_environment
from optuna_caboil.lightning.distributed.search import RankSearch
from optuna_caboil.processes.children import Job, run_together, usable_cores

_searches = itertools.count()


def optimize_ddp(
    make_study: Callable[[], Study],
    objective: Callable[[Trial], Any],
    *,
    devices: int | None = None,
    accelerator: Literal["auto", "cpu", "cuda"] = "auto",
    n_trials: int | None = None,
    timeout: float | None = None,
    callbacks: Iterable[Callable[[Study, FrozenTrial], None]] = (),
    catch: Iterable[type[Exception]] | type[Exception] = (),
) -> Study | None:
    """Like ``study.optimize``, with every trial trained by all ranks of one process group.

    Under torchrun, each rank calls this. Otherwise it starts the ranks itself, without running the
    script again, and sends them its arguments with cloudpickle.

    The objective runs on every rank and builds a ``Trainer(strategy="ddp", devices=...)``. All
    ranks must make the same calls of ``suggest_*``, ``should_prune`` and ``resumed_from``, and get
    the same answers. Only rank 0 has ``trial.study``, and only its reports, attributes and result
    are stored.

    An error fails the trial, and ``catch`` decides whether the search goes on. But if a rank is
    killed, loses its device, or fails at another point of training than the others, the search
    always ends with that error, and so do all ranks.

    Args:
        make_study: Creates or loads the study. It runs on rank 0 only, as do ``callbacks``.
        objective: The function to optimise.
        devices: Ranks on this machine. By default, torchrun's number or one for each GPU.
        accelerator: "cuda" gives each rank a GPU and uses NCCL; "cpu" uses gloo; "auto" is "cuda"
            if there is a GPU.
        n_trials: As in ``study.optimize``, like ``timeout``, ``callbacks`` and ``catch``.

    Returns:
        The study. Under torchrun, ranks other than 0 get None.
    """
    if not callable(make_study):
        raise TypeError(
            "make_study must be a function that returns the study, so that only rank 0 opens it: "
            "optimize_ddp(lambda: optuna.create_study(...), objective)."
        )
    if accelerator not in ("auto", "cpu", "cuda"):
        raise ValueError(f"accelerator must be 'auto', 'cpu' or 'cuda', not {accelerator!r}.")
    gpus = torch.cuda.device_count()
    on_cuda = accelerator == "cuda" or (accelerator == "auto" and gpus > 0)
    size = _local_size(devices, gpus if on_cuda else None)
    caught = tuple(catch) if isinstance(catch, Iterable) else (catch,)
    search = RankSearch(make_study, objective, on_cuda, n_trials, timeout, list(callbacks), caught)
    if not dist.is_torchelastic_launched():
        return _launch(search, size)

    store, rank, world_size = _rendezvous()
    # The store outlives both this search and, if torchrun restarts it, this process.
    prefix = f"caboil/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}/{next(_searches)}"
    local_rank = int(os.environ["LOCAL_RANK"])
    return search.run(dist.PrefixStore(prefix, store), rank, local_rank, world_size)


def _launch(search: RankSearch, size: int) -> Study | None:
    """Return rank 0's result when all ranks have succeeded, or raise as soon as one has not."""
    threads = {"OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS", str(usable_cores() // size or 1))}
    verbosity = optuna.logging.get_verbosity()

    def run(rank: int) -> Study | None:
        optuna.logging.set_verbosity(verbosity)
        return search.run(dist.FileStore(os.path.join(folder, "store"), -1), rank, rank, size)

    def job(rank: int) -> Job:
        environment = threads | rank_environment(rank, size)
        return Job(f"Rank {rank}", environment, functools.partial(run, rank), search.abandon)

    with tempfile.TemporaryDirectory(prefix="caboil-", ignore_cleanup_errors=True) as folder:
        return run_together(list(map(job, range(size))), Path(folder))


def _local_size(devices: int | None, gpus: int | None) -> int:
    if devices is not None and (not isinstance(devices, int) or devices < 1):
        raise ValueError(f"devices must be a positive integer, not {devices!r}.")
    if dist.is_torchelastic_launched():
        started = int(os.environ["LOCAL_WORLD_SIZE"])
        if devices not in (None, started):
            raise ValueError(f"devices={devices}, but torchrun started {started} on this machine.")
        devices = started
    if gpus is None:
        if devices is None:
            raise ValueError("Without a GPU, optimize_ddp needs devices=, the number of ranks.")
        return devices
    if (devices or 1) > gpus:
        raise ValueError(
            f"Each of {devices or 1} ranks needs a GPU, but {gpus} are visible. Ask for fewer "
            "devices, check CUDA_VISIBLE_DEVICES, or pass accelerator='cpu'."
        )
    return devices or gpus


@functools.cache
def _rendezvous() -> tuple[dist.Store, int, int]:
    return next(dist.rendezvous("env://"))
