"""All use of names that Lightning or PyTorch keeps private or does not document."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.core import saving
from lightning.pytorch.loggers import Logger
from lightning.pytorch.trainer.states import TrainerStatus

_EPOCH_LOOP = "fit_loop.epoch_loop"
# Objects in which a fit counts its progress, sums what is logged and keeps the latest metrics.
_RECORDS = (
    "fit_loop.epoch_progress",
    f"{_EPOCH_LOOP}.batch_progress",
    f"{_EPOCH_LOOP}.scheduler_progress",
    f"{_EPOCH_LOOP}.automatic_optimization.optim_progress",
    f"{_EPOCH_LOOP}.manual_optimization.optim_step_progress",
    f"{_EPOCH_LOOP}._results",
    f"{_EPOCH_LOOP}.val_loop.batch_progress",
    f"{_EPOCH_LOOP}.val_loop._results",
    "_logger_connector._callback_metrics",
)
# Numbers that a fit changes as it goes, or that a callback may, as weight averaging does.
_SETTINGS = (
    "accumulate_grad_batches",
    "check_val_every_n_epoch",
    "gradient_clip_val",
    "limit_train_batches",
    "limit_val_batches",
    "val_check_batch",
    "val_check_interval",
    "fit_loop.max_batches",
    "fit_loop.max_epochs",
    "fit_loop._last_train_dl_reload_epoch",
    "fit_loop._skip_backward",
    f"{_EPOCH_LOOP}.max_steps",
    f"{_EPOCH_LOOP}._batches_that_stepped",
    f"{_EPOCH_LOOP}.val_loop._last_val_dl_reload_epoch",
    "_logger_connector._first_loop_iter",
)
LOADER = saving, "pl_load"  # What load_from_checkpoint reads its file with.
# A cache by id(), which means nothing in another process.
MODULE_CACHE = LightningModule, "_metric_attributes"
# For loading a checkpoint of our own. Before 2.6 Lightning has no such option, and needs none.
_HAS_WEIGHTS_ONLY = "weights_only" in inspect.signature(Trainer.test).parameters
TRUSTED: dict[str, Any] = {"weights_only": False} if _HAS_WEIGHTS_ONLY else {}


def callbacks(trainer: Any) -> list[Callback]:
    return trainer.callbacks


def add_callbacks(trainer: Any, *added: Callback) -> None:
    """Before those that save checkpoints. In a new list, as Lightning may be looping over it."""
    own = trainer.callbacks
    place = next((at for at, each in enumerate(own) if isinstance(each, Checkpoint)), len(own))
    trainer.callbacks = [*own[:place], *added, *own[place:]]


def append_callback(trainer: Any, last: Callback) -> None:
    trainer.callbacks = [*trainer.callbacks, last]


def remove_callbacks(trainer: Any, *removed: Callback) -> None:
    trainer.callbacks = [each for each in trainer.callbacks if each not in removed]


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


def finish_teardown(trainer: Any) -> None:
    """What a fit has left to do after the last hook that a callback gets."""
    trainer.lightning_module.teardown("fit")
    trainer.profiler.describe()


def is_tuning(trainer: Trainer) -> bool:
    """Whether the fit that is about to begin is ``Tuner.lr_find`` or ``scale_batch_size``."""
    return any(getattr(callback, "_early_exit", False) for callback in callbacks(trainer))


def spawns_ranks(trainer: Trainer) -> bool:
    """Whether a fit runs in other processes, on copies of the callbacks."""
    return getattr(trainer.strategy, "_start_method", "popen") != "popen"


def gradient_scale(trainer: Trainer, optimizer: Any) -> float:
    """What the gradients are multiplied by just before a step. A fused optimiser unscales late."""
    scaler = getattr(trainer.precision_plugin, "scaler", None)
    unscales_itself = getattr(optimizer, "_step_supports_amp_scaling", False)
    return scaler.get_scale() if scaler is not None and unscales_itself else 1.0


def collectives_begun() -> int:
    """By this rank, in the default process group."""
    world: Any = torch.distributed.group.WORLD
    return world._get_sequence_number_for_group()


def global_generators(device: torch.device) -> list[torch.Generator]:
    """Those that draw for the CPU and for this device."""
    if device.type == "cuda":
        return [torch.default_generator, torch.cuda.default_generators[device.index]]
    if device.type == "mps":
        return [torch.default_generator, torch.mps._get_default_mps_generator()]
    return [torch.default_generator]


def dump(trainer: Trainer) -> dict[str, Any]:
    """The checkpoint that ``Trainer.save_checkpoint`` would write."""
    return trainer._checkpoint_connector.dump_checkpoint(weights_only=False)


def records(trainer: Trainer) -> dict[str, Any]:
    return {name: operator.attrgetter(name)(trainer) for name in _RECORDS}


def settings(trainer: Trainer) -> dict[str, Any]:
    return {name: operator.attrgetter(name)(trainer) for name in _SETTINGS}


def set_settings(trainer: Trainer, values: dict[str, Any]) -> None:
    for name, value in values.items():
        *path, last = name.split(".")
        setattr(functools.reduce(getattr, path, trainer), last, value)


def is_done(trainer: Trainer) -> bool:
    return trainer.fit_loop.done


def is_accumulating(trainer: Trainer) -> bool:
    return trainer.fit_loop._should_accumulate()


def train_loaders(trainer: Trainer) -> list[Any]:
    combined = trainer.fit_loop._combined_loader
    return [] if combined is None else combined.flattened


def validation_loaders(trainer: Trainer) -> list[Any]:
    combined = trainer.fit_loop.epoch_loop.val_loop._combined_loader
    return [] if combined is None else combined.flattened


def make_validation_loaders(trainer: Trainer) -> None:
    trainer.validating = True
    trainer.fit_loop.epoch_loop.val_loop.setup_data()
    trainer.training = True


def uses_reloaded_loaders(trainer: Any, *, within_epoch: bool) -> bool:
    """Whether a loader that was made after the first epoch will be drawn from again."""
    fit, validation = trainer.fit_loop, trainer.fit_loop.epoch_loop.val_loop
    keeps_training = within_epoch or not fit._should_reload_train_dl
    keeps_validating = not validation._should_reload_val_dl
    return bool(trainer.reload_dataloaders_every_n_epochs) and (
        (fit._last_train_dl_reload_epoch > 0 and keeps_training)
        or (validation._last_val_dl_reload_epoch > 0 and keeps_validating)
    )


def prefetched_batches(trainer: Trainer) -> list[Any] | None:
    """Drawn and not yet trained. None if ``training_step`` draws its own."""
    return getattr(trainer.fit_loop._data_fetcher, "batches", None)


def skip_batches(trainer: Trainer, count: int, prefetched: list[Any]) -> None:
    """Pass over an epoch's first batches, by drawing them."""
    fetcher: Any = trainer.fit_loop._data_fetcher
    for _ in range(count):
        next(fetcher, None)
    fetcher.batches[: len(prefetched)] = prefetched


