"""What a callback that serves one trial needs: a checked Trainer, late hooks, its run's state."""

import math
import os
from typing import Any, NamedTuple, cast

import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from optuna.study import StudyDirection
from optuna.trial import BaseTrial, FixedTrial, FrozenTrial, Trial

from optuna_caboil.lightning import internals
from optuna_caboil.lightning.distributed.rank_trial import RankTrial
from optuna_caboil.study import storage
from optuna_caboil.study.trials import history_of


class OwnRun(NamedTuple):
    """What a resumed run has stored in its study, which may reach past its checkpoint."""

    reports: list[dict[int, float]]  # For each objective.
    epochs: list[dict[str, Any]]


class TrialCallback(Callback):
    """Acts during ``fit`` only. A state is loaded only from the trial's own run.

    Its ``_after_*`` hooks follow those of the module and of all other callbacks but those that
    save checkpoints, which so save what these hooks have measured.
    """

    _monitor: str | None

    def __init__(self, trial: BaseTrial) -> None:
        if not isinstance(trial, BaseTrial):
            raise TypeError(
                f"{type(self).__name__} takes the objective's Optuna trial first, not {trial!r}."
            )
        self._trial = trial
        self._directions = _directions(trial)
        self._pid = os.getpid()
        self._relay = _Relay(self)

    @property
    def state_key(self) -> str:
        return self._generate_state_key(monitor=self._monitor)

    def state_dict(self) -> dict[str, Any]:
        """Plain values and tensors, for ``weights_only``. No cost: each trial pays for itself."""
        return {"saved_by": _signature(self._trial)}

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        if state := checkpoint.get("callbacks", {}).get(self.state_key):
            state["has_batches_left"] = internals.batches_left_in_epoch(trainer) > 0

    def on_load_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        state = checkpoint["callbacks"].get(self.state_key, {})
        if "saved_by" in state and (run := _own_run(self._trial, state["saved_by"])):
            internals.align_progress(checkpoint, has_batches_left=state["has_batches_left"])
            self._resume(state, run)

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if stage == "fit":
            self._check_trainer(trainer)
            self._seen: dict[str, Any] = {}
            internals.add_callbacks(trainer, self._relay)
            self._begin_fit(trainer)

    def teardown(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        internals.remove_callbacks(trainer, self._relay)

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        internals.remove_callbacks(trainer, self._relay)

    def _begin_fit(self, trainer: Trainer) -> None:
        """A fit is being set up."""

    def _resume(self, state: dict[str, Any], run: OwnRun) -> None:
        """The fit goes on from a checkpoint of this trial's run, which holds this state."""

    def _after_validation(self, trainer: Trainer) -> None:
        """A validation within a fit, other than the sanity check, has ended."""

    def _after_epoch(self, trainer: Trainer) -> None:
        """A training epoch has ended, and all its metrics are logged."""

    def _improves(self, score: float, best: float) -> bool:
        # A FixedTrial or a FrozenTrial has no direction: its latest score counts.
        if math.isnan(score) or math.isnan(best) or not self._directions:
            return not math.isnan(score)
        return score > best if self._directions[0] == StudyDirection.MAXIMIZE else score < best

    def _new_metrics(self, trainer: Trainer) -> dict[str, Any]:
        """The metrics measured since the last call. Lightning keeps showing the older ones too."""
        seen, self._seen = self._seen, dict(trainer.callback_metrics)
        return {
            name: value
            for name, value in self._seen.items()
            if name not in seen or _address(value) != _address(seen[name])
        }

    def _not_logged(self, trainer: Trainer, monitor: str) -> str:
        logged = ", ".join(map(repr, sorted(trainer.callback_metrics))) or "none"
        return (
            f"{type(self).__name__} monitors {monitor!r}, which has not been logged. The logged "
            f"metrics are: {logged}. Monitor one of them, or call self.log({monitor!r}, ...) in "
            "the LightningModule."
        )

    def _check_trainer(self, trainer: Trainer) -> None:
        name = type(self).__name__
        if not isinstance(trainer, Trainer):
            raise TypeError(
                f"{name} is a lightning.pytorch callback, but this Trainer comes from "
                "pytorch_lightning, and the two packages do not mix. Import the Trainer and the "
                "LightningModule from lightning.pytorch."
            )
        own_ranks = trainer.world_size > 1 and isinstance(self._trial, Trial)
        if own_ranks or os.getpid() != self._pid:
            raise RuntimeError(
                f"{name} cannot follow {type(trainer.strategy).__name__} inside a plain "
                "study.optimize: each process that Lightning starts would get a different trial, "
                "or a copy that the study never hears from. Run the search with "
                "optuna_caboil.lightning.optimize_ddp and strategy='ddp', or train each trial on "
                "one device with Trainer(devices=1)."
            )
        if isinstance(self._trial, RankTrial) and trainer.world_size != self._trial.world_size:
            raise ValueError(
                f"optimize_ddp runs {self._trial.world_size} ranks, but the Trainer has "
                f"{trainer.world_size}. Give it strategy='ddp', and devices and num_nodes to match."
            )


class _Relay(EarlyStopping):
    """Relays hooks from a later place among the Trainer's callbacks.

    Only an EarlyStopping or a Checkpoint is called after the module's ``on_train_epoch_end``, and
    so sees what is logged there.
    """

    def __init__(self, owner: TrialCallback) -> None:
        super().__init__(monitor="")
        self._owner = owner

    def state_dict(self) -> dict[str, Any]:
        return {}

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not trainer.sanity_checking:
            self._owner._after_validation(trainer)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._owner._after_epoch(trainer)


def mean_over_ranks(trainer: Trainer, value: torch.Tensor | float) -> float:
    if trainer.world_size == 1:
        return float(value)
    tensor = torch.tensor(float(value), dtype=torch.float64, device=trainer.strategy.root_device)
    return float(trainer.strategy.reduce(tensor, reduce_op="mean"))


def _address(metric: Any) -> int:
    # Each look at a metric gives a new view of the same memory, until it is logged again.
    return metric.data_ptr() if isinstance(metric, torch.Tensor) else id(metric)


def _signature(trial: BaseTrial) -> tuple[int, str]:
    """The start tells it from another study's trial of the same number."""
    return trial.number, str(trial.datetime_start)


def _own_run(trial: BaseTrial, saved_by: tuple[int, str]) -> OwnRun | None:
    """None, unless this trial or one that it goes on with saved it. Every rank must call this."""
    if isinstance(trial, RankTrial):
        return trial.ask_rank_zero(lambda real: _own_run(real, saved_by))
    is_own = saved_by == _signature(trial)
    if not isinstance(trial, Trial):
        return OwnRun([{}], []) if is_own else None
    history = history_of(trial.study, storage.stored_trial(trial.study, trial))
    if is_own or any(earlier.number == saved_by[0] for earlier in history.trials[:-1]):
        objectives = range(len(trial.study.directions))
        return OwnRun([history.reports_of(k) for k in objectives], history.epochs)
    return None


def _directions(trial: BaseTrial) -> list[StudyDirection]:
    if isinstance(trial, RankTrial):
        return trial.directions
    if isinstance(trial, FixedTrial | FrozenTrial):
        return []
    if not hasattr(trial, "study"):
        raise TypeError(
            f"A {type(trial).__name__} hides its study, so the callback cannot tell which score is "
            "best. To train each trial on several devices, run the search with "
            "optuna_caboil.lightning.optimize_ddp and pass on the trial that it gives."
        )
    return cast(Trial, trial).study.directions
