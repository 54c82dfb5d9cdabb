"""Whatever holds a run's state, the run goes on as an unbroken one, or else is not saved."""

import itertools
import random
import threading
from collections import deque
from contextlib import suppress
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
import torch
import torchmetrics
from lightning.pytorch import (
    Callback,
    LightningDataModule,
    LightningModule,
    Trainer,
    callbacks,
    seed_everything,
)
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset, Sampler

from optuna_caboil.runner import talk
from optuna_caboil.runner.protocol import Job, Resumed, Step, Unwritable, Verdict, from_json
from optuna_caboil.runner.trial import LightningTrial

pytestmark = pytest.mark.filterwarnings("ignore")

X = torch.randn(24, 4, generator=torch.Generator().manual_seed(0))
ROWS = list(zip(X, X.sum(1, keepdim=True).tanh(), strict=True))
ELSEWHERE = {}  # State that no attribute shows.


class Net(LightningModule):
    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Dropout(0.2))
        self.head = nn.Linear(6, 1)

    def loss(self, batch):
        return nn.functional.mse_loss(self.head(self.backbone(batch[0])), batch[1])

    def weight(self):
        return 1

    def training_step(self, batch):
        return self.loss(batch) * self.weight()

    def validation_step(self, batch):
        self.log("val", self.loss(batch))

    def configure_optimizers(self):
        optimizer = torch.optim.SGD([p for p in self.parameters() if p.requires_grad], 0.05, 0.5)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)]


class Data(LightningDataModule):
    def __init__(self, rows=ROWS, **options):
        super().__init__()
        self.rows, self.options = rows, options or {"shuffle": True}

    def train_dataloader(self):
        return DataLoader(self.rows, 4, **self.options)

    def val_dataloader(self):
        return DataLoader(ROWS, 24)


class Slotted:
    __slots__ = ("count",)


class Plain(Net):
    """Every weight of its loss comes from state that a Lightning checkpoint lacks."""

    def __init__(self):
        super().__init__()
        self.seen, self.recent, self.counter = 0, deque(maxlen=3), itertools.count(1)
        self.array, self.average, self.slotted = np.zeros(2), {"bias": torch.zeros(1)}, Slotted()
        self.streams = random.Random(0), np.random.default_rng(0), np.random.RandomState(0)
        self.lock, self.slotted.count, calls = threading.Lock(), 0, 0

        def call():
            nonlocal calls
            calls += 1
            return calls

        self.call = call

    def weight(self):
        self.seen += 1
        self.slotted.count += 1
        self.array += 0.1
        self.recent.append(random.random())
        self.average["bias"].data.lerp_(self.head.bias.data, 0.1)
        counts = self.seen + self.slotted.count + next(self.counter) + self.call()
        drawn = sum(stream.random() for stream in self.streams)
        return (counts / 50 + drawn + self.array[0] + sum(self.recent)) / 8 + self.average["bias"]


class Hooked(Net):
    def on_train_start(self):
        ELSEWHERE.setdefault(id(self), 0)

    def weight(self):
        ELSEWHERE[id(self)] += 1
        return ELSEWHERE[id(self)] / 20

    def on_save_checkpoint(self, checkpoint):
        checkpoint["count"] = ELSEWHERE[id(self)]

    def on_load_checkpoint(self, checkpoint):
        ELSEWHERE[id(self)] = checkpoint["count"]


class OnEpochMeans(Net):
    """Its schedule follows means over whole epochs."""

    def __init__(self):
        super().__init__()
        self.mean = torchmetrics.MeanMetric()

    def training_step(self, batch):
        self.mean(loss := self.loss(batch))
        self.log_dict({"metric": self.mean, "mean": loss}, on_step=False, on_epoch=True)
        return loss

    def on_train_epoch_end(self):
        means = self.trainer.callback_metrics
        self.optimizers().param_groups[0]["lr"] = float(means["metric"] + means["mean"]) / 20


class Growing(Net):
    def __init__(self):
        super().__init__()
        self.head = nn.LazyLinear(1)

    def on_train_epoch_start(self):
        if self.current_epoch == 1:
            self.backbone.append(layer := nn.Linear(6, 6))
            self.optimizers().add_param_group({"params": layer.parameters(), "initial_lr": 0.05})
            self.backbone[1].eval()


