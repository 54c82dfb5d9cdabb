import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader


class Slope(LightningModule):
    def __init__(self, lr: float = 0.01):
        super().__init__()
        self.lr, self.slope = lr, torch.nn.Parameter(torch.zeros(()))

    def training_step(self, batch):
        return ((self.slope * batch - 3 * batch) ** 2).mean()

    def validation_step(self, batch):
        self.log("val_loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)

    def train_dataloader(self):
        return DataLoader(torch.linspace(-1, 1, 8), 4)

    val_dataloader = train_dataloader
