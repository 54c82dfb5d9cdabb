import math
import signal
import time

import lightning
import optuna
import pytest
import torch
from lightning.pytorch import Callback, LightningDataModule
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from optuna.trial import TrialState
from torch.utils.data import DataLoader, IterableDataset

from optuna_caboil import CABOILSampler
from optuna_caboil.lightning import CABOILCallback
from optuna_caboil.lightning._stopwatch import Stopwatch
from tests.lightning.toys import BATCHES, PruneAt, Scripted, make_trainer

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


def run(model, *callbacks, monitor="score", prune_at=math.inf, direction="maximize", **options):
    def objective(trial):
        callback = CABOILCallback(trial, monitor)
        make_trainer(callback, *callbacks, **options).fit(model)
        return callback.best_score

    study = optuna.create_study(direction=direction, pruner=PruneAt(prune_at))
    study.optimize(objective, n_trials=1)
    return study.trials[0]


@pytest.mark.parametrize(("own", "unit"), [(None, "s"), ("GPU s", "GPU s")])
def test_the_costs_are_labelled_as_seconds_unless_the_user_has_labelled_them(own, unit):
    study = optuna.create_study()
    if own:
        study.set_user_attr("cost_unit", own)
    make_trainer(CABOILCallback(study.ask(), "score")).fit(Scripted())
    assert study.user_attrs["cost_unit"] == unit


class Unsized(Scripted):
    class Stream(IterableDataset):
        def __iter__(self):
            return iter(torch.zeros(BATCHES))

    def train_dataloader(self):
        return DataLoader(self.Stream())


@pytest.mark.parametrize(
    ("model", "options", "steps"),
    [
        (Scripted, {}, [1, 2, 3, 4]),
        (Scripted, {"val_check_interval": BATCHES}, [1, 2, 3, 4]),
        (Scripted, {"check_val_every_n_epoch": 2, "max_epochs": 5}, [2, 4]),
        (Scripted, {"val_check_interval": 0.5, "max_epochs": 2}, [2, 4, 6, 8]),
        (Scripted, {"val_check_interval": 3, "max_epochs": 2}, [3, 7]),
        (Scripted, {"val_check_interval": 6, "check_val_every_n_epoch": None}, [6, 12]),
        (Scripted, {"val_check_interval": 1, "accumulate_grad_batches": 2, "max_steps": 1}, [1, 2]),
        pytest.param(
            *(Scripted, {"val_check_interval": {"seconds": 0}, "max_epochs": 1}, [1, 2, 3, 4]),
            marks=pytest.mark.skipif(
                lightning.__version__.startswith("2.5."), reason="Validation by the clock is newer."
            ),
        ),
        (Scripted, {"max_epochs": -1, "max_steps": 2 * BATCHES}, [1, 2]),
        (Unsized, {"max_epochs": 2}, [1, 2]),
        (Unsized, {"val_check_interval": 2, "max_epochs": 2}, [2, 4, 6, 8]),
    ],
)
def test_each_validation_is_one_step_and_the_last_is_never_pruned(model, options, steps):
    trial = run(model(), prune_at=steps[-1], **options)
    assert trial.intermediate_values == {step: n for n, step in enumerate(steps, start=1)}
    assert (trial.state, trial.value) == (TrialState.COMPLETE, len(steps))


@pytest.mark.parametrize("options", [{}, {"limit_val_batches": 0}, {"check_val_every_n_epoch": 3}])
def test_a_metric_logged_at_the_end_of_a_training_epoch_is_not_stale(options):
    trial = run(Scripted(), monitor="epochs_done", **options)
    assert trial.intermediate_values == {1: 1, 2: 2, 3: 3, 4: 4}


@pytest.mark.parametrize("epochs", [[1, 3, 5], [2, 4, 6]])
@pytest.mark.parametrize("options", [{}, {"val_check_interval": 3}])
def test_an_occasional_metric_is_reported_when_it_is_measured(epochs, options):
    class Model(Scripted):
        def validation_step(self, batch):
            self.log("loss", 0.0)
            if self.current_epoch + 1 in epochs:
                self.log("score", 0.5)  # The same value again is still a new measurement.

    steps = [BATCHES * epoch - 1 for epoch in epochs] if options else epochs
    trial = run(Model(), max_epochs=6, **options)
    assert trial.intermediate_values == dict.fromkeys(steps, 0.5)


@pytest.mark.parametrize(
    ("options", "batches"),
    [
        ({}, 2 * BATCHES),
        ({"min_epochs": 4}, 2 * BATCHES),
        ({"min_steps": 15}, 2 * BATCHES),
        ({"val_check_interval": 1, "min_epochs": 3}, 2),
    ],
)
def test_a_pruned_fit_takes_no_further_batch(options, batches):
    model = Scripted()
    trial = run(model, prune_at=2, **options)
    assert (trial.state, trial.last_step, model.batches) == (TrialState.PRUNED, 2, batches)
    assert all(getattr(model.trainer, name) == value for name, value in options.items())


