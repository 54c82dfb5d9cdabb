"""All that one rank's run has become since its training began, and how a new fit takes that up.

A Lightning checkpoint lacks plain attributes, frozen layers, added parameter groups and the place
in an epoch. So a run that goes on starts as a new one does, and is then given every change.
"""

import copy
import random
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ModelCheckpoint, ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset

from optuna_caboil.lightning import internals
from optuna_caboil.lightning.trial_callback import TrialCallback
from optuna_caboil.runner.objects import Changes, Objects
from optuna_caboil.runner.protocol import Job
from optuna_caboil.runner.writing import read_run, write_run

_SERVICES = (Trainer, Strategy, Logger, Profiler, ProgressBar)
_WORKERS = "_iterator"  # Where a DataLoader keeps its persistent workers.
_IGNORED = (internals.MODULE_CACHE, (DataLoader, _WORKERS))


class SavedRun:
    """Made once every ``on_train_start`` has run.

    Attributes:
        is_rejoining: Whether it was taken up within an epoch, so that `rejoin_epoch` must follow.
    """

    def __init__(self, trainer: Trainer, job: Job) -> None:
        self._trainer, self._device = trainer, trainer.strategy.root_device
        self._path, self.has_file, self.is_rejoining = Path(str(job.latest)), job.resumes, False
        self._setup = _setup(trainer, job.seed)
        self._epoch_start: Changes | None = None

        loaders, folder = internals.train_loaders(trainer), Path(job.folder)
        shared: list[Any] = [random.random, np.random.random]  # Methods of the global generators.
        generators = [m.__self__ for m in shared] + internals.global_generators(self._device)
        drawing = {"generator": generators, "loader": list(loaders)}
        roots = {
            "module": trainer.lightning_module,
            "datamodule": getattr(trainer, "datamodule", None),
            "optimiser": tuple(trainer.optimizers),
            "schedule": tuple(trainer.lr_scheduler_configs),
            "callback": tuple(internals.callbacks(trainer)),
            **drawing,
            "validation loader": list(internals.validation_loaders(trainer)),
            "precision": trainer.precision_plugin,
            "trainer": trainer,
            "strategy": trainer.strategy,
            "logger": tuple(trainer.loggers),
            **internals.records(trainer),
        }
        self._all = Objects(roots, lambda found: isinstance(found, _SERVICES), _IGNORED, folder)
        # What decides the order of an epoch's batches: samplers, generators and streams.
        indexed = [it.dataset for it in loaders if isinstance(it, DataLoader) and not _streams(it)]
        others = {id(found) for found in (roots["module"], roots["datamodule"], *indexed)}
        self._order = Objects(
            drawing, lambda it: isinstance(it, _SERVICES) or id(it) in others, _IGNORED, folder
        )

    def note_epoch_start(self) -> None:
        """Just before the epoch's batches are drawn."""
        self._epoch_start = None
        with suppress(Exception):  # Then the run cannot be saved within this epoch.
            self._epoch_start = copy.deepcopy(self._order.changes())

    def can_be_captured(self, batches: int) -> bool:
        """Not where it has a loader or an iterator that a new fit could not make again."""
        if internals.uses_reloaded_loaders(self._trainer, within_epoch=batches > 0):
            return False
        return not batches or internals.prefetched_batches(self._trainer) is not None

    def save(self, batches: int, progress: Any, *, should_stop: bool) -> bool:
        """At rest after so many batches of an epoch. Returns whether it has worked."""
        is_written = write_run(
            self._trainer, self._path, lambda: self._capture(batches, progress, should_stop)
        )
        self.has_file |= is_written
        return is_written

    def take_up(self) -> tuple[Any, bool]:
        """Returns the ``progress`` that was saved, and whether every random stream is restored."""
        trainer = self._trainer
        checkpoint, state = read_run(self._path, trainer.global_rank)
        for key, now in self._setup.items():
            if state["setup"][key] != now:
                raise ValueError(f"it was saved with another {key}")
        if state["have_workers"]:
            internals.make_validation_loaders(trainer)
        training = internals.train_loaders(trainer)
        validating = internals.validation_loaders(trainer)
        for loader, has_workers in zip(validating, state["have_workers"], strict=False):
            if has_workers:
                iter(loader)  # Starting them draws a random number, which the run has drawn.
        _run_load_hooks(trainer, checkpoint)
        if state["batches"]:
            self.is_rejoining, self._state = True, state
        self._apply(state, but=self._order if self.is_rejoining else None)
        # A stream may live in a worker, or in a dataset's iterator.
        lasts = any(getattr(it, "persistent_workers", False) for it in (*training, *validating))
        is_cut = self.is_rejoining and any(map(_streams, training))
        return state["progress"], not (lasts or is_cut)

    def rejoin_epoch(self, begin_batches: Callable[[], None]) -> None:
        """Begin the epoch's batches as the run did, and pass over those that it has trained."""
        state, self._state, self.is_rejoining = self._state, {}, False
        self._epoch_start = state["epoch_start"]
        self._order.restore(copy.deepcopy(state["epoch_start"]), self._device)
        begin_batches()
        internals.skip_batches(self._trainer, state["batches"], self._prefetched)
        self._apply(state)

    def _capture(self, batches: int, progress: Any, should_stop: bool) -> dict[str, Any]:
        """Raises if any of it cannot be stored."""
        trainer, module = self._trainer, self._trainer.lightning_module
        if batches and self._epoch_start is None:
            raise ValueError("the state of a loader cannot be stored")
        has_gradients = not module.automatic_optimization or (
            batches and internals.is_accumulating(trainer)
        )
        extra = {
            "settings": internals.settings(trainer) | {"should_stop": should_stop},
            # A callback may have replaced them.
            "optimisers": list(trainer.optimizers),
            "schedules": list(trainer.lr_scheduler_configs),
            "gradients": [(p, p.grad) for p in module.parameters()] if has_gradients else [],
            "prefetched": internals.prefetched_batches(trainer) if batches else [],
        }
        weights = [w for w in (*module.parameters(), *module.buffers()) if not is_lazy(w)]
        validating = internals.validation_loaders(trainer)
        return {
            "setup": self._setup,
            "progress": progress,
            "batches": batches,
            "changes": self._all.changes(extra, whole=weights),
            "epoch_start": self._epoch_start if batches else None,
            "have_workers": [getattr(it, _WORKERS, None) is not None for it in validating],
        }

    def _apply(self, state: dict[str, Any], but: Objects | None = None) -> None:
        strategy = self._trainer.strategy
        extra = self._all.restore(state["changes"], self._device, but)
        internals.set_settings(self._trainer, extra["settings"])
        if extra["optimisers"] != strategy.optimizers:
            strategy.optimizers = extra["optimisers"]
        strategy.lr_scheduler_configs[:] = extra["schedules"]
        for parameter, gradient in extra["gradients"]:
            parameter.grad = gradient
        self._prefetched = extra["prefetched"]


