"""A run that goes on from a checkpoint is the run that an unbroken fit would have been."""

import functools

import optuna
import pytest
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import ModelCheckpoint

from optuna_caboil import resumed_from
from optuna_caboil.lightning import CABOILCallback, EpochLog, internals
from optuna_caboil.study import keys
from optuna_caboil.study.trials import history_of
from tests.lightning.resumable import (
    LENGTH,
    assert_trained_once,
    resumable_objective,
    resumable_study,
)
from tests.lightning.toys import BATCHES, Counted, PruneAt, going_on, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


class SaveAtEpochEnd(Callback):
    """Not being a Checkpoint, it saves before the epoch is measured."""

    def __init__(self, path):
        self.path = path

    def on_train_epoch_end(self, trainer, pl_module):
        trainer.save_checkpoint(self.path)


def saver(folder, **options):
    return ModelCheckpoint(folder, "saved", enable_version_counter=False, **options)


def labels(module, batch):
    return torch.tensor([module.current_epoch]), torch.tensor([0])


def fit(trial, *others, start=None, save=None, model=None, **options):
    model, callback = model or Counted(), CABOILCallback(trial, "score")
    log = EpochLog(trial, predict=labels, monitor="score")
    trainer = make_trainer(callback, log, *others, enable_checkpointing=bool(others), **options)
    try:
        trainer.fit(model, ckpt_path=start, **dict.fromkeys(internals.TRUSTED, True))
    except optuna.TrialPruned:
        if save:
            trainer.save_checkpoint(save)
    return callback.best_score, model.trained


def stored(trial):
    history = history_of(trial.study, trial.study.trials[trial.number])
    rows = [{**row, "epoch_seconds": row["epoch_seconds"] > 0} for row in history.epochs]
    return history.reports, rows, history.trials[-1].system_attrs.get(keys.CONFUSION)


def new_study(step=99):
    return optuna.create_study(direction="maximize", pruner=PruneAt(step, numbers={0}))


SAVERS = {
    "after fit": lambda folder: [],
    "ModelCheckpoint": lambda folder: [saver(folder)],
    "at validation": lambda folder: [saver(folder, save_on_train_epoch_end=False)],
    "own callback": lambda folder: [SaveAtEpochEnd(folder / "saved.ckpt")],
}


@pytest.mark.parametrize("how", SAVERS)
@pytest.mark.parametrize(
    ("step", "options"),
    [
        (1, {}),
        (2, {"check_val_every_n_epoch": 2}),
        (2, {"max_epochs": -1, "max_steps": 4 * BATCHES}),
        (6, {"val_check_interval": 2}),
        (8, {"val_check_interval": 2}),
        (6, {"val_check_interval": 3, "check_val_every_n_epoch": None, "max_steps": 15}),
    ],
    ids=str,
)
def test_a_paused_run_goes_on_as_an_unbroken_one(tmp_path, monkeypatch, how, step, options):
    monkeypatch.chdir(tmp_path)
    study, path = new_study(step), tmp_path / "saved.ckpt"
    paused, unbroken = study.ask(), study.ask()
    savers = SAVERS[how](tmp_path)
    _, before = fit(paused, *savers, save=None if savers else path, **options)
    resumed = going_on(study, paused.number)
    best, after = fit(resumed, start=path, **options)

    assert min(len(before), len(after)) > 0
    assert (best, before + after) == fit(unbroken, **options)
    assert stored(resumed) == stored(unbroken)
    assert min(study.trials[resumed.number].intermediate_values) > step


@pytest.mark.parametrize("every", [3, 4, 5])
def test_a_killed_run_goes_on_from_a_checkpoint_within_an_epoch(tmp_path, every):
    study = new_study()
    killed, unbroken = study.ask(), study.ask()
    saved = 2 * every if every < 5 else every
    with pytest.raises(RuntimeError, match="killed"):
        fit(killed, saver(tmp_path, every_n_train_steps=every), model=Counted(dies_at=saved + 2))
    resumed = going_on(study, killed.number)
    best, after = fit(resumed, start=tmp_path / "saved.ckpt")

    whole_best, whole = fit(unbroken)
    assert (best, after) == (whole_best, whole[saved:])
    assert stored(resumed)[:2] == stored(unbroken)[:2]


def test_a_run_that_was_killed_after_its_last_epoch_keeps_its_score(tmp_path):
    study = new_study()
    best, _ = fit(study.ask(), saver(tmp_path))
    assert fit(going_on(study, 0), start=tmp_path / "saved.ckpt") == (best, [])


def test_no_epoch_is_trained_twice_in_a_whole_search(tmp_path):
    study, notes = resumable_study(), []
    trainer = functools.partial(make_trainer, max_epochs=LENGTH)
    study.optimize(
        lambda trial: resumable_objective(trial, tmp_path, trainer, lambda **n: notes.append(n)), 12
    )
    assert_trained_once(study, notes)


def test_a_resumed_trial_pays_only_for_itself(tmp_path):
    study, path = new_study(2), tmp_path / "saved.ckpt"
    paused = study.ask()
    paused.set_user_attr("cost", 1000.0)
    fit(paused, save=path)
    resumed = going_on(study, 0)
    fit(resumed, start=path)
    assert 0 < resumed.user_attrs["cost"] < 1000 < paused.user_attrs["cost"]


@pytest.mark.parametrize("source", ["another trial", "another study", "no callbacks"])
def test_a_checkpoint_of_another_run_gives_neither_score_nor_rows(tmp_path, source):
    study, path = new_study(), tmp_path / "saved.ckpt"
    if source == "no callbacks":
        make_trainer(saver(tmp_path), max_epochs=2, enable_checkpointing=True).fit(Counted())
    else:
        other = study if source == "another trial" else new_study()
        fit(other.ask(), saver(tmp_path), max_epochs=2)
    trial = study.ask()
    best, _ = fit(trial, start=path)
    reports, rows, _ = stored(trial)
    assert list(reports) == [row["epoch"] for row in rows] == [3, 4]
    assert best == reports[3] < 0  # The checkpoint's run had reached 0.
    assert resumed_from(trial) is None


def test_later_folds_of_a_resumed_trial_start_afresh_and_report_nothing(tmp_path):
    study, path = new_study(2), tmp_path / "saved.ckpt"
    fit(study.ask(), save=path)
    resumed = going_on(study, 0)
    fit(resumed, start=path)
    best, trained = fit(resumed, model=Counted(peak=3 * BATCHES))
    assert (best, len(trained)) == (0, 4 * BATCHES)
    assert stored(resumed)[0] == {1: -4, 2: 0, 3: -4, 4: -8}
