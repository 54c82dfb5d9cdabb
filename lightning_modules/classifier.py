"""What the example classifiers share: cross-entropy training and metrics for whole epochs."""

from collections.abc import Sequence
from typing import Any

import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn import functional as F


class Classifier(LightningModule):
    """Logs ``train_loss``, ``val_loss``, ``val_acc``, ``test_loss`` and ``test_acc``.

    Subclasses give ``forward``, from inputs to logits, and ``configure_optimizers``. Sums are kept
    here and logged once an epoch: a ``self.log`` on each step slows a small model by a third.
    """

    def __init__(self) -> None:
        super().__init__()
        self._sums: dict[str, dict[str, Tensor]] = {}
        self._samples: dict[str, int] = {}

    def __setattr__(self, name: str, value: Any) -> None:
        # Lightning sets this string some 40 times a step, and Module's type checks add up.
        if name == "_current_fx_name":
            self.__dict__[name] = value
        else:
            super().__setattr__(name, value)

    def on_train_epoch_start(self) -> None:
        self._reset("train", "loss")

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        inputs, labels = batch
        loss = F.cross_entropy(self(inputs), labels)
        self._sums["train"]["loss"].add_(loss.detach(), alpha=len(labels))
        self._samples["train"] += len(labels)
        return loss

    def on_train_epoch_end(self) -> None:
        self._log_means("train")

    def on_validation_epoch_start(self) -> None:
        self._reset("val", "loss", "acc")

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        self._evaluate("val", batch)

    def on_validation_epoch_end(self) -> None:
        self._log_means("val")

    def on_test_epoch_start(self) -> None:
        self._reset("test", "loss", "acc")

    def test_step(self, batch: Sequence[Tensor]) -> None:
        self._evaluate("test", batch)

    def on_test_epoch_end(self) -> None:
        self._log_means("test")

    def on_train_start(self) -> None:
        # A run that resumes within an epoch skips on_train_epoch_start.
        self._reset("train", "loss")

    def _reset(self, stage: str, *metrics: str) -> None:
        self._sums[stage] = {name: torch.zeros((), device=self.device) for name in metrics}
        self._samples[stage] = 0

    def _evaluate(self, stage: str, batch: Sequence[Tensor]) -> None:
        inputs, labels = batch
        logits = self(inputs)
        self._sums[stage]["loss"] += F.cross_entropy(logits, labels, reduction="sum")
        self._sums[stage]["acc"] += (logits.argmax(dim=1) == labels).sum()
        self._samples[stage] += len(labels)

    def _log_means(self, stage: str) -> None:
        sums = self._sums[stage]
        samples = torch.tensor(float(self._samples[stage]), device=self.device)
        # Sums, not means, are reduced, as the ranks' shards may differ in size.
        totals = torch.stack([samples, *sums.values()])
        totals = self.trainer.strategy.reduce(totals, reduce_op="sum")
        for name, total in zip(sums, totals[1:], strict=True):
            self.log(f"{stage}_{name}", total / totals[0], prog_bar=True, sync_dist=True)


def predict(module: LightningModule, batch: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """The predicted and the true labels of a batch, for a confusion matrix."""
    inputs, labels = batch
    return module(inputs).argmax(dim=1), labels
