"""A model whose metrics follow a script, and the smallest Trainer that runs it."""

import torch
from lightning.pytorch import LightningModule, Trainer
from optuna.pruners import BasePruner
from torch.utils.data import DataLoader

from optuna_caboil.study import resumption

BATCHES = 4


class Scripted(LightningModule):
    """Its n-th validation logs the n-th score. The loss is 3 * weight, so the gradient is 3."""

    def __init__(self, scores=range(1, 100)):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor(1.0))
        self.scores = iter(scores)
        self.batches = 0

    def training_step(self, batch):
        self.batches += 1
        return 3 * self.weight

    def on_train_epoch_end(self):
        self.log("epochs_done", float(self.current_epoch + 1), sync_dist=True)

    def validation_step(self, batch):
        self.log("score", -1.0 if self.trainer.sanity_checking else float(next(self.scores)))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

    def train_dataloader(self):
        return DataLoader(torch.zeros(BATCHES * self.trainer.world_size))

    def val_dataloader(self):
        return DataLoader(torch.zeros(self.trainer.world_size))


class Counted(Scripted):
    """Notes each batch that it trains. Its score follows its weight, and is best at ``peak``."""

    def __init__(self, peak=2 * BATCHES, dies_at=None):
        super().__init__()
        self.peak, self.dies_at = peak, dies_at
        self.trained = []

    def training_step(self, batch, index):
        if self.global_step == self.dies_at:
            raise RuntimeError("killed")
        self.trained.append((self.current_epoch, index))
        return super().training_step(batch)

    def validation_step(self, batch):
        updates = round((1 - self.weight.item()) / 0.3)
        self.log("score", -float(abs(updates - self.peak)))


def going_on(study, number):
    """A new trial that continues the one with this number."""
    trial = study.ask()
    resumption.declare(study, trial, number)
    return trial


class PruneAt(BasePruner):
    """Prunes from this step on: every trial, or those with the given numbers."""

    def __init__(self, step, numbers=None):
        self.step, self.numbers = step, numbers
        self.asked = []

    def prune(self, study, trial):
        self.asked.append((trial.last_step, trial.user_attrs.get("cost")))
        chosen = self.numbers is None or trial.number in self.numbers
        return chosen and trial.last_step >= self.step


def make_trainer(*callbacks, **options):
    defaults = {
        "accelerator": "cpu",
        "max_epochs": 4,
        "logger": False,
        "enable_checkpointing": False,
        "enable_model_summary": False,
        "enable_progress_bar": False,
    }
    return Trainer(callbacks=list(callbacks), **(defaults | options))
