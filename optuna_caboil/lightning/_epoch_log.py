"""The callback that stores a row for each epoch with the trial, for reports."""

import copy
import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from optuna.exceptions import StorageInternalError
from optuna.trial import BaseTrial
from torch import Tensor

from optuna_caboil.lightning._confusion import MAX_CLASSES, Confusion
from optuna_caboil.lightning._stopwatch import Stopwatch
from optuna_caboil.lightning.distributed.rank_trial import set_system_attr
from optuna_caboil.lightning.internals import gradient_scale
from optuna_caboil.lightning.trial_callback import OwnRun, TrialCallback, mean_over_ranks
from optuna_caboil.study import keys

_NORMS_PER_EPOCH = 10
_NORM_STRIDE_OF_UNSIZED_EPOCHS = 50
# Each write stores all rows, so one is due only after this much growth or time.
_WRITE_GROWTH = 1.5
_WRITE_SECONDS = 30.0


@dataclass
class _Epoch:
    """What is summed up while an epoch is trained. A checkpoint holds it under these names."""

    open_epoch: int | None = None
    row: dict[str, float] = field(default_factory=dict)
    loss_sum: Any = 0.0  # It stays on the device, as reading it would wait for each batch.
    losses: int = 0
    steps: int = 0
    norms: list[float] = field(default_factory=list)


