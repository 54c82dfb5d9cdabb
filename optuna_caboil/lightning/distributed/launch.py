"""Starting the ranks of a search on this machine, and ending all of them together."""

import functools
import os
import sys
import tempfile
from pathlib import Path

import optuna
import torch.distributed as dist

from optuna_caboil.lightning.distributed.search import RankSearch
from optuna_caboil.processes.children import Job, run_together, usable_cores


def launch(search: RankSearch, size: int) -> optuna.Study | None:
    """Return rank 0's result when all ranks have succeeded, or raise as soon as one has not."""
    threads = {"OMP_NUM_THREADS": os.getenv("OMP_NUM_THREADS", str(usable_cores() // size or 1))}
    with tempfile.TemporaryDirectory(prefix="caboil-", ignore_cleanup_errors=True) as folder:
        run = functools.partial(_run, search, folder, size, optuna.logging.get_verbosity())
        jobs = [
            Job(
                f"Rank {rank}",
                threads | rank_environment(rank, size),
                functools.partial(run, rank),
                search.abandon,
            )
            for rank in range(size)
        ]
        return run_together(jobs, Path(folder))


def _run(
    search: RankSearch, folder: str, size: int, verbosity: int, rank: int
) -> optuna.Study | None:
    optuna.logging.set_verbosity(verbosity)
    return search.run(dist.FileStore(os.path.join(folder, "store"), -1), rank, rank, size)


def rank_environment(rank: int, size: int) -> dict[str, str]:
    """Lightning takes these for torchrun's, even in a Slurm job, and starts no processes itself."""
    variables = {
        "TORCHELASTIC_RUN_ID": "optuna-caboil",
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "GROUP_RANK": "0",
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
    }
    if sys.platform == "linux":  # All ranks are here: open no port to the network.
        variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return variables
