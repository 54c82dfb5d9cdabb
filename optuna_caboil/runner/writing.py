"""Checkpoint files: written whole or not at all, and checked when read."""

import os
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import Strategy

from optuna_caboil.lightning import internals
from optuna_caboil.runner import talk
from optuna_caboil.runner.objects import checksum, is_dense
from optuna_caboil.runner.protocol import Unwritable

_RANKS = "caboil_ranks"  # A checkpoint's key: each rank's state.


def tell_unwritable(error: Exception) -> None:
    talk.send(Unwritable(f"{type(error).__name__}: {error}"))


def write_checkpoint(trainer: Trainer, path: Path, more: dict[str, Any]) -> bool:
    """That of the best step. Every rank calls it, and learns whether it worked."""
    strategy = trainer.strategy

    def write() -> None:
        checkpoint = internals.dump(trainer) | more
        if is_sharded(strategy) or type(strategy.checkpoint_io) is not TorchCheckpointIO:
            strategy.save_checkpoint(checkpoint, path)
        elif trainer.is_global_zero:
            _replace(path, checkpoint)

    if not (is_written := _works(trainer, write)) and trainer.is_global_zero and path.is_file():
        path.unlink()  # An earlier step's would pass for the best.
    return is_written


def write_run(trainer: Trainer, path: Path, capture: Callable[[], dict[str, Any]]) -> bool:
    """One to go on from, with what each rank captures. If it fails, the file is as it was."""
    own: dict[str, Any] = {}

    def take() -> None:
        if is_sharded(trainer.strategy):
            raise NotImplementedError("a sharded run cannot go on from a checkpoint")
        own.update(capture())

    def write() -> None:
        ranks = _gathered(trainer, own) if trainer.world_size > 1 else [own]
        checkpoint = internals.dump(trainer) | {_RANKS: ranks}
        if trainer.is_global_zero:
            _replace(path, checkpoint)

    return _works(trainer, take) and _works(trainer, write)


def read_run(path: Path, rank: int) -> tuple[dict[str, Any], dict[str, Any]]:
    """The checkpoint, and what that rank captured."""
    with zipfile.ZipFile(path) as archive:
        if archive.testzip() is not None:  # torch.load does not look at the checksums.
            raise ValueError("its checksum is wrong")
    checkpoint = torch.load(path, map_location="cpu", weights_only=False)
    ranks = checkpoint.pop(_RANKS)
    if rank >= len(ranks):
        raise ValueError("it was saved with another number of devices")
    shared, tensors = ranks[0]["changes"].tensors, ranks[rank]["changes"].tensors
    tensors[:] = [shared[own].clone() if isinstance(own, int) else own for own in tensors]
    return checkpoint, ranks[rank]


def _works(trainer: Trainer, action: Callable[[], None]) -> bool:
    has_worked = True
    try:
        action()
    except Exception as error:  # Pickling runs the user's code, which may raise anything.
        has_worked = False
        tell_unwritable(error)
    return trainer.strategy.reduce_boolean_decision(has_worked)


def _gathered(trainer: Trainer, own: dict[str, Any]) -> list[dict[str, Any]]:
    """Every rank's state. A tensor that rank 0 has too, as any weight, is only its index there."""
    tensors = own["changes"].tensors
    marks = [(checksum(t), t.shape, t.dtype) if is_dense(t) else None for t in tensors]
    known = trainer.strategy.broadcast({mark: index for index, mark in enumerate(marks) if mark})
    if not trainer.is_global_zero:
        pairs = zip(marks, tensors, strict=True)
        tensors[:] = [known[mark] if mark in known else t.detach().cpu() for mark, t in pairs]
    ranks: list[Any] = [None] * trainer.world_size
    dist.all_gather_object(ranks, None if trainer.is_global_zero else own)
    return [own, *ranks[1:]]


def is_sharded(strategy: Strategy) -> bool:
    return type(strategy).save_checkpoint is not Strategy.save_checkpoint


def _replace(path: Path, checkpoint: dict[str, Any]) -> None:
    # Lightning's own writer goes through the temporary folder, and so may copy, not rename.
    draft = path.with_name(f"{path.name}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            torch.save(checkpoint, file)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
