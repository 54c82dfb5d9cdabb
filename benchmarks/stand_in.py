"""A module for benchmarks of the application, whose speed and faults can be set."""

import os
import time
from contextlib import suppress
from pathlib import Path

import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader

_broken: list[bool] = []


class StandIn(LightningModule):
    """Each batch multiplies its one weight, which is also its loss, by ``1 - lr``."""

    def __init__(self, lr: float, epoch_seconds: float, batches: int) -> None:
        super().__init__()
        self.lr, self.epoch_seconds, self.batches = lr, epoch_seconds, batches
        self.weight = torch.nn.Parameter(torch.ones(()))

    def on_train_start(self) -> None:
        Path(f"rank-{self.global_rank}").write_text(str(os.getpid()))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        time.sleep(self.epoch_seconds / self.batches)
        with suppress(FileNotFoundError):  # The first to find this file breaks its device.
            Path("fault").unlink()
            _broken.append(True)
        if _broken:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")
        return self.weight.square() / 2

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", self.weight.abs())

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader([0.0] * self.batches * self.trainer.world_size)  # type: ignore[arg-type]

    def val_dataloader(self) -> DataLoader:
        return DataLoader([0.0])  # type: ignore[arg-type]
