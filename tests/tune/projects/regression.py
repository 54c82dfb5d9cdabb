"""The model and data of both projects. Weights, dropout and shuffling all depend on the seed."""

import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Net(LightningModule):
    def __init__(self, features: int, width: int = 4, token: str = ""):
        super().__init__()
        self.save_hyperparameters(logger=False)
        self.layers = nn.Sequential(
            nn.Linear(features, width), nn.Tanh(), nn.Dropout(0.1), nn.Linear(width, 1)
        )

    def training_step(self, batch):
        return nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("val/loss", self.training_step(batch))
        self.log("val/width", float(self.hparams.width))

    def test_step(self, batch):
        self.log("test/loss", self.training_step(batch))


class NetWithOptimizer(Net):
    def __init__(self, optimizer, hub=None, **options):
        super().__init__(**options)
        self.make_optimizer = optimizer

    def configure_optimizers(self):
        return self.make_optimizer(self.parameters())


class Sums(LightningDataModule):
    def __init__(self, features: int = 3, batch_size: int = 8):
        super().__init__()
        self.features, self.batch_size = features, batch_size
        inputs = torch.randn(32, features, generator=torch.Generator().manual_seed(0))
        self.samples = TensorDataset(inputs, inputs.sum(1, keepdim=True))

    def train_dataloader(self):
        return DataLoader(self.samples, self.batch_size, shuffle=True)

    def val_dataloader(self):
        return DataLoader(self.samples, 32)

    test_dataloader = val_dataloader
