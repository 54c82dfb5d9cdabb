import math
import sqlite3

import optuna
import pytest
import sqlalchemy
import torch
from lightning.pytorch.plugins import MixedPrecision

from lightning_modules.classifier import predict
from lightning_modules.modular import ModularAddition, ModularAdditionDataModule
from optuna_caboil.lightning import CABOILCallback, EpochLog
from optuna_caboil.study.keys import CONFUSION, EPOCHS
from tests.lightning.toys import PruneAt, Scripted, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def stored(model, log_options=None, direction="maximize", **options):
    study = optuna.create_study(direction=direction)
    make_trainer(EpochLog(study.ask(), **log_options or {}), **options).fit(model)
    return study.trials[0].system_attrs


def test_rows_hold_the_values_of_their_own_epoch():
    class Model(Scripted):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]

    seen = []
    options = {"max_epochs": 2, "gradient_clip_val": 1, "check_val_every_n_epoch": 2}
    rows = stored(Model(), {"on_row": seen.append}, **options)[EPOCHS]
    assert seen == rows
    assert all(row.pop("epoch_seconds") > 0 for row in rows)
    # Clipped to 1, a step takes the learning rate off the weight: 1, 0.9, ..., 0.6, 0.55, ...
    first = {"epoch": 1, "train_loss": 3 * 0.85, "learning_rate": 0.1, "grad_norm": 3}
    second = {"epoch": 2, "train_loss": 3 * 0.525, "learning_rate": 0.05, "grad_norm": 3}
    assert rows == [pytest.approx(first, 1e-5), pytest.approx(second | {"score": 1}, 1e-5)]


@pytest.mark.parametrize(
    ("on_step", "on_epoch", "loss"), [(False, True, 7), (True, True, 7), (True, False, 3 * 0.85)]
)
def test_the_training_loss_is_of_the_whole_epoch(on_step, on_epoch, loss):
    class Model(Scripted):
        def training_step(self, batch):
            self.log("train_loss", 7.0, on_step=on_step, on_epoch=on_epoch)
            return super().training_step(batch)

    (row,) = stored(Model(), max_epochs=1, accumulate_grad_batches=2)[EPOCHS]
    assert row["train_loss"] == pytest.approx(loss)
    assert set(row) == {
        "epoch",
        "train_loss",
        "learning_rate",
        "grad_norm",
        "epoch_seconds",
        "score",
    }


@pytest.mark.parametrize("fused", [False, True])
def test_the_gradient_norm_is_unscaled_under_mixed_precision(fused):
    class Model(Scripted):
        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), fused=fused)

    precision = MixedPrecision("16-mixed", "cpu", torch.amp.GradScaler("cpu"))
    (row,) = stored(Model(), plugins=precision, max_epochs=1)[EPOCHS]
    assert row["grad_norm"] == pytest.approx(3)


def test_numbers_that_are_not_finite_become_none():
    rows = stored(Scripted([1, math.nan, math.inf]), max_epochs=3)[EPOCHS]
    assert [row["score"] for row in rows] == [1, None, None]


def test_writing_is_linear_in_the_epochs(monkeypatch):
    study, written = optuna.create_study(), []
    monkeypatch.setattr("time.monotonic", lambda: 0.0)
    monkeypatch.setattr(
        study._storage, "set_trial_system_attr", lambda _, key, rows: written.append(len(rows))
    )
    options = {"max_epochs": 200, "limit_train_batches": 1, "limit_val_batches": 0}
    make_trainer(EpochLog(study.ask()), **options).fit(Scripted())
    assert (written[0], written[-1]) == (1, 200)
    assert sum(written) < 4 * 200


def test_a_pruned_and_a_failed_trial_keep_all_their_rows(tmp_path):
    def objective(trial):
        model = Scripted(1 / n for n in (4, 3, 2, 1, 0))
        make_trainer(CABOILCallback(trial, "score"), EpochLog(trial), max_epochs=9).fit(model)

    study = optuna.create_study(storage=f"sqlite:///{tmp_path}/a.db", pruner=PruneAt(4, {0}))
    study.optimize(objective, n_trials=2, catch=ZeroDivisionError)
    assert [trial.state.name for trial in study.trials] == ["PRUNED", "FAIL"]
    assert [len(trial.system_attrs[EPOCHS]) for trial in study.trials] == [4, 4]


@pytest.mark.parametrize(("direction", "epoch"), [("maximize", 2), ("minimize", 3)])
def test_the_confusion_matrix_is_of_the_best_epoch_with_true_rows(direction, epoch):
    def labels(module, batch):
        return torch.tensor([module.current_epoch + 1, 0]), torch.tensor([0, -100])

    log_options = {"predict": labels, "monitor": "score"}
    confusion = stored(Scripted([5, 9, 1, math.nan]), log_options, direction)[CONFUSION]
    expected = [[0] * (epoch + 1) for _ in range(epoch + 1)]
    expected[0][epoch] = 1
    assert confusion == {"epoch": epoch, "matrix": expected}


def test_the_confusion_matrix_agrees_with_the_accuracy():
    study = optuna.create_study(direction="maximize")
    log = EpochLog(study.ask(), predict=predict, monitor="val_acc")
    make_trainer(log, max_epochs=2).fit(ModularAddition(width=16), ModularAdditionDataModule())
    attrs = study.trials[0].system_attrs
    matrix = torch.tensor(attrs[CONFUSION]["matrix"])
    assert (matrix.shape, matrix.sum()) == ((97, 97), 2352)
    assert matrix.trace() / 2352 == pytest.approx(max(row["val_acc"] for row in attrs[EPOCHS]))


def test_bad_predictions_are_explained():
    with pytest.raises(ValueError, match="needs monitor="):
        stored(Scripted(), {"predict": predict})
    logits = {"predict": lambda *_: (torch.zeros(2, 3), torch.tensor([0, 1])), "monitor": "score"}
    with pytest.raises(ValueError, match="argmax"):
        stored(Scripted(), logits)
    words = {"predict": lambda *_: (torch.tensor([50_000]), torch.tensor([0])), "monitor": "score"}
    with pytest.warns(UserWarning, match="more than 128 classes"):
        assert CONFUSION not in stored(Scripted(), words)


def test_rows_too_long_for_the_storage_do_not_fail_the_trial(tmp_path):
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/studies.db")
    study = optuna.create_study(storage=storage)

    @sqlalchemy.event.listens_for(storage.engine, "checkout")
    def limit_values(connection, *_):
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1000)

    def objective(trial):
        make_trainer(EpochLog(trial), max_epochs=20).fit(Scripted())
        return 1.0

    with pytest.warns(UserWarning, match="refused EpochLog's rows"):
        study.optimize(objective, n_trials=1)
    assert 0 < len(study.best_trial.system_attrs[EPOCHS]) < 20
