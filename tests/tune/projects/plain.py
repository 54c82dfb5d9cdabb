"""A script that builds its own Trainer, and knows nothing of tuning."""

import argparse
import os
import signal

import torch
from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.tuner import Tuner
from regression import Net, Sums


class Model(Net):
    def __init__(self, lr=0.1):
        super().__init__(features=3)
        self.lr = lr

    def on_validation_epoch_end(self):
        print(f"val/loss: {self.trainer.callback_metrics['val/loss']:.1f}")
        print(f"printed: {1 / (1 + self.current_epoch)}")
        if options.also == "sigterm" and self.current_epoch == 1:
            os.kill(os.getpid(), signal.SIGTERM)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.lr)


parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.1)
parser.add_argument("--seed", type=int)
parser.add_argument("--devices", type=int, default=1)
parser.add_argument("--also")
options = parser.parse_args()
if options.seed is not None:
    seed_everything(options.seed)

model, data = Model(options.lr), Sums()
saving = ModelCheckpoint("checkpoints", "best", monitor="val/loss")
trainer = Trainer(max_epochs=4, devices=options.devices, logger=CSVLogger("logs"), callbacks=saving)
if options.also == "more":
    Tuner(trainer).lr_find(model, data, num_training=3, update_attr=False)
trainer.fit(model, data)
if options.also == "more":
    model = Model.load_from_checkpoint("checkpoints/best.ckpt", lr=options.lr / 2)
    Trainer(max_epochs=2, logger=False, enable_checkpointing=False).fit(model, data)
trainer.test(model, data, ckpt_path="checkpoints/best.ckpt")