@contextmanager
def following(
    trainer: Trainer,
    *,
    started: Callable[[], bool],
    making_batches: Callable[[Callable[[], None]], None],
    at_rest: Callable[[int], None],
) -> Iterator[None]:
    """Hooks that Lightning lacks: none of its own follows the plateau schedulers.

    Args:
        started: Follows every ``on_train_start``. Returns whether an epoch is now under way, whose
            first hooks must not run again.
        making_batches: Is given the action that begins an epoch's batches, and must call it.
        at_rest: Called between batches with the number that the epoch has trained, and between
            epochs with 0, once all else is done.
    """
    fit: Any = trainer.fit_loop
    epoch = fit.epoch_loop

    def start_fit() -> None:
        type(fit).on_run_start(fit)
        if started():
            fit.on_advance_start = lambda: delattr(fit, "on_advance_start")  # Skipped once.

    def begin_batches(fetcher: Any) -> None:
        making_batches(lambda: type(epoch).on_run_start(epoch, fetcher))

    def end_batch(fetcher: Any) -> None:
        type(epoch).on_advance_end(epoch, fetcher)
        if not epoch._num_ready_batches_reached():
            at_rest(epoch.batch_progress.current.ready)

    def end_epoch() -> None:
        type(fit).on_advance_end(fit)
        at_rest(0)

    with (
        mock.patch.multiple(fit, on_run_start=start_fit, on_advance_end=end_epoch),
        mock.patch.multiple(epoch, on_run_start=begin_batches, on_advance_end=end_batch),
    ):
        yield
