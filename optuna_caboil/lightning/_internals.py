"""All use of names that Lightning keeps private or does not document."""

from typing import Any

from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.states import TrainerStatus


def batches_done(trainer: Trainer) -> int:
    """In all epochs, during a validation."""
    return trainer.fit_loop.epoch_loop.total_batch_idx + 1


def batches_left_in_epoch(trainer: Trainer) -> float:
    progress = trainer.fit_loop.epoch_loop.batch_progress
    return 0 if progress.is_last_batch else trainer.num_training_batches - progress.current.ready


def align_progress(checkpoint: dict[str, Any], *, has_batches_left: bool) -> None:
    """Make a checkpoint from an epoch's end go on with the next batch.

    Lightning would skip the rest of an epoch that was stopped, count an empty epoch after a whole
    one under ``max_steps``, and skip the next epoch's first hooks if saved at the last batch.
    """
    loop = checkpoint["loops"]["fit_loop"]
    epochs, batches = loop["epoch_progress"], loop["epoch_loop.batch_progress"]
    if not has_batches_left and batches["total"]["completed"] < batches["total"]["processed"]:
        batches["total"]["completed"] += 1
        loop["epoch_loop.state_dict"]["_batches_that_stepped"] += 1  # The loggers' step.
    elif not 0 < epochs["current"]["started"] <= epochs["current"]["processed"]:
        return
    for counts in (epochs["total"], epochs["current"]):
        counts["processed"] = counts["completed"] = counts["started"] - has_batches_left
    if not has_batches_left:
        batches.update(current=dict.fromkeys(batches["current"], 0), is_last_batch=False)


def set_minimums(trainer: Trainer, epochs: int | None, steps: int | None) -> None:
    trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = epochs, steps


def has_met_minimums(trainer: Trainer) -> bool:
    return trainer.fit_loop._can_stop_early


def release_model(trainer: Trainer) -> None:
    """Move the model off its device, and give back the signals that a fit takes over."""
    trainer._teardown()


def count_as_finished(trainer: Trainer) -> None:
    """After any exception Lightning marks the fit as interrupted, and its loggers as failed."""
    trainer.state.status = TrainerStatus.FINISHED
    for logger in trainer.loggers:
        _finish_as_success(logger)


def _finish_as_success(logger: Logger) -> None:
    def finalize(status: str) -> None:
        del vars(logger)["finalize"]
        logger.finalize("success")

    vars(logger)["finalize"] = finalize


def describe_profile(trainer: Any) -> None:
    trainer.profiler.describe()


def callbacks(trainer: Any) -> list[Callback]:
    return trainer.callbacks


def set_callbacks(trainer: Any, new: list[Callback]) -> None:
    # A new list, as Lightning is looping over the old one.
    trainer.callbacks = new


def gradient_scale(trainer: Trainer, optimizer: Any) -> float:
    """What the gradients are multiplied by just before a step. A fused optimiser unscales late."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    unscales_itself = getattr(optimizer, "_step_supports_amp_scaling", False)
    return scaler.get_scale() if scaler is not None and unscales_itself else 1.0