class EpochLog(TrialCallback):
    """Stores a row for each epoch with the trial, and a confusion matrix for its best epoch.

    A row holds ``epoch`` (from 1), ``train_loss``, ``learning_rate``, ``grad_norm`` (the mean over
    about ten steps, before clipping), ``epoch_seconds``, ``peak_gpu_memory_mb`` and each validation
    metric. What does not apply is left out, and a number that is not finite is None. Like
    `CABOILCallback`, it carries on from a checkpoint of the trial's own run.

    Args:
        trial: The objective's trial.
        predict: Given the module and a validation batch, returns the predicted and the true labels.
        monitor: The validation metric that picks the best epoch. ``predict`` needs it.
        on_row: Called with each row, on rank 0.
    """

    def __init__(
        self,
        trial: BaseTrial,
        *,
        predict: Callable[[LightningModule, Any], tuple[Tensor, Tensor]] | None = None,
        monitor: str | None = None,
        on_row: Callable[[dict[str, Any]], object] | None = None,
    ) -> None:
        super().__init__(trial)
        if predict is not None and monitor is None:
            raise ValueError("EpochLog needs monitor= with predict=, to tell which epoch is best.")
        self._predict, self._monitor, self._on_row = predict, monitor, on_row
        self._rows: list[dict[str, Any]] = []
        self._written_rows, self._written_at = 0, -math.inf
        self._best_score = math.nan
        self._best_confusion: tuple[int, Tensor] | None = None
        self._confusion: Confusion | None = None
        self._loss_is_logged_by_step: bool | None = None
        self._stopwatch: Stopwatch | None = None  # It runs during an epoch.
        self._epoch = _Epoch()
        self._stored_rows: list[dict[str, Any]] | None = None  # Of a resumed run, until a new row.

    def state_dict(self) -> dict[str, Any]:
        self._count_seconds()
        return super().state_dict() | {
            "rows": list(self._rows),
            "best_score": self._best_score,
            "best_confusion": self._best_confusion,
            "loss_is_logged_by_step": self._loss_is_logged_by_step,
            "epoch": copy.deepcopy(vars(self._epoch) | {"loss_sum": float(self._epoch.loss_sum)}),
        }

    def _resume(self, state: dict[str, Any], run: OwnRun) -> None:
        self._rows, self._stored_rows, self._written_rows = list(state["rows"]), run.epochs, 0
        self._best_score, self._best_confusion = state["best_score"], state["best_confusion"]
        self._loss_is_logged_by_step = state["loss_is_logged_by_step"]
        self._epoch = _Epoch(**copy.deepcopy(state["epoch"]))

    def _begin_fit(self, trainer: Trainer) -> None:
        self._epoch = _Epoch()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._begin_epoch(trainer)  # A run that resumes within an epoch skips the next hook.

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning may run this hook again in an epoch that was cut short.
        if self._epoch.open_epoch != trainer.current_epoch:
            self._epoch = _Epoch(trainer.current_epoch)
            self._begin_epoch(trainer)

    def _begin_epoch(self, trainer: Trainer) -> None:
        device, optimizers = trainer.strategy.root_device, trainer.optimizers
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)
        self._stopwatch = Stopwatch(device)
        if optimizers and (rate := optimizers[0].param_groups[0].get("lr")) is not None:
            self._epoch.row.setdefault("learning_rate", float(rate))

    def on_before_optimizer_step(
        self, trainer: Trainer, pl_module: LightningModule, optimizer: torch.optim.Optimizer
    ) -> None:
        stride = _NORM_STRIDE_OF_UNSIZED_EPOCHS
        if math.isfinite(batches := trainer.num_training_batches):
            stride = math.ceil(batches / trainer.accumulate_grad_batches / _NORMS_PER_EPOCH)
        if self._epoch.steps % stride == 0:
            norms = [p.grad.norm().float() for p in pl_module.parameters() if p.grad is not None]
            if norms:
                norm = float(torch.stack(norms).norm())
                self._epoch.norms.append(norm / gradient_scale(trainer, optimizer))
        self._epoch.steps += 1

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, *_: Any) -> None:
        if self._loss_is_logged_by_step is None:
            self._loss_is_logged_by_step = "train_loss" in trainer.callback_metrics
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if isinstance(loss, Tensor) and loss.ndim == 0:
            # Lightning has divided the loss by the number of batches that it accumulates.
            self._epoch.loss_sum += loss.detach().float() * trainer.accumulate_grad_batches
            self._epoch.losses += 1

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._count_seconds()
        self._stopwatch = None

    def _count_seconds(self) -> None:
        if self._stopwatch is not None:
            row = self._epoch.row
            # It is moved to the row's end, where it also stands if no checkpoint was saved.
            row["epoch_seconds"] = row.pop("epoch_seconds", 0.0) + self._stopwatch.lap()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        was_validated = self._confusion is not None
        if self._monitor and was_validated and self._monitor not in trainer.callback_metrics:
            raise ValueError(self._not_logged(trainer, self._monitor))

    def on_validation_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._new_metrics(trainer)  # What training has logged is no validation metric.
        counts = self._predict and trainer.state.fn == "fit" and not trainer.sanity_checking
        self._confusion = Confusion(trainer.strategy.root_device) if counts else None

    def on_validation_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._predict is not None and self._confusion is not None and dataloader_idx == 0:
            with trainer.precision_plugin.forward_context():
                self._confusion.add(*self._predict(pl_module, batch))

    def _after_validation(self, trainer: Trainer) -> None:
        measured = self._new_metrics(trainer)
        self._epoch.row |= {name: float(measured[name]) for name in sorted(measured)}
        if self._monitor not in measured:
            return
        score = self._epoch.row[self._monitor] = mean_over_ranks(trainer, measured[self._monitor])
        if self._confusion is not None and self._improves(score, self._best_score):
            self._best_score = score
            self._best_confusion = trainer.current_epoch + 1, self._confusion.matrix(trainer)

    def _after_epoch(self, trainer: Trainer) -> None:
        values = self._train_loss(trainer) | self._epoch.row
        if self._epoch.norms:
            # Under float16, a step that overflows is skipped and its gradients mean nothing.
            norms = torch.tensor(self._epoch.norms, device="cpu")
            skips = getattr(trainer.precision_plugin, "scaler", None) is not None
            values["grad_norm"] = float((norms[norms.isfinite()] if skips else norms).mean())
        if (device := trainer.strategy.root_device).type == "cuda":
            values["peak_gpu_memory_mb"] = torch.cuda.max_memory_allocated(device) / 2**20
        if not trainer.is_global_zero:
            return
        row: dict[str, Any] = {"epoch": trainer.current_epoch + 1}
        row |= {name: value if math.isfinite(value) else None for name, value in values.items()}
        self._catch_up(row["epoch"])
        self._rows.append(row)
        has_grown = len(self._rows) >= _WRITE_GROWTH * self._written_rows
        if has_grown or time.monotonic() - self._written_at >= _WRITE_SECONDS:
            self._write_rows()
        if self._on_row is not None:
            self._on_row(dict(row))

    def _catch_up(self, epoch: int) -> None:
        """Leave a resumed run with one row for each epoch before this one."""
        stored, self._stored_rows = self._stored_rows, None
        if stored is None:
            return
        last = self._rows[-1]["epoch"] if self._rows else 0
        if last == epoch:
            self._rows.pop()  # It was paused within this epoch.
        self._rows += [row for row in stored if last < row["epoch"] < epoch]

    def _train_loss(self, trainer: Trainer) -> dict[str, float]:
        """The epoch's loss as the module logged it, or else the mean of what its steps returned."""
        metrics, epoch = trainer.callback_metrics, self._epoch
        loss = epoch.loss_sum / epoch.losses if epoch.losses else None
        if loss is None or not self._loss_is_logged_by_step:
            loss = metrics.get("train_loss", loss)
        loss = metrics.get("train_loss_epoch", loss)
        return {} if loss is None else {"train_loss": mean_over_ranks(trainer, loss)}

    def on_exception(self, trainer: Trainer, *_: Any) -> None:
        super().on_exception(trainer)
        if trainer.state.fn == "fit":
            self.on_fit_end()

    def on_fit_end(self, *_: Any) -> None:
        if len(self._rows) > self._written_rows:
            self._write_rows()
        if self._best_confusion is None:
            return
        epoch, matrix = self._best_confusion
        if len(matrix) > MAX_CLASSES:
            message = f"EpochLog stores no confusion matrix of more than {MAX_CLASSES} classes."
            warnings.warn(f"{message} Leave out predict= to save its time.", stacklevel=1)
        elif len(matrix):
            self._store(keys.CONFUSION, {"epoch": epoch, "matrix": matrix.tolist()})

    def _store(self, key: str, value: Any) -> None:
        set_system_attr(self._trial, key, value)

    def _write_rows(self) -> None:
        try:
            self._store(keys.EPOCHS, list(self._rows))
        except StorageInternalError:
            # MySQL holds 64 kB in an attribute, and the rows are not worth the trial.
            message = "The storage refused EpochLog's rows, perhaps as too long."
            warnings.warn(f"{message} The trial goes on, with those stored so far.", stacklevel=1)
        self._written_rows, self._written_at = len(self._rows), time.monotonic()
