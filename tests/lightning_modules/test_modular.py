import optuna
import pytest
import torch

from lightning_modules.modular import ModularAddition, ModularAdditionDataModule
from optuna_caboil.lightning import EpochLog
from tests.lightning.toys import make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def test_the_splits_hold_every_sum_once_and_training_is_reshuffled():
    data = ModularAdditionDataModule(batch_size=10_000)
    data.setup()
    train = data.train_dataloader()
    batches = [*train, *data.val_dataloader(), *data.test_dataloader()]
    assert [len(sums) for _, sums in batches] == [4705, 2352, 2352]
    pairs, sums = (torch.cat(column).tolist() for column in zip(*batches, strict=True))
    assert dict(zip(map(tuple, pairs), sums, strict=True)) == {
        (a, b): (a + b) % 97 for a in range(97) for b in range(97)
    }
    assert not torch.equal(next(iter(train))[0], batches[0][0])


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_the_default_learns_late(seed):
    torch.manual_seed(seed)
    rows = []
    log = EpochLog(optuna.create_study().ask(), on_row=rows.append)
    make_trainer(log, max_epochs=50).fit(ModularAddition(), ModularAdditionDataModule())
    assert max(row["val_acc"] for row in rows[:20]) < 0.02
    assert rows[-1]["val_acc"] > 0.99


@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD", "RMSprop"])
def test_each_optimiser_gets_its_settings(name):
    optimizer = ModularAddition(name, learning_rate=0.3, weight_decay=2).configure_optimizers()
    assert type(optimizer).__name__ == name
    assert (optimizer.defaults["lr"], optimizer.defaults["weight_decay"]) == (0.3, 2)


def test_an_unknown_optimiser_lists_the_choices():
    with pytest.raises(ValueError, match="'rmsprop'"):
        ModularAddition("lion")
