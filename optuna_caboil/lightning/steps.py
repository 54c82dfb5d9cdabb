"""Where a fit stands, and where it will last be validated."""

import math
from typing import NamedTuple

from lightning.pytorch import Trainer

from optuna_caboil.lightning import internals


class Position(NamedTuple):
    epochs: int
    batches: int
    updates: int  # Optimiser steps, as ``max_steps`` counts them.


def validates_within_epochs(trainer: Trainer) -> bool:
    if not trainer.enable_validation:
        return False
    if trainer.check_val_every_n_epoch is None:
        return True
    return trainer.val_check_batch not in (trainer.num_training_batches, math.inf)


def epochs_left(trainer: Trainer) -> float:
    """After the one that is under way."""
    return _limit(trainer.max_epochs) - trainer.current_epoch - 1


def is_last_validation(trainer: Trainer) -> bool:
    """Whether training ends before another validation within an epoch is due."""
    batches_left = internals.batches_left_in_epoch(trainer)
    if epochs_left(trainer) > 0:
        batches_left += epochs_left(trainer) * trainer.num_training_batches
    steps_left = _limit(trainer.max_steps) - trainer.global_step
    batches_left = min(batches_left, steps_left * trainer.accumulate_grad_batches)
    return batches_left < (trainer.val_check_batch or 1)


def is_stopping(trainer: Trainer) -> bool:
    stops_early = trainer.should_stop and internals.has_met_minimums(trainer)
    return stops_early or trainer.global_step >= _limit(trainer.max_steps)


def last_validation(trainer: Trainer) -> Position | None:
    """Where a fit that has just begun will last be validated, unless it has no known end."""
    size, accumulated = trainer.num_training_batches, trainer.accumulate_grad_batches
    if not 0 < size < math.inf:
        return None
    size, updates_in_epoch = int(size), math.ceil(size / accumulated)
    end = _limit(trainer.max_epochs) * size
    if trainer.max_steps >= 0:
        epochs, updates = divmod(trainer.max_steps, updates_in_epoch)
        end = min(end, epochs * size + updates * accumulated)
    if end == math.inf:
        return None
    batches = _last_validated_batch(trainer, size, int(end))
    epochs, rest = divmod(batches, size)
    updates = epochs * updates_in_epoch + rest // accumulated
    return Position(epochs + bool(rest), batches, updates) if batches > 0 else None


def _last_validated_batch(trainer: Trainer, size: int, end: int) -> int:
    if not trainer.enable_validation or trainer.val_check_batch in (None, math.inf):
        return end  # A training metric, or validation by the clock.
    interval, every = int(trainer.val_check_batch or 1), trainer.check_val_every_n_epoch
    if every is None:
        return end - end % interval
    epochs, rest = divmod(end, size)
    if (epochs + 1) % every == 0 and rest >= interval:
        return end - rest % interval
    return (epochs - epochs % every) * size - size % interval


def _limit(maximum: int | None) -> float:
    return math.inf if maximum is None or maximum < 0 else maximum
