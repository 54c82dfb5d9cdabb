import functools
import os
import threading
import time
from datetime import timedelta

import optuna
import pytest
import torch

from lightning_modules.classifier import predict
from lightning_modules.modular import ModularAddition, ModularAdditionDataModule
from optuna_caboil import resumed_from
from optuna_caboil.lightning import CABOILCallback, EpochLog, optimize_ddp
from optuna_caboil.study import resumption
from optuna_caboil.study.keys import CONFUSION, EPOCHS
from tests.lightning import ddp_searches
from tests.lightning.ddp_searches import ddp_trainer, failing_search, note, notes, open_study
from tests.lightning.forked import run_apart
from tests.lightning.resumable import (
    LENGTH,
    assert_trained_once,
    resumable_objective,
    resumable_study,
)
from tests.lightning.toys import BATCHES, Counted, PruneAt, Scripted, make_trainer

pytestmark = pytest.mark.usefixtures("forked_ranks")


def states(folder, name="search"):
    return [trial.state.name for trial in open_study(folder, name).trials]


def assert_no_rank_is_left(folder):
    for rank in (0, 1):
        with pytest.raises(ProcessLookupError):
            os.kill(notes(folder, rank)[0]["pid"], 0)


def test_two_ranks_share_five_trials(tmp_path):
    def objective(trial):
        rank, now, real_clock = torch.distributed.get_rank(), [0.0], time.monotonic

        class Model(Scripted):
            def on_train_batch_end(self, *_):
                now[0] += 1

        trial.suggest_float("x", 0, 1)
        trial.suggest_int("n", 1, 100, log=True)
        trial.suggest_categorical("kind", ["a", None])
        with pytest.raises(ValueError, match="low"):
            trial.suggest_float("backwards", 1, 0)
        model = Model(score + 10 * rank for score in (1, 3, 2))
        time.monotonic = lambda: now[0]
        try:
            callback = CABOILCallback(trial, "score")
            ddp_trainer(callback, max_epochs=3).fit(model)
        finally:
            time.monotonic = real_clock
            note(tmp_path, number=trial.number, params=trial.params, batches=model.batches)
        return callback.best_score

    study = optimize_ddp(
        lambda: open_study(tmp_path, direction="maximize", pruner=PruneAt(2, {1, 3})),
        objective,
        devices=2,
        accelerator="cpu",
        n_trials=99,
        callbacks=[optuna.study.MaxTrialsCallback(5, states=None)],
    )

    assert states(tmp_path) == ["COMPLETE", "PRUNED", "COMPLETE", "PRUNED", "COMPLETE"]
    assert study.best_value == 8
    assert study.trials[0].intermediate_values == {1: 6, 2: 8, 3: 7}
    batches = [12, 8, 12, 8, 12]
    assert [trial.user_attrs["cost"] for trial in study.trials] == [2 * n for n in batches]
    for rank in (0, 1):
        seen = [(n["number"], n["params"], n["batches"]) for n in notes(tmp_path, rank)]
        assert seen == [(t.number, t.params, batches[t.number]) for t in study.trials]
    assert_no_rank_is_left(tmp_path)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:::lightning")
