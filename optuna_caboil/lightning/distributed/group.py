"""How a trial's ranks find each other, and how those of ``optimize_ddp`` talk.

All talk goes through the store. A collective could be paired with a gradient, would hang on a rank
that is stuck in another, and would time out while rank 0 waits for the study.
"""

import math
import os
import pickle
import sys
import time
from collections.abc import Callable
from typing import Any, TypeVar

import cloudpickle
import torch
import torch.distributed as dist

from optuna_caboil.lightning.internals import collectives_begun
from optuna_caboil.processes.devices import breaks_device
from optuna_caboil.processes.errors import pack_error

_Subject = TypeVar("_Subject")
_Answer = TypeVar("_Answer")

GRACE_SECONDS = 10.0  # How long a rank that has failed waits for the others.
_POLL_SECONDS = (0.0005, 0.2)  # A tenth of the wait so far, within these.
_UNUSABLE = b"unusable"


def rank_environment(rank: int, size: int) -> dict[str, str]:
    """Lightning takes these for torchrun's, even in a Slurm job, and starts no processes itself."""
    variables = {"TORCHELASTIC_RUN_ID": "optuna-caboil", "GROUP_RANK": "0"}
    variables |= dict.fromkeys(["RANK", "LOCAL_RANK"], str(rank))
    variables |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(size))
    if sys.platform == "linux":  # All ranks are here: open no port to the network.
        variables["GLOO_SOCKET_IFNAME"] = os.environ.get("GLOO_SOCKET_IFNAME", "lo")
    return variables


def join_ranks(store: dist.Store, rank: int, size: int, gpu: int | None) -> None:
    if gpu is not None:
        torch.cuda.set_device(gpu)
    if not dist.is_initialized():
        backend = "gloo" if gpu is None else "nccl"
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)


class Group:
    """Once ``broken`` holds the error that parted the ranks, no collective can be trusted."""

    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.broken: BaseException | None = None
        self._store = store
        self._round = self._questions = 0

    def meet(self, occasion: str, seconds: float = math.inf) -> None:
        self._set(f"{occasion}/{self.rank}", b"here")
        self._wait(lambda: self._store.check(self._of_each_rank(occasion)), seconds)

    def announce(self, news: Any = None) -> Any:
        """Between trials: every rank returns rank 0's news, however long that takes."""
        packed = cloudpickle.dumps(news)  # If this fails, the ranks are still in the same round.
        self._round, self._questions = self._round + 1, 0
        key = self._key("news")
        if self.rank == 0:
            self._set(key, packed)
        self._wait(lambda: self._store.check([key]))
        return pickle.loads(self._store.get(key))

    def ask_rank_zero(self, subject: _Subject, question: Callable[[_Subject], _Answer]) -> _Answer:
        """Call the function on rank 0. Every rank returns its result or raises its error."""
        self._questions += 1
        key = self._key(f"answer/{self._questions}")
        if self.rank != 0:
            return self._receive(key)
        try:
            answer = question(subject)
        except Exception as error:
            self._set(key, cloudpickle.dumps((None, pack_error(error, "on rank 0"))))
            raise
        self._set(key, cloudpickle.dumps((answer, None)))
        return answer

    def end_trial(self, error: BaseException | None) -> BaseException | None:
        """Wait for every rank to leave the trial. Return the first error of any of them."""
        store, verdict = self._store, self._key("verdict")
        is_cause = error is not None and store.add(self._key("failures"), 1) == 1
        if error is not None and is_cause:
            self._set(self._key("cause"), pack_error(error, f"on rank {self.rank}"))
        position = _UNUSABLE if error and breaks_device(error) else b"%d" % collectives_begun()
        self._set(self._key(f"left/{self.rank}"), position)

        everyone = self._of_each_rank(self._key("left"))
        patience = math.inf if error is None else GRACE_SECONDS
        self._wait(lambda: store.check(everyone) or store.check([verdict]), patience)
        error = error if is_cause else self._cause()
        in_step = store.check(everyone)
        if in_step and error is not None:
            # DDP queues its all-reduces during backward. One that lacks its match would be paired
            # with the next trial's.
            positions = set(map(store.get, everyone))
            in_step = len(positions) == 1 and _UNUSABLE not in positions
        if store.compare_set(verdict, "", "together" if in_step else "apart") != b"together":
            self.broken = error = error or RuntimeError("The ranks did not end the trial together.")
        return error

    def parting_error(self) -> BaseException | None:
        """The error for which the other ranks have given this trial up. Any thread may ask."""
        verdict = self._key("verdict")
        is_apart = self._store.check([verdict]) and self._store.get(verdict) == b"apart"
        return self._cause() if is_apart else None

    def _cause(self) -> BaseException | None:
        key = self._key("cause")
        return pickle.loads(self._store.get(key)) if self._store.check([key]) else None

    def _receive(self, key: str) -> Any:
        endings = (key, self._key("left/0"), self._key("verdict"))
        self._wait(lambda: any(self._store.check([ending]) for ending in endings))
        if not self._store.check([key]):
            raise RuntimeError(
                f"Rank {self.rank} asked the trial for something that rank 0 did not. All ranks "
                "must make the same calls of suggest_*, should_prune and resumed_from."
            )
        answer, packed_error = pickle.loads(self._store.get(key))
        if packed_error is not None:
            raise pickle.loads(packed_error)
        return answer

    def _key(self, name: str) -> str:
        return f"{self._round}/{name}"

    def _of_each_rank(self, prefix: str) -> list[str]:
        return [f"{prefix}/{rank}" for rank in range(self.size)]

    def _set(self, key: str, value: Any) -> None:
        self._store.set(key, value)  # It takes bytes, though its type says text.

    @staticmethod
    def _wait(is_done: Callable[[], bool], seconds: float = math.inf) -> None:
        began, (shortest, longest) = time.monotonic(), _POLL_SECONDS
        while not is_done() and (waited := time.monotonic() - began) < seconds:
            time.sleep(min(max(waited / 10, shortest), longest))
