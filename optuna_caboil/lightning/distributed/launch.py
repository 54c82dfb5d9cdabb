"""Starting the ranks of a search on this machine, and ending all of them together."""

import os
import pickle
import sys
import time
from contextlib import closing, suppress
from dataclasses import dataclass

import optuna
import torch.distributed as dist

from optuna_caboil.lightning.distributed.search import RankSearch
from optuna_caboil.processes.children import Children, usable_cores
from optuna_caboil.processes.errors import pack_error

_POLL_SECONDS = 0.05


@dataclass
class _Rank:
    search: RankSearch
    store: str
    rank: int
    size: int
    verbosity: int

    def run(self) -> optuna.Study | None:
        optuna.logging.set_verbosity(self.verbosity)
        try:
            return self.search.run(dist.FileStore(self.store, -1), self.rank, self.rank, self.size)
        except BaseException as error:
            with suppress(Exception):
                self.abandon()
            raise pickle.loads(pack_error(error, f"on rank {self.rank}")) from None

    def abandon(self) -> None:
        self.search.abandon()


def launch(search: RankSearch, size: int) -> optuna.Study | None:
    """Return rank 0's result when all ranks have succeeded, or raise as soon as one has not."""
    with closing(Children()) as children:
        store, verbosity = str(children.folder / "store"), optuna.logging.get_verbosity()
        try:
            ranks = [
                children.start(
                    f"Rank {rank}",
                    _Rank(search, store, rank, size, verbosity),
                    _environment(rank, size),
                )
                for rank in range(size)
            ]
        except (pickle.PicklingError, TypeError) as error:
            raise TypeError(
                "optimize_ddp sends make_study, objective and callbacks to new processes, but they "
                f"hold something that cannot be pickled ({error}). Create it inside the function."
            ) from error
        while True:
            ended = [rank for rank in ranks if rank.has_ended]
            # A rank that died without a word is the cause of the others' errors.
            failed = [rank for rank in ended if not rank.outcome.exists()] or sorted(
                (rank for rank in ended if rank.process.returncode),
                key=lambda rank: rank.outcome.stat().st_mtime,
            )
            if failed:
                failed[0].result()
            if len(ended) == size:
                return ranks[0].result()
            time.sleep(_POLL_SECONDS)


def _environment(rank: int, size: int) -> dict[str, str]:
    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, usable_cores() // size)))
    return {"OMP_NUM_THREADS": threads} | rank_environment(rank, size)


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
