"""How the ranks of ``optimize_ddp`` talk: rank 0's answers, and agreeing how a trial ended."""

import contextlib
import datetime
import pickle
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeVar, cast

import cloudpickle
import torch.distributed as dist

_Subject = TypeVar("_Subject")
_Answer = TypeVar("_Answer")

# How long a rank that has failed waits for the others to leave the trial too.
GRACE_SECONDS = 10.0
_POLL_SECONDS = 0.005
_PATIENCE = datetime.timedelta(minutes=30)  # PyTorch's own, for a collective.


class Group:
    """Once ``broken`` holds the error that parted the ranks, no collective can be trusted."""

    def __init__(self, store: dist.Store) -> None:
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        self.broken: BaseException | None = None
        self._store = store
        self._trials = 0
        # Apart from training's group, so that a question is never paired with a gradient.
        self._channel = cast(dist.ProcessGroup, dist.new_group(backend="gloo", timeout=_PATIENCE))

    def ask_rank_zero(self, subject: _Subject, question: Callable[[_Subject], _Answer]) -> _Answer:
        """Call the function on rank 0. Every rank returns its result or raises its error."""
        if self.rank != 0:
            answer, packed_error = self.broadcast(None)
            if packed_error is not None:
                raise pickle.loads(packed_error)
            return answer
        try:
            answer = question(subject)
        except Exception as error:
            self.broadcast((None, pack_error(error, self.rank)))
            raise
        self.broadcast((answer, None))
        return answer

    def broadcast(self, message: Any) -> Any:
        box = [cloudpickle.dumps(message)]
        try:
            dist.broadcast_object_list(box, src=0, group=self._channel)
        except RuntimeError as error:
            self.broken = self.broken or error
            raise
        return pickle.loads(box[0])

    def end_trial(self, error: BaseException | None) -> BaseException | None:
        """Wait for every rank to leave the trial. Return the first error of any of them.

        This goes through the store: a collective would hang on a rank that is stuck in another.
        """
        self._trials += 1
        arrivals, failures, cause, verdict = (
            f"{self._trials}/{key}" for key in ("arrivals", "failures", "cause", "verdict")
        )
        is_cause = error is not None and self._store.add(failures, 1) == 1
        if error is not None and is_cause:
            self._store.set(cause, pack_error(error, self.rank))  # type: ignore[arg-type]
        if self._store.add(arrivals, 1) == self.size:
            self._store.compare_set(verdict, "", "together")

        deadline = time.monotonic() + (GRACE_SECONDS if error else _PATIENCE.total_seconds())
        while not self._store.check([verdict]) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
        together = self._store.compare_set(verdict, "", "apart") == b"together"

        if not is_cause and self._store.check([cause]):
            error = pickle.loads(self._store.get(cause))
        if not together:
            self.broken = error = error or TimeoutError("The other ranks never ended the trial.")
        return error

    def close(self) -> None:
        dist.destroy_process_group(self._channel)


def pack_error(error: BaseException, rank: int) -> bytes:
    """Pickle an error with its traceback as a note, or a stand-in if it does not survive that."""
    trace = "".join(traceback.format_exception(error)).rstrip()
    copy: BaseException = RuntimeError(f"{type(error).__name__}: {error}")
    with contextlib.suppress(Exception):
        copy = pickle.loads(cloudpickle.dumps(error))
    if not any(note.startswith("Raised on rank") for note in getattr(copy, "__notes__", ())):
        copy.add_note(f"Raised on rank {rank}:\n{trace}")
    return cloudpickle.dumps(copy)