class Manual(Net):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch, index):
        self.manual_backward(self.loss(batch))
        if index % 4 == 3:
            self.optimizers().step()
            self.optimizers().zero_grad()


class Thaw(Callback):
    def setup(self, trainer, module, stage):
        module.backbone.requires_grad_(False)

    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            module.backbone.requires_grad_(True)
            trainer.optimizers[0].add_param_group({"params": module.backbone.parameters()})


class NewOptimizer(Callback):
    def on_train_epoch_start(self, trainer, module):
        if trainer.current_epoch == 1:
            trainer.optimizers = [torch.optim.Adam(module.parameters(), 0.01)]


class Shrink(Callback):
    def on_train_batch_end(self, trainer, module, *_):
        self.factor = getattr(self, "factor", 1) * 0.99
        module.head.weight.data *= self.factor


class Noisy(Dataset):
    def __init__(self):
        self.stream = np.random.default_rng(0)

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return ROWS[index][0] + self.stream.random() + random.random(), ROWS[index][1]


class Stream(IterableDataset):
    def __iter__(self):
        return ((inputs + random.random(), target) for inputs, target in ROWS)


class Turning(Sampler):
    def __init__(self):
        self.order = np.arange(len(ROWS))

    def __len__(self):
        return len(ROWS)

    def __iter__(self):
        np.random.shuffle(self.order)
        return iter(self.order.tolist())


class Curriculum(Data):
    made = 0

    def train_dataloader(self):
        self.made += 1
        return DataLoader([(x * self.made, y) for x, y in ROWS], 4, shuffle=True)


class StatefulLoader(DataLoader):
    """As torchdata's: given its state at an epoch's end, it has no batch left."""

    drawn = skipped = 0

    def __iter__(self):
        self.drawn, self.skipped = self.skipped, 0
        for batch in itertools.islice(super().__iter__(), self.drawn, None):
            self.drawn += 1
            yield batch

    def state_dict(self):
        return {"drawn": self.drawn}

    def load_state_dict(self, state):
        self.skipped = state["drawn"]


class Stateful(Data):
    def train_dataloader(self):
        return StatefulLoader(ROWS, 4, shuffle=True)


class Workers(Data):
    def val_dataloader(self):
        return DataLoader(ROWS, 24, num_workers=1, persistent_workers=True)


CASES = {
    "plain attributes": lambda: {"module": Plain},
    "the module's own hooks": lambda: {"module": Hooked},
    "means over an epoch": lambda: {"module": OnEpochMeans},
    "new and lazy layers": lambda: {"module": Growing},
    "manual optimisation": lambda: {"module": Manual},
    "a callback's attribute": lambda: {"callbacks": [Shrink()]},
    "thawed layers": lambda: {"callbacks": [Thaw()]},
    "BackboneFinetuning": lambda: {"callbacks": [callbacks.BackboneFinetuning(1)]},
    "a new optimiser": lambda: {"callbacks": [NewOptimizer()]},
    "weight averaging": lambda: {"callbacks": [callbacks.StochasticWeightAveraging(0.02, 2)]},
    "accumulation": lambda: {"accumulate_grad_batches": 4, "val_check_interval": 3},
    "scheduled accumulation": lambda: {
        "callbacks": [callbacks.GradientAccumulationScheduler({1: 4})]
    },
    "a dataset's stream": lambda: {"data": Data(Noisy())},
    "an unsized dataset": lambda: {"data": Data(Stream(), shuffle=False)},
    "a sampler's order": lambda: {"data": Data(sampler=Turning())},
    "a loader with a state of its own": lambda: {"data": Stateful()},
    "persistent workers": lambda: {
        "data": Workers(shuffle=True, num_workers=1, persistent_workers=True),
        "num_sanity_val_steps": 0,
        "check_val_every_n_epoch": 2,
    },
}


class Killed(BaseException):
    pass


class Kill(Callback):
    """Before that batch of the run. It counts the batches that are trained."""

    before, trained = None, 0

    def on_train_batch_start(self, trainer, *_):
        if trainer.fit_loop.epoch_loop.total_batch_idx == Kill.before:
            raise Killed
        Kill.trained += 1