def test_a_pruned_fit_ends_cleanly(tmp_path):
    events = []

    class Logger(CSVLogger):
        def finalize(self, status):
            events.append(status)

    class Later(Callback):
        def on_fit_end(self, trainer, pl_module):
            events.append("fit end")

        def teardown(self, trainer, pl_module, stage):
            events.append("callback teardown")

    class Model(Scripted):
        def teardown(self, stage):
            events.append("module teardown")

    model, logger = Model(), Logger(tmp_path)
    checkpoint = ModelCheckpoint(tmp_path, monitor="score", mode="max")
    trial = run(model, Later(), checkpoint, prune_at=2, logger=logger, enable_checkpointing=True)

    assert trial.state == TrialState.PRUNED
    assert events == ["fit end", "callback teardown", "module teardown", "success"]
    assert torch.load(checkpoint.best_model_path)["global_step"] == 2 * BATCHES
    trainer = model.trainer
    assert trainer.state.finished
    assert trainer.loggers == [logger]
    assert trainer.early_stopping_callbacks == []
    assert trainer.validate(model, verbose=False) == [{"score": 3}]


def test_a_run_that_stops_early_by_itself_is_complete():
    trial = run(Scripted([5, 4, 3]), EarlyStopping("score", mode="max", patience=1), prune_at=2)
    assert (trial.state, trial.value, trial.last_step) == (TrialState.COMPLETE, 5, 2)


def test_a_later_validation_is_neither_a_step_nor_a_cost():
    study = optuna.create_study(direction="maximize")
    trial, model = study.ask(), Scripted()
    callback = CABOILCallback(trial, "score")
    trainer = make_trainer(callback, max_epochs=2)
    trainer.fit(model)
    before = study.trials[0]
    trainer.validate(model, verbose=False)
    assert study.trials[0] == before
    assert callback.best_score == 2


@pytest.mark.parametrize(("direction", "best"), [("maximize", 3), ("minimize", 2)])
def test_the_best_score_skips_nan(direction, best):
    assert run(Scripted([math.nan, 3, 2, math.nan]), direction=direction).value == best


@pytest.mark.filterwarnings("error:.*already reported")
@pytest.mark.parametrize("one_callback", [True, False])
def test_each_fold_has_its_own_best_score_and_the_first_gives_the_curve(one_callback):
    study = optuna.create_study(direction="maximize", pruner=PruneAt(math.inf))
    trial, scores = study.ask(), []
    shared = CABOILCallback(trial, "score")
    for fold in ([5, 9, 7, 8], [1, 2, 4, 3, 0]):
        callback = shared if one_callback else CABOILCallback(trial, "score")
        make_trainer(callback, max_epochs=len(fold)).fit(Scripted(fold))
        scores.append(callback.best_score)
    assert scores == [9, 4]
    assert study.trials[0].intermediate_values == {1: 5, 2: 9, 3: 7, 4: 8}
    assert [step for step, _ in study.pruner.asked] == [1, 2, 3]


def test_a_fit_that_goes_on_keeps_its_best_score_and_extends_the_curve():
    trial = optuna.create_study(direction="maximize").ask()
    callback, model = CABOILCallback(trial, "score"), Scripted([5, 9, 7, 8])
    trainer = make_trainer(callback, max_epochs=2)
    trainer.fit(model)
    trainer.fit_loop.max_epochs = 4
    trainer.fit(model)
    assert callback.best_score == 9
    assert trial.study.trials[0].intermediate_values == {1: 5, 2: 9, 3: 7, 4: 8}


def test_an_objective_can_be_run_again_on_a_finished_trial():
    callback = CABOILCallback(run(Scripted()), "score")
    make_trainer(callback).fit(Scripted([1, 9, 2, 3]))
    assert callback.best_score == 3


@pytest.mark.parametrize(
    ("monitor", "options", "logged"),
    [
        ("scor", {}, "'epochs_done', 'score'"),
        ("scor", {"val_check_interval": 1}, "'epochs_done', 'score'"),
    ],
)
def test_a_missing_metric_lists_those_that_exist(monitor, options, logged):
    with pytest.raises(ValueError, match=f"monitors '{monitor}'.* are: {logged}\\."):
        run(Scripted(), monitor=monitor, **options)


def test_a_fit_that_is_never_validated_says_so():
    with pytest.raises(ValueError, match="before its first validation, so there is no 'score'"):
        run(Scripted(), check_val_every_n_epoch=9)


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="trial first"):
        CABOILCallback("score", optuna.create_study().ask())


def test_a_wrapper_that_hides_the_study_is_refused():
    class Wrapper(optuna.trial.BaseTrial): ...

    Wrapper.__abstractmethods__ = frozenset()
    with pytest.raises(TypeError, match=r"A Wrapper hides its study.*optimize_ddp"):
        CABOILCallback(Wrapper(), "score")


