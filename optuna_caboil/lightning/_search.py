"""A search as one rank runs it: rank 0 optimises the study and the others follow."""

import atexit
import contextlib
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import torch
import torch.distributed as dist
from optuna import Study, Trial, TrialPruned
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.lightning._group import Group, pack_error
from optuna_caboil.lightning._rank_trial import RankTrial, TrialHeader


@dataclass
class Search:
    make_study: Callable[[], Study]
    objective: Callable[[Trial], Any]
    n_trials: int | None
    timeout: float | None
    callbacks: Sequence[Callable[[Study, FrozenTrial], None]]
    catch: tuple[type[Exception], ...]
    on_cuda: bool
    _running: Trial | None = field(default=None, init=False)

    def run(self, store: dist.Store, rank: int, local_rank: int, size: int) -> Study | None:
        if self.on_cuda:
            torch.cuda.set_device(local_rank)
        if not dist.is_initialized():
            backend = "nccl" if self.on_cuda else "gloo"
            training_store = dist.PrefixStore("training", store)
            dist.init_process_group(backend, store=training_store, rank=rank, world_size=size)
            atexit.register(_leave_process_group)
        group = Group(store)
        try:
            if rank != 0:
                self._follow(group)
                return None
            with _exit_on_sigterm():
                return self._lead(group)
        finally:
            if group.broken is None:
                group.close()
            else:
                atexit.unregister(_leave_process_group)  # It would wait for the stuck ranks.

    def abandon(self) -> None:
        """Fail the running trial, as its process is about to end. Any thread may call this."""
        if (trial := self._running) is not None:
            trial.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    def _lead(self, group: Group) -> Study:
        def objective(trial: Trial) -> Any:
            self._running = trial
            try:
                header = group.broadcast(TrialHeader.of(trial))
                return self._run_trial(group, RankTrial(group, header, trial))
            finally:
                if group.broken is not None:
                    trial.study.stop()  # Whatever ``catch`` holds.

        try:
            study = self.make_study()
            study.optimize(
                objective, self.n_trials, self.timeout, catch=self.catch, callbacks=self.callbacks
            )
        except SystemExit as error:
            group.broken = error
            self.abandon()  # Optuna would leave the trial running.
            raise
        except Exception as error:
            if group.broken is None:
                with contextlib.suppress(RuntimeError):
                    group.broadcast(pack_error(error, 0))
            raise
        if group.broken is not None:
            raise group.broken
        group.broadcast(None)
        return study

    def _follow(self, group: Group) -> None:
        while (message := group.broadcast(None)) is not None:
            if isinstance(message, bytes):
                raise pickle.loads(message)
            # Rank 0 knows of the error too, and decides whether the search goes on.
            with contextlib.suppress(Exception):
                self._run_trial(group, RankTrial(group, message, None))
            if group.broken is not None:
                raise group.broken

    def _run_trial(self, group: Group, trial: RankTrial) -> Any:
        value = pruned = None
        failure: Exception | None = None
        try:
            value = self.objective(cast(Trial, trial))
        except TrialPruned as error:
            # Unless the pruner said so, the other ranks may still be training.
            pruned, failure = error, None if trial.told_to_prune else error
        except Exception as error:
            failure = error
        if (cause := group.end_trial(failure) or pruned) is None:
            return value
        try:
            raise cause
        finally:
            # These would keep the trial's model, and its GPU memory, alive in a reference cycle.
            del cause, failure, pruned


@contextlib.contextmanager
def _exit_on_sigterm() -> Iterator[None]:
    """torchrun answers one rank's failure with SIGTERM, which by default runs no clean-up."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    if not on_main_thread or signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _leave_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