class Search(list):
    """The other end of the channel. It keeps what it hears, and lets the run go on."""

    def send(self, fields):
        self.append(from_json(fields))

    def receive(self):
        return Verdict().as_json()

    def heard(self, kind):
        return [message for message in self if isinstance(message, kind)]


def train(case, folder, kills=()):
    """Each piece of the run is a new job, with new objects."""
    search, Kill.trained = Search(), 0
    path, every = folder / f"{len(kills)}.resume", 1e-9 if kills else None
    for Kill.before in [*kills, None]:
        seed_everything(1, verbose=False)
        options = case()
        module, data = options.pop("module", Net)(), options.pop("data", Data())
        saving = {"latest": str(path), "every": every, "resumes": path.exists()}
        job = Job(program={}, seed=1, folder=str(folder / "own"), metrics=["val"], **saving)
        options["callbacks"] = [Kill(), *options.get("callbacks", ())]
        off = ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary")
        trainer = Trainer(accelerator="cpu", max_epochs=4, **dict.fromkeys(off, False), **options)
        with suppress(Killed), mock.patch.object(talk, "connection", return_value=search):
            LightningTrial(job).fit(trainer, trainer.fit, {"model": module, "datamodule": data})
    curve = {step.done: step.metrics["val"] for step in search.heard(Step)}
    return SimpleNamespace(
        end=([w.tolist() for w in module.state_dict().values()], curve),
        batches=Kill.trained,
        errors=[message.error for message in search.heard(Unwritable)],
        resumed=search.heard(Resumed),
    )


@pytest.fixture(autouse=True)
def _no_seed_is_left(monkeypatch):
    for name in ("PL_GLOBAL_SEED", "PL_SEED_WORKERS"):
        monkeypatch.setenv(name, "0")
    yield
    ELSEWHERE.clear()


@pytest.mark.parametrize("case", CASES)
def test_a_run_ends_as_an_unbroken_one_and_trains_no_batch_twice(case, tmp_path):
    unbroken = train(CASES[case], tmp_path)
    ELSEWHERE.clear()
    broken = train(CASES[case], tmp_path, kills=[3, 12, 15])  # Epochs have six batches.

    assert (broken.errors, broken.batches, broken.end) == ([], unbroken.batches, unbroken.end)
    assert broken.resumed[-1].is_exact == (case not in ("persistent workers", "an unsized dataset"))


@pytest.mark.parametrize(("every", "repeated"), [(1, 3), (2, 3), (3, 0)])
def test_a_run_with_reloaded_loaders_goes_on_from_where_they_were_made(tmp_path, every, repeated):
    def case():
        return {"data": Curriculum(), "reload_dataloaders_every_n_epochs": every}

    broken = train(case, tmp_path, kills=[15])
    assert (broken.batches, broken.end) == (24 + repeated, train(case, tmp_path).end)


class Generating(Net):
    def __init__(self):
        super().__init__()
        self.weights = (1 / count for count in itertools.count(1))

    def weight(self):
        return next(self.weights)


class Telling(Net):
    def on_train_epoch_start(self):
        self.header = f"Bearer {'sesame' * 2}"


@pytest.mark.parametrize(("module", "cause"), [(Generating, "generator"), (Telling, "secret")])
def test_a_run_whose_state_cannot_be_stored_starts_again(tmp_path, monkeypatch, module, cause):
    monkeypatch.setenv("MY_TOKEN", "sesame" * 2)
    broken = train(lambda: {"module": module}, tmp_path, kills=[9])
    assert cause in str(broken.errors[0])
    assert (broken.batches, broken.end) == (9 + 24, train(lambda: {"module": module}, tmp_path).end)


def test_data_that_does_not_change_is_not_stored(tmp_path):
    def case():
        data = Data()
        data.images, data.names = torch.rand(1_000_000), [str(n) for n in range(100_000)]
        return {"data": data, "limit_train_batches": 1}

    train(case, tmp_path, kills=[1])
    assert (tmp_path / "1.resume").stat().st_size < 100_000
