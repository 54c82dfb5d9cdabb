"""Every private name that we use is in Lightning or PyTorch, and only one file uses them."""

import functools
from pathlib import Path

import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import LearningRateFinder

from optuna_caboil.lightning import internals
from tests.private_names import private_names_in

TRAINER_NAMES = (
    "_teardown",
    "_checkpoint_connector.dump_checkpoint",
    "fit_loop._can_stop_early",
    "fit_loop._combined_loader",
    "fit_loop._data_fetcher",
    "fit_loop._last_train_dl_reload_epoch",
    "fit_loop._should_accumulate",
    "fit_loop._should_reload_train_dl",
    "fit_loop.min_epochs",
    "fit_loop.on_advance_start",
    "fit_loop.epoch_loop.min_steps",
    "fit_loop.epoch_loop._num_ready_batches_reached",
    "fit_loop.epoch_loop.val_loop._last_val_dl_reload_epoch",
    "fit_loop.epoch_loop.val_loop._should_reload_val_dl",
)
TORCH_OWNERS = {
    "_get_sequence_number_for_group": lambda: torch.distributed.ProcessGroup,
    "_step_supports_amp_scaling": lambda: torch.optim.Adam([torch.zeros(1)], fused=True),
    "_get_default_mps_generator": lambda: torch.mps,
    "_iterator": lambda: torch.utils.data.DataLoader([]),
    "_version": lambda: torch.zeros(1),
}


@pytest.fixture(scope="module")
def trainer():
    return Trainer(accelerator="cpu", max_epochs=1, logger=False)


@pytest.mark.parametrize("name", TRAINER_NAMES)
def test_lightning_has(name, trainer):
    *path, last = name.split(".")
    assert last in dir(functools.reduce(getattr, path, trainer))


def test_lightning_tells_a_tuner_and_spawned_ranks_from_a_plain_fit(trainer):
    assert not internals.is_tuning(trainer)
    assert not internals.spawns_ranks(trainer)
    assert hasattr(LearningRateFinder(), "_early_exit")
    assert hasattr(*internals.LOADER)
    spawning = Trainer(accelerator="cpu", devices=2, strategy="ddp_spawn", logger=False)
    assert internals.spawns_ranks(spawning)


@pytest.mark.parametrize("name", TORCH_OWNERS)
def test_torch_has(name):
    assert hasattr(TORCH_OWNERS[name](), name)


def test_each_name_is_checked_and_no_other_file_uses_lightnings():
    checked = {part for name in TRAINER_NAMES for part in name.split(".")}
    assert private_names_in(internals.__file__) <= checked | {
        *TORCH_OWNERS,
        "_early_exit",
        "_start_method",
    }
    files = Path(internals.__file__).parents[1].rglob("*.py")
    assert [str(f) for f in files if private_names_in(f) & checked] == [internals.__file__]


def test_lightning_keeps_its_cache_of_metrics_where_we_leave_it_alone():
    kind, name = internals.MODULE_CACHE
    assert name in vars(kind())
