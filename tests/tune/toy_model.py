"""A user's code, as the application meets it: a line fitted in milliseconds, with accidents."""

import errno
import itertools
import os
import random
import signal
import sqlite3
import time
import warnings
import weakref
from pathlib import Path

import numpy as np
import optuna
import psutil
import torch
from lightning.pytorch import LightningDataModule, LightningModule
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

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

    def training_step(self, batch, batch_idx):
        with Path(f"trained-{self.global_rank}").open("a") as journal:
            print(repr(self.lr), self.current_epoch, batch_idx, file=journal)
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


class Shaky(Line):
    """Its curve depends on every generator, on the batches' order, and on two schedules.

    ``accident`` happens once before each batch in ``before``, counted over the run, and only in the
    fits numbered in ``at`` if there are any.
    """

    def __init__(self, lr, before=(), plateau=True, **options):
        super().__init__(lr, **{"momentum": 0.5} | options)
        self.before, self.plateau = before, plateau

    def on_train_epoch_start(self):
        self.scale = 1 + random.random()  # No checkpoint holds it.

    def on_train_batch_start(self, batch, batch_idx):
        number = self.current_epoch * self.trainer.num_training_batches + batch_idx
        mark, is_last_rank = Path(f"hit-{number}"), self.global_rank == self.trainer.world_size - 1
        is_due = number in self.before and (not self.at or self.fit_number in self.at)
        if is_due and is_last_rank and not mark.exists():
            mark.touch()
            _ACCIDENTS[self.accident]()

    def training_step(self, batch, batch_idx):
        noise = random.random() + np.random.rand() + torch.rand(self.global_rank + 1).mean()
        return super().training_step(batch, batch_idx) * noise * self.scale / 4

    def configure_optimizers(self):
        optimizer, schedules = super().configure_optimizers(), torch.optim.lr_scheduler
        by_step = {"scheduler": schedules.ExponentialLR(optimizer, 0.99), "interval": "step"}
        plateau = schedules.ReduceLROnPlateau(optimizer, "max", factor=0.8, patience=0)
        return [optimizer], [by_step, {"scheduler": plateau, "monitor": "val_loss"}][
            : 1 + self.plateau
        ]


class Stopped(Line):
    """Our pruner stops the fits numbered in ``stopped`` when it is first asked, however they do."""

    def __init__(self, lr, stopped=(), **options):
        super().__init__(lr, **options)
        self.stopped = stopped

    def on_train_start(self):
        super().on_train_start()
        _ask_pruner(self.trainer, "stop" * (self.fit_number in self.stopped))


class Paused(Line):
    """Our pruner stops every run that it may, until one has finished."""

    def on_train_start(self):
        super().on_train_start()
        _ask_pruner(self.trainer, "pause")


class FirstIsBest(Line):
    """The rate of the first fit is ahead of any other's end from its first epoch on."""

    def validation_step(self, batch):
        is_other = repr(self.lr) != Path("fits-0", "0").read_text()
        self.log("val_loss", is_other * (1 + self.lr) + 1 / (2 + self.current_epoch))


class Unpicklable(Line):
    def on_save_checkpoint(self, checkpoint):
        checkpoint["activation"] = lambda inputs: inputs


class Points(LightningDataModule):
    def __init__(self, batch_size=8):
        super().__init__()
        self.batch_size = batch_size

    def train_dataloader(self):
        inputs = torch.linspace(-1, 1, 8)
        return DataLoader(TensorDataset(inputs, 2 * inputs), self.batch_size)

    val_dataloader = test_dataloader = train_dataloader


class Shuffled(Points):
    def __init__(self, batch_size=2, own_generator=False):
        super().__init__(batch_size)
        self.own_generator = own_generator

    def train_dataloader(self):
        generator = torch.Generator().manual_seed(1) if self.own_generator else None
        points = super().train_dataloader().dataset
        return DataLoader(points, self.batch_size, shuffle=True, generator=generator)


class Counted(Points):
    """Its loader stores its own place, and never repeats a batch."""

    def train_dataloader(self):
        return _Counter()


class Streamed(Points):
    def train_dataloader(self):
        return DataLoader(_Stream(), self.batch_size)

    def val_dataloader(self):
        return super().train_dataloader()


class _Stream(IterableDataset):
    def __len__(self):
        return 8

    def __iter__(self):
        return ((point, 2 * point) for point in torch.rand(8))


class _Counter:
    drawn = 0

    def __len__(self):
        return 4

    def __iter__(self):
        while True:
            self.drawn += 1
            inputs = torch.tensor([1 / self.drawn])
            yield inputs, 2 * inputs

    def state_dict(self):
        return {"drawn": self.drawn}

    def load_state_dict(self, state):
        self.drawn = state["drawn"]


def _ask_pruner(trainer, wish):
    """It is in the search's process, where the ``project`` fixture has it read this file."""
    Path(f"wish-{Path(trainer.default_root_dir).name}").write_text(wish)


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
    Path("search").write_text(str(_search()))
    Path("waiting").touch()
    while not Path("leave").exists():
        time.sleep(0.05)


def _search():
    """Its process: that which started our keeper, or else the test's own."""
    lineage = psutil.Process().parents()
    keepers = (p for p in lineage if any(word.endswith("keeper.py") for word in p.cmdline()))
    return next((keeper.ppid() for keeper in keepers), 0) or int(os.environ["TEST_SEARCH_PID"])


def _signal_search(number):
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # Lightning would wait for the batch's end.
    os.kill(_search(), number)
    time.sleep(300)


def _be_given_up():
    storage = optuna.storages.RDBStorage("sqlite:///results/studies.db")
    study = optuna.load_study(study_name=None, storage=storage)
    storage.set_trial_state_values(study.trials[-1]._trial_id, optuna.trial.TrialState.FAIL)


_ACCIDENTS = {
    "given_up": _be_given_up,
    "SIGINT": lambda: _signal_search(signal.SIGINT),
    "SIGTERM": lambda: _signal_search(signal.SIGTERM),
    "SIGKILL": lambda: signal.raise_signal(signal.SIGKILL),
    "kill_search": lambda: _signal_search(signal.SIGKILL),
    "memory": _run_out_of_memory,
    "device": _break_device,
    "wait": _wait_for_leave,
    "sqlite": lambda: sqlite3.connect(":memory:").execute("SELECT * FROM samples"),
    "warning": lambda: warnings.warn("the data is unsorted", stacklevel=1),
    "bug": lambda: _raise(KeyError("a bug")),
    "disk": lambda: _raise(OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), "some.ckpt")),
}
