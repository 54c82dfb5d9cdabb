"""Every private name that we use is in Lightning or PyTorch, and one that is gone is named."""

from pathlib import Path

import optuna
import pytest
import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import LearningRateFinder
from lightning.pytorch.loops import _FitLoop

from optuna_caboil.lightning import CABOILCallback, internals
from tests.private_names import private_names_in

TORCH_OWNERS = {
    "_get_sequence_number_for_group": lambda: torch.distributed.ProcessGroup,
    "_step_supports_amp_scaling": lambda: torch.optim.Adam([torch.zeros(1)], fused=True),
    "_iterator": lambda: torch.utils.data.DataLoader([]),
    "_version": lambda: torch.zeros(1),
}


@pytest.fixture(scope="module")
def trainer():
    return Trainer(accelerator="cpu", max_epochs=1, logger=False)


@pytest.mark.parametrize("name", internals.COMMAND_NAMES)
def test_lightning_has(name, trainer):
    internals.require([name], trainer)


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
    checked = {part for name in internals.COMMAND_NAMES for part in name.split(".")}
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


def test_the_callback_names_what_is_gone_before_it_trains(trainer, monkeypatch):
    monkeypatch.delattr(_FitLoop, "_can_stop_early")
    callback = CABOILCallback(optuna.trial.FixedTrial({}), "loss")
    with pytest.raises(internals.UnsupportedLightningError, match=r"lacks fit_loop\._can_stop_e"):
        callback.setup(trainer, LightningModule(), "fit")