def test_a_trainer_from_pytorch_lightning_is_refused():
    import pytorch_lightning

    class Model(pytorch_lightning.LightningModule):
        def training_step(self, batch): ...

        def configure_optimizers(self): ...

    callback = CABOILCallback(optuna.create_study().ask(), "score")
    trainer = pytorch_lightning.Trainer(callbacks=[callback], barebones=True, max_epochs=1)
    with pytest.raises(TypeError, match="comes from pytorch_lightning"):
        trainer.fit(Model(), DataLoader(torch.zeros(1)))


def test_ctrl_c_fails_the_trial_and_still_works_afterwards():
    class Interrupted(Scripted):
        def training_step(self, batch):
            raise KeyboardInterrupt

    study, handler = optuna.create_study(), signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        study.optimize(lambda t: make_trainer(CABOILCallback(t, "score")).fit(Interrupted()), 2)
    assert [trial.state for trial in study.trials] == [TrialState.FAIL]
    assert signal.getsignal(signal.SIGINT) is handler


class TestCost:
    """On a clock that only the test moves: a batch takes one second."""

    @pytest.fixture(autouse=True)
    def clock(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def fit(self, callback, fail_at=None, datamodule=None):
        test = self

        class Model(Scripted):
            def training_step(self, batch):
                test.now += 1
                if self.batches == fail_at:
                    raise torch.OutOfMemoryError
                return super().training_step(batch)

        make_trainer(callback, max_epochs=3).fit(Model(), datamodule=datamodule)

    def test_is_current_for_the_pruner_and_leaves_out_its_time(self):
        test = self

        class SlowPruner(PruneAt):
            def prune(self, study, trial):
                test.now += 1000
                return super().prune(study, trial)

        class SlowData(LightningDataModule):
            def setup(self, stage):
                test.now += 100

            def train_dataloader(self):
                return DataLoader(torch.zeros(BATCHES))

            def val_dataloader(self):
                return DataLoader(torch.zeros(1))

        study = optuna.create_study(pruner=SlowPruner(math.inf))
        self.fit(CABOILCallback(study.ask(), "score"), datamodule=SlowData())
        assert study.pruner.asked == [(1, 104), (2, 108)]
        assert study.trials[0].user_attrs["cost"] == 112

    def test_includes_building_the_model_before_the_callback(self):
        trial = optuna.create_study(sampler=CABOILSampler()).ask()
        self.now += 1000
        trial.suggest_float("x", 0, 1)
        self.now += 100
        self.fit(CABOILCallback(trial, "score"))
        assert trial.user_attrs["cost"] == 112

    def test_leaves_out_sampling_after_the_callback_was_made(self):
        trial = optuna.create_study().ask()
        callback = CABOILCallback(trial, "score")
        trial.suggest_float("x", 0, 1)
        self.now += 1000
        self.fit(callback)
        assert trial.user_attrs["cost"] == 12

    @pytest.mark.filterwarnings("ignore:The reported value is ignored")
    def test_adds_up_over_fits(self):
        trial = optuna.create_study().ask()
        first, second = CABOILCallback(trial, "score"), CABOILCallback(trial, "score")
        for callback in (first, second, second):
            self.fit(callback)
        assert trial.user_attrs["cost"] == 36

    def test_is_stored_when_training_fails(self):
        trial = optuna.create_study().ask()
        with pytest.raises(torch.OutOfMemoryError):
            self.fit(CABOILCallback(trial, "score"), fail_at=5)
        assert trial.user_attrs["cost"] == 6

    @pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
    def test_of_a_retry_starts_afresh(self):
        study = optuna.create_study()
        dead = study.ask()
        dead.set_user_attr("cost", 500.0)
        study.tell(dead, state=TrialState.FAIL)
        callback = getattr(optuna.storages, "RetryHeartbeatStaleTrialCallback", None)
        (callback or optuna.storages.RetryFailedTrialCallback)()(study, study.trials[0])
        retry = study.ask()
        assert retry.user_attrs["cost"] == 500
        self.fit(CABOILCallback(retry, "score"))
        assert retry.user_attrs["cost"] == 12

    def test_on_a_gpu_comes_from_events_until_cuda_fails(self, monkeypatch):
        milliseconds = [0, 2500]

        class Event:
            def __init__(self, enable_timing):
                if not milliseconds:
                    raise RuntimeError("CUDA error")

            def record(self, stream): ...

            def synchronize(self):
                self.at = milliseconds.pop(0)

            def elapsed_time(self, end):
                return end.at - self.at

        monkeypatch.setattr(torch.cuda, "Event", Event)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda device: None)
        stopwatch = Stopwatch(torch.device("cuda"))
        assert stopwatch.lap() == 2.5
        self.now += 7
        assert stopwatch.lap() == 7
