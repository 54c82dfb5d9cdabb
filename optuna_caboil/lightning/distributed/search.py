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

import torch.distributed as dist
from optuna import Study, Trial, TrialPruned
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.lightning.distributed.group import GRACE_SECONDS, Group, join_ranks
from optuna_caboil.lightning.distributed.rank_trial import RankTrial, TrialHeader
from optuna_caboil.processes.devices import free_memory
from optuna_caboil.processes.errors import pack_error

_WATCH_SECONDS = 0.5
_ending_trial = threading.RLock()


@dataclass
class RankSearch:
    """The arguments of ``optimize_ddp``."""

    make_study: Callable[[], Study]
    objective: Callable[[Trial], Any]
    on_cuda: bool
    n_trials: int | None = None
    timeout: float | None = None
    callbacks: Sequence[Callable[[Study, FrozenTrial], None]] = ()
    catch: tuple[type[Exception], ...] = ()
    _running: Trial | None = field(default=None, init=False)
    _is_in_objective: bool = field(default=False, init=False)

    def run(self, store: dist.Store, rank: int, local_rank: int, size: int) -> Study | None:
        group = Group(store, rank, size)
        group.meet("start")  # Rank 0 may be fetching data for longer than a new group would wait.
        if not dist.is_initialized():
            atexit.register(_leave_process_group)
        gpu = local_rank if self.on_cuda else None
        join_ranks(dist.PrefixStore("training", store), rank, size, gpu)
        try:
            if rank != 0:
                self._follow(group)
                return None
            with _exit_on_sigterm(), self._watching(group):
                return self._lead(group)
        finally:
            if group.broken is not None:
                atexit.unregister(_leave_process_group)  # It would wait for the stuck ranks.

    def abandon(self) -> None:
        """Fail the running trial, as its process is about to end. Any thread may call this."""
        with _ending_trial, contextlib.suppress(UpdateFinishedTrialError):
            if (trial := self._running) is not None:
                trial.study.tell(trial.number, state=TrialState.FAIL, skip_if_finished=True)

    def _lead(self, group: Group) -> Study:
        def objective(trial: Trial) -> Any:
            header = TrialHeader(
                trial.number, trial.datetime_start, trial.user_attrs, trial.study.directions
            )
            group.announce(header)
            self._running, self._is_in_objective = trial, True
            try:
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
                group.announce(pack_error(error, "on rank 0"))
                group.meet("end", GRACE_SECONDS)
                raise
        else:
            if group.broken is None:
                group.announce(None)
        group.meet("end", GRACE_SECONDS if group.broken is None else 0)
        if group.broken is not None:
            raise group.broken
        return study

    def _follow(self, group: Group) -> None:
        while isinstance(news := group.announce(), TrialHeader):
            trial = RankTrial(group, news, None)
            # Rank 0 knows of the error too, and decides whether the search goes on.
            with contextlib.suppress(Exception):
                self._run_trial(group, trial)
            if group.broken is not None:
                break
        # Once a rank has ended, the others are killed, so rank 0 must have stored the trial.
        group.meet("end", GRACE_SECONDS)
        if group.broken is not None:
            raise group.broken
        if news is not None:
            raise pickle.loads(news)

    def _run_trial(self, group: Group, trial: RankTrial) -> Any:
        value = pruned = None
        failure: BaseException | None = None
        try:
            free_memory()
            value = self.objective(cast(Trial, trial))
        except TrialPruned as error:
            # Unless the pruner said so, the other ranks may still be training.
            pruned, failure = error, None if trial.told_to_prune else error
        except Exception as error:
            failure = error
        failure = group.end_trial(failure)
        self._leave_objective()
        if (cause := failure or pruned) is None:
            return value
        try:
            raise cause
        finally:
            # These would keep the trial's model, and its GPU memory, alive in a reference cycle.
            del cause, failure, pruned

    def _leave_objective(self) -> bool:
        """True on the first thread that comes here."""
        with _ending_trial:
            was_inside, self._is_in_objective = self._is_in_objective, False
            return was_inside

    @contextlib.contextmanager
    def _watching(self, group: Group) -> Iterator[None]:
        """Store a trial that the others have given up, while rank 0 is stuck in a collective."""
        done = threading.Event()

        def watch() -> None:
            while not done.wait(_WATCH_SECONDS):
                if self._is_in_objective and (error := group.parting_error()):
                    group.broken = group.broken or error
                    with _ending_trial:
                        if self._leave_objective():
                            self.abandon()
                            group.meet("end", 0)
                    return

        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            done.set()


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
