"""A user's code, as the application meets it: a line fitted in milliseconds, with accidents."""

import errno
import itertools
import os
import signal
import sqlite3
import time
import warnings
import weakref
from pathlib import Path

import optuna
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader, TensorDataset

ALIVE = weakref.WeakSet()  # Models and activations that have not been freed.
BROKEN = []


class Line(LightningModule):
    """``accident`` happens on the last rank, in the second epoch of the fits numbered in ``at``."""

    def __init__(
        self,
        lr,
        optimizer="sgd",
        momentum=0.0,
        shape=None,
        note=None,
        accident=None,
        at=(),
        crowd=0,
        build_seconds=0.0,
    ):
        super().__init__()
        self.lr, self.optimizer, self.momentum = lr, optimizer, momentum
        self.accident, self.at, self.crowd = accident, at, crowd
        time.sleep(build_seconds)
        self.others_alive = len(ALIVE)
        ALIVE.add(self)
        self.slope = torch.nn.Parameter(torch.rand(()) - 3)

    def on_train_start(self):
        if BROKEN:
            _break_device()
        Path("pids").mkdir(exist_ok=True)
        Path("pids", str(os.getpid())).write_text(os.environ.get("OMP_NUM_THREADS", ""))
        # Wait until so many processes train at once, so that none takes all the trials.
        deadline = time.monotonic() + 300
        while len(os.listdir("pids")) < self.crowd and time.monotonic() < deadline:
            time.sleep(0.1)
        self.fit_number = _next_number(f"fits-{self.global_rank}", f"{self.lr!r}")

    def on_train_epoch_start(self):
        is_due = self.current_epoch == 1 and self.fit_number in self.at
        if is_due and self.global_rank == self.trainer.world_size - 1:
            _ACCIDENTS[self.accident]()

    def training_step(self, batch):
        return self._loss(batch)

    def validation_step(self, batch):
        self.log_dict({"val_loss": self._loss(batch), "val_slope": self.slope}, sync_dist=True)
        self.log_dict({"val_rate": self.lr, "val_alive": self.others_alive}, sync_dist=True)

    def test_step(self, batch):
        self.log("test_loss", self._loss(batch))

    def configure_optimizers(self):
        if self.optimizer == "adam":
            return torch.optim.Adam(self.parameters(), lr=self.lr)
        return torch.optim.SGD(self.parameters(), lr=self.lr, momentum=self.momentum)

    def _loss(self, batch):
        inputs, outputs = batch
        return (self.slope * inputs - outputs).square().mean()


class Points(LightningDataModule):
    def __init__(self, batch_size=8):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        inputs = torch.linspace(-1, 1, 8)
        return DataLoader(TensorDataset(inputs, 2 * inputs), self.batch_size)

    val_dataloader = test_dataloader = train_dataloader


def _next_number(folder, content):
    Path(folder).mkdir(exist_ok=True)
    for number in itertools.count():
        try:
            with Path(folder, str(number)).open("x") as file:
                file.write(content)
        except FileExistsError:
            continue
        return number


def _raise(error):
    raise error


def _run_out_of_memory():
    activation = torch.nn.Identity()  # The traceback keeps it, as a local.
    ALIVE.add(activation)
    raise torch.OutOfMemoryError("out of memory")


def _break_device():
    BROKEN.append(True)
    raise torch.AcceleratorError("CUDA error: device-side assert triggered")


def _wait_for_leave():
    Path("waiting").touch()
    while not Path("leave").exists():
        time.sleep(0.05)


def _kill_parent():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(300)


def _be_given_up():
    storage = optuna.storages.RDBStorage("sqlite:///results/studies.db")
    study = optuna.load_study(study_name=None, storage=storage)
    storage.set_trial_state_values(study.trials[-1]._trial_id, optuna.trial.TrialState.FAIL)


_ACCIDENTS = {
    "given_up": _be_given_up,
    "SIGINT": lambda: signal.raise_signal(signal.SIGINT),
    "SIGTERM": lambda: signal.raise_signal(signal.SIGTERM),
    "SIGKILL": lambda: signal.raise_signal(signal.SIGKILL),
    "kill_parent": _kill_parent,
    "memory": _run_out_of_memory,
    "device": _break_device,
    "wait": _wait_for_leave,
    "sqlite": lambda: sqlite3.connect(":memory:").execute("SELECT * FROM samples"),
    "warning": lambda: warnings.warn("the data is unsorted", stacklevel=1),
    "bug": lambda: _raise(KeyError("a bug")),
    "disk": lambda: _raise(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "some.ckpt")),
}
