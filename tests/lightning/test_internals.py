"""Every private name that we use is in the installed Lightning, and one that is gone is named."""

import optuna
import pytest
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loops import _FitLoop

from optuna_caboil.lightning import CABOILCallback, internals


@pytest.fixture(scope="module")
def trainer():
    return Trainer(accelerator="cpu", max_epochs=1, logger=False)


@pytest.mark.parametrize("name", internals.COMMAND_NAMES)
def test_lightning_has(name, trainer):
    internals.require([name], trainer)


def test_lightning_keeps_its_cache_of_metrics_where_we_leave_it_alone():
    kind, name = internals.MODULE_CACHE
    assert name in vars(kind())


def test_the_callback_names_what_is_gone_before_it_trains(trainer, monkeypatch):
    monkeypatch.delattr(_FitLoop, "_can_stop_early")
    callback = CABOILCallback(optuna.trial.FixedTrial({}), "loss")
    with pytest.raises(internals.UnsupportedLightningError, match=r"lacks fit_loop\._can_stop_e"):
        callback.setup(trainer, LightningModule(), "fit")
