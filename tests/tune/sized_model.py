"""A user's code with a width to trade against its loss."""

import itertools
from types import SimpleNamespace

import torch
from lightning.pytorch import LightningModule
from toy_model import Stopped

from optuna_caboil.runner import measures


class Wide(Stopped):
    """Its second epoch is its best, and a width of 3 is beaten. It has 3 weights a unit, and 2."""

    def __init__(self, width=3, lr=0.1, logs_size=False, **options):
        super().__init__(lr, **options)
        self.width, self.logs_size = width, logs_size
        self.layers = torch.nn.Sequential(torch.nn.Linear(1, width), torch.nn.Linear(width, 1))

    def validation_step(self, batch):
        self._loss(batch)
        gap = abs(self.current_epoch - 1)
        self.log("val_loss", gap + 1 / (1 if self.width == 3 else self.width), sync_dist=True)
        self.log("units", float(self.width), sync_dist=True)

    def on_train_epoch_end(self):
        if self.logs_size and self.current_epoch == 2:
            self.log("parameters", self.width / 4)

    def _loss(self, batch):
        return (self.slope * self.layers(batch[0][:, None])[:, 0] - batch[1]).square().mean()


class Restless(LightningModule):
    """Each call changes a random stream, a buffer and an attribute that training depends on."""

    def __init__(self, lr=0.1):
        super().__init__()
        measures.time = SimpleNamespace(perf_counter=itertools.count(step=1 / 16).__next__)
        self.lr, self.calls = lr, 0
        self.layers = torch.nn.Sequential(torch.nn.BatchNorm1d(1), torch.nn.Dropout())
        self.register_buffer("total", torch.zeros(()))

    def forward(self, inputs):
        self.calls += 1
        self.total += 1
        with open("forwards", "a") as journal:
            print(len(inputs), self.training, torch.is_grad_enabled(), file=journal)
        return self.layers(inputs[:, None])[:, 0] + torch.rand(()) / (self.calls + self.total)

    def training_step(self, batch):
        return (self(batch[0]) - batch[1]).square().mean()

    def validation_step(self, batch):
        self.log("val_loss", (self.forward(batch[0]) - batch[1]).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)