def test_ranks_shard_the_data_until_one_runs_out_of_memory(tmp_path):
    def objective(trial):
        if trial.number == 1:
            return ddp_searches.failing_objective(
                tmp_path, ddp_searches.run_out_of_memory, {0}, trial
            )
        torch.manual_seed(torch.distributed.get_rank())
        model, data = ModularAddition(width=16), ModularAdditionDataModule()
        callback = CABOILCallback(trial, "val_loss")
        trainer = ddp_trainer(
            callback, EpochLog(trial, predict=predict, monitor="val_loss"), max_epochs=1
        )
        trainer.fit(model, data)
        trainer.save_checkpoint(tmp_path / "model.ckpt")
        note(tmp_path, pairs=[p for pairs, _ in data.train_dataloader() for p in pairs.tolist()])
        return callback.best_score

    options = {"devices": 2, "accelerator": "cpu", "n_trials": 3, "catch": Exception}
    with pytest.raises(torch.OutOfMemoryError, match="Raised on rank 0"):
        optimize_ddp(lambda: open_study(tmp_path), objective, **options)
    assert states(tmp_path) == ["COMPLETE", "FAIL"]
    assert_no_rank_is_left(tmp_path)

    study = open_study(tmp_path)
    first, second = (set(map(tuple, notes(tmp_path, rank)[0]["pairs"])) for rank in (0, 1))
    assert (len(first), len(second), len(first & second)) == (2352, 2352, 0)
    model = ModularAddition.load_from_checkpoint(tmp_path / "model.ckpt")
    (alone,) = make_trainer().validate(model, ModularAdditionDataModule(), verbose=False)
    attrs = study.best_trial.system_attrs
    assert {name: attrs[EPOCHS][0][name] for name in alone} == pytest.approx(alone)
    assert study.best_value == pytest.approx(alone["val_loss"])
    assert sum(map(sum, attrs[CONFUSION]["matrix"])) == 2352


def test_every_rank_goes_on_with_a_paused_run(tmp_path):
    class Resuming(optuna.samplers.RandomSampler):
        def before_trial(self, study, trial):
            resumption.offer(study, trial, trial.number - 1 if trial.number else None)

    def objective(trial):
        earlier = resumed_from(trial)
        model, callback = Counted(), CABOILCallback(trial, "score")
        trainer = ddp_trainer(callback, EpochLog(trial))
        try:
            trainer.fit(model, ckpt_path=None if earlier is None else tmp_path / f"{earlier}.ckpt")
        finally:
            trainer.save_checkpoint(tmp_path / f"{trial.number}.ckpt")
            note(tmp_path, earlier=earlier, best=callback.best_score, trained=model.trained)
        return callback.best_score

    study = optimize_ddp(
        lambda: open_study(
            tmp_path, direction="maximize", sampler=Resuming(), pruner=PruneAt(2, {0, 1})
        ),
        objective,
        devices=2,
        accelerator="cpu",
        n_trials=3,
    )
    assert [list(trial.intermediate_values) for trial in study.trials] == [[1, 2], [3], [4]]
    assert [row["epoch"] for row in study.best_trial.system_attrs[EPOCHS]] == [1, 2, 3, 4]
    for rank in (0, 1):
        seen = notes(tmp_path, rank)
        assert [(n["earlier"], n["best"]) for n in seen] == [(None, 0), (0, 0), (1, 0)]
        trained = [batch for n in seen for batch in n["trained"]]
        assert trained == [[epoch, index] for epoch in range(4) for index in range(BATCHES)]


def test_no_rank_trains_an_epoch_twice_in_a_whole_search(tmp_path):
    def objective(trial):
        trainer = functools.partial(ddp_trainer, max_epochs=LENGTH)
        return resumable_objective(trial, tmp_path, trainer, functools.partial(note, tmp_path))

    study = optimize_ddp(resumable_study, objective, devices=2, accelerator="cpu", n_trials=8)
    for rank in (0, 1):
        assert_trained_once(study, notes(tmp_path, rank))


def test_ranks_wait_for_rank_0_past_the_time_out_but_never_go_on_unmatched(tmp_path):
    def objective(trial):
        group = torch.distributed.group.WORLD
        torch.distributed.distributed_c10d._set_pg_timeout(timedelta(seconds=1), group)
        trial.suggest_float("x", 0, 1)
        if trial.number == 1:
            if group.rank() == 0:  # As DDP does, part of the way through backward.
                torch.distributed.all_reduce(torch.ones(1), async_op=True)
            ddp_searches.run_out_of_memory()
        return 0

    options = {"devices": 2, "accelerator": "cpu", "n_trials": 3, "catch": Exception}
    with pytest.raises(torch.OutOfMemoryError):
        optimize_ddp(
            lambda: open_study(tmp_path), objective, callbacks=[lambda *_: time.sleep(3)], **options
        )
    assert states(tmp_path) == ["COMPLETE", "FAIL"]