def _streams(loader: Any) -> bool:
    return isinstance(getattr(loader, "dataset", None), IterableDataset)


def _setup(trainer: Trainer, seed: int) -> dict[str, Any]:
    """What two fits must share, if one is to go on with the other's run."""
    weights = trainer.lightning_module.named_parameters()
    return {
        "seed": seed,
        "number of devices": trainer.world_size,
        "kind of device": trainer.strategy.root_device.type,
        "model": {name: None if is_lazy(w) else w.shape for name, w in weights},
        "optimiser": [type(optimizer).__name__ for optimizer in trainer.optimizers],
        "schedule": [type(config.scheduler).__name__ for config in trainer.lr_scheduler_configs],
        "number of batches": trainer.num_training_batches,
    }


def _run_load_hooks(trainer: Trainer, checkpoint: dict[str, Any]) -> None:
    """The project's own, as Lightning calls them, for state that no attribute shows."""
    module, datamodule = trainer.lightning_module, getattr(trainer, "datamodule", None)
    module.on_load_checkpoint(checkpoint)
    if datamodule is not None and (state := checkpoint.get(type(datamodule).__qualname__)):
        datamodule.load_state_dict(state)
    for callback in internals.callbacks(trainer):
        # ModelCheckpoint would take the run's files, which have moved, for another run's.
        if not isinstance(callback, TrialCallback | ModelCheckpoint):
            callback.on_load_checkpoint(trainer, module, checkpoint)
            if state := checkpoint["callbacks"].get(callback.state_key):
                callback.load_state_dict(state)
