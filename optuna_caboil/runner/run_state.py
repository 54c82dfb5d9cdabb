"""All that one rank's run has become since its training began, and how a new fit takes that up.

A Lightning checkpoint lacks plain attributes, frozen layers, added parameter groups and the place
in an epoch. So a run that goes on starts as a new one does, and is then given every change.
"""

import copy
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.loggers import Logger
from lightning.pytorch.profilers import Profiler
from lightning.pytorch.strategies import Strategy
from torch.nn.parameter import is_lazy
from torch.utils.data import DataLoader, IterableDataset

from optuna_caboil.lightning import internals
from optuna_caboil.runner import randomness
from optuna_caboil.runner.objects import Objects

_SERVICES = (Trainer, Strategy, Logger, Profiler, ProgressBar)
_WORKERS = "_iterator"  # Where a DataLoader keeps its persistent workers.
_IGNORED = (internals.MODULE_CACHE, (DataLoader, _WORKERS))


class RunState:
    """Made once every ``on_train_start`` has run. ``folder`` is the trial's own."""

    def __init__(self, trainer: Trainer, folder: Path, seed: int) -> None:
        self._trainer, self._device = trainer, trainer.strategy.root_device
        self._loaders = loaders = internals.train_loaders(trainer)
        self._setup = _setup(trainer, seed)
        self._epoch_start: dict[str, Any] | None = None

        roots = {
            "module": trainer.lightning_module,
            "datamodule": getattr(trainer, "datamodule", None),
            "optimiser": tuple(trainer.optimizers),
            "schedule": tuple(trainer.lr_scheduler_configs),
            "callback": tuple(internals.callbacks(trainer)),
            "loader": list(loaders),
            "validation loader": list(internals.validation_loaders(trainer)),
            "precision": trainer.precision_plugin,
            "trainer": trainer,
            "strategy": trainer.strategy,
            "logger": tuple(trainer.loggers),
            **internals.records(trainer),
        }
        self._all = Objects(roots, _is_service, _IGNORED, folder)
        # What decides the order of an epoch's batches: samplers, generators and streams.
        indexed = [loader.dataset for loader in loaders if _is_indexed(loader)]
        others = {id(found) for found in (roots["module"], roots["datamodule"], *indexed)}
        self._order = Objects(
            {"loader": list(loaders)},
            lambda found: _is_service(found) or id(found) in others,
            _IGNORED,
            folder,
        )

    def can_be_captured(self, batches: int) -> bool:
        """Not where it has a loader or an iterator that a new fit could not make again."""
        if internals.uses_reloaded_loaders(self._trainer, within_epoch=batches > 0):
            return False
        return not batches or internals.prefetched_batches(self._trainer) is not None

    def note_epoch_start(self) -> None:
        """Just before the epoch's batches are drawn."""
        self._epoch_start = None
        with suppress(Exception):  # Then the run cannot be captured within this epoch.
            order = copy.deepcopy(self._order.changes())
            self._epoch_start = {"order": order, "random": randomness.capture(self._device)}

    def capture(self, batches: int, *, should_stop: bool) -> dict[str, Any]:
        """At rest after so many batches of an epoch. Raises if any of it cannot be stored."""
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
            "batches": batches,
            "changes": self._all.changes(extra, whole=weights),
            "random": randomness.capture(self._device),
            "epoch_start": self._epoch_start if batches else None,
            "have_workers": [getattr(it, _WORKERS, None) is not None for it in validating],
        }

    def restore(self, state: dict[str, Any], run_hooks: Callable[[], None]) -> None:
        """Within an epoch, `rejoin_epoch` must follow.

        Args:
            run_hooks: Gives the project its checkpoint, for state that no attribute shows.
        """
        for key, now in self._setup.items():
            if state["setup"][key] != now:
                raise ValueError(f"it was saved with another {key}")
        if state["have_workers"]:
            internals.make_validation_loaders(self._trainer)
            loaders = internals.validation_loaders(self._trainer)
            for loader, has_workers in zip(loaders, state["have_workers"], strict=True):
                if has_workers:
                    iter(loader)  # Starting them draws a random number, which the run has drawn.
        run_hooks()
        self._apply(state, but=self._order if state["batches"] else None)

    def rejoin_epoch(self, state: dict[str, Any], begin_batches: Callable[[], None]) -> None:
        """Begin the epoch's batches as the run did, and pass over those that it has trained."""
        self._epoch_start = start = state["epoch_start"]
        self._order.restore(copy.deepcopy(start["order"]), self._device)
        randomness.restore(self._device, start["random"])
        begin_batches()
        internals.skip_batches(self._trainer, state["batches"], self._prefetched)
        self._apply(state)

    def may_draw_otherwise(self, state: dict[str, Any]) -> bool:
        """Whether a random stream that was not restored may live in a worker or a dataset."""
        loaders = [*self._loaders, *internals.validation_loaders(self._trainer)]
        has_workers = any(getattr(loader, "persistent_workers", False) for loader in loaders)
        streams = (getattr(loader, "dataset", None) for loader in self._loaders)
        is_cut = state["batches"] > 0 and any(isinstance(s, IterableDataset) for s in streams)
        return has_workers or is_cut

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
        randomness.restore(self._device, state["random"])


def _is_service(found: Any) -> bool:
    return isinstance(found, _SERVICES)


def _is_indexed(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset)


def _setup(trainer: Trainer, seed: int) -> dict[str, Any]:
    """What two fits must share, if one is to go on with the other's run."""
    weights: dict[str, torch.Tensor] = dict(trainer.lightning_module.named_parameters())
    return {
        "seed": seed,
        "number of devices": trainer.world_size,
        "kind of device": trainer.strategy.root_device.type,
        "model": {name: None if is_lazy(w) else w.shape for name, w in weights.items()},
        "optimiser": [type(optimizer).__name__ for optimizer in trainer.optimizers],
        "schedule": [type(config.scheduler).__name__ for config in trainer.lr_scheduler_configs],
        "number of batches": trainer.num_training_batches,
    }