def test_a_trial_that_cannot_reach_the_other_ranks_fails_alone(tmp_path):
    def make_study():
        study = optuna.create_study()
        study.enqueue_trial({})
        study.enqueue_trial({}, user_attrs={"note": Unsendable()})
        return study

    class Unsendable:
        def __deepcopy__(self, memo):
            return self

        def __reduce__(self):
            raise TypeError("it stays on rank 0")

    def note_state(study, trial):
        note(tmp_path, state=trial.state.name)

    options = {"devices": 2, "accelerator": "cpu", "n_trials": 3, "catch": Exception}
    with pytest.raises(TypeError, match="it stays on rank 0"):  # The study cannot come back.
        optimize_ddp(make_study, lambda _: 0, callbacks=[note_state], **options)
    assert [n["state"] for n in notes(tmp_path, 0)] == ["COMPLETE", "FAIL", "COMPLETE"]


@pytest.mark.slow
def test_a_dataset_of_the_script_reaches_loader_workers_that_are_not_forked():
    script = """
import optuna, torch

class Squares(torch.utils.data.Dataset):
    def __getitem__(self, index):
        return index**2

def objective(trial):
    options = {"sampler": range(4), "num_workers": 1, "multiprocessing_context": "spawn"}
    return sum(torch.utils.data.DataLoader(Squares(), **options)).item()
"""
    exec(script, names := {"__name__": "__main__"})
    options = {"devices": 1, "accelerator": "cpu", "n_trials": 1}
    assert optimize_ddp(optuna.create_study, names["objective"], **options).best_value == 14


def test_a_killed_rank_ends_the_search(tmp_path):
    with pytest.raises(RuntimeError, match="Rank 1 was killed by signal 9"):
        failing_search(tmp_path, ddp_searches.kill_self, {1})
    assert states(tmp_path) == ["COMPLETE", "FAIL"]
    assert_no_rank_is_left(tmp_path)


@pytest.mark.slow
def test_the_ranks_end_when_their_parent_is_killed(tmp_path):
    """No stand-in reaches into the parent's process, so these ranks are new interpreters."""
    assert run_apart(failing_search, tmp_path, ddp_searches.kill_parent, {1})[0] == -9
    assert states(tmp_path) == ["COMPLETE", "FAIL"]


@pytest.mark.slow
def test_under_torchrun_a_shared_error_is_caught_and_a_lone_one_ends_the_search(tmp_path):
    code, output = run_apart(ddp_searches.under_torchrun, tmp_path)
    assert code == 1
    assert "OutOfMemoryError: no memory left" in output
    assert states(tmp_path, "together") == ["COMPLETE", "FAIL", "COMPLETE"]
    assert states(tmp_path, "alone") == ["COMPLETE", "FAIL"]
    assert [n["x"] for n in notes(tmp_path, 0)] == [n["x"] for n in notes(tmp_path, 1)]
    assert_no_rank_is_left(tmp_path)


def test_ddp_in_a_plain_study_is_refused():
    def with_a_trial_for_each_rank(_):
        ddp_trainer(CABOILCallback(optuna.create_study().ask(), "score")).fit(Scripted())

    with pytest.raises(RuntimeError, match=r"Run the search with optuna_caboil\S+optimize_ddp"):
        optimize_ddp(optuna.create_study, with_a_trial_for_each_rank, devices=2, accelerator="cpu")


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"devices": 0}, ValueError, "positive integer"),
        ({"accelerator": "cpu"}, ValueError, "needs devices="),
        ({"accelerator": "cuda", "devices": 99}, ValueError, "99 ranks needs a GPU"),
        ({"accelerator": "tpu"}, ValueError, "accelerator must be"),
        ({"make_study": optuna.create_study()}, TypeError, "function that returns the study"),
        ({"devices": 1, "callbacks": [threading.Lock()]}, TypeError, "cannot be pickled"),
    ],
)
def test_bad_arguments_are_named_before_any_rank_starts(arguments, error, message):
    with pytest.raises(error, match=message):
        optimize_ddp(**{"make_study": optuna.create_study, "objective": print} | arguments)
