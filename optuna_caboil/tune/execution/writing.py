"""Write a checkpoint whole or not at all, and with no secrets in it."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins.io import TorchCheckpointIO
from lightning.pytorch.strategies import Strategy

from optuna_caboil.tune.config.environment import unresolved
from optuna_caboil.tune.execution import loops


def write_checkpoint(
    trainer: Trainer,
    path: Path,
    on_failure: Callable[[Exception], None],
    extra: dict[str, Any] | None = None,
) -> bool:
    """Every rank calls it, and learns whether it worked. If not, the file is as it was."""
    strategy, is_written = trainer.strategy, True
    try:
        checkpoint = loops.dump(trainer) | (extra or {})
        if _has_own_format(strategy):
            strategy.save_checkpoint(checkpoint, path)
        elif trainer.is_global_zero:
            _replace(path, checkpoint)
    except Exception as error:  # Pickling runs the user's code, which may raise anything.
        is_written = False
        on_failure(error)
    return strategy.reduce_boolean_decision(is_written)


def _has_own_format(strategy: Strategy) -> bool:
    is_sharded = type(strategy).save_checkpoint is not Strategy.save_checkpoint
    return is_sharded or type(strategy.checkpoint_io) is not TorchCheckpointIO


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


class SaveNoSecrets(Callback):
    """``save_hyperparameters()`` puts a constructor's arguments into every checkpoint."""

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[key] = unresolved(checkpoint[key])
