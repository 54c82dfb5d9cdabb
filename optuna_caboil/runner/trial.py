"""A Lightning trial inside the child, from the program's call of ``Trainer.fit`` to its end.

Each step is sent to the search, whose verdict may have the model saved or the fit stopped. Between
batches the whole run is saved now and then, so that a later trial can go on with it.
"""

import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn

from lightning.pytorch import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.callbacks import OnExceptionCheckpoint
from lightning.pytorch.utilities.model_helpers import is_overridden
from optuna.study import StudyDirection
from optuna.trial import FixedTrial

from optuna_caboil.lightning import EpochLog, internals, steps
from optuna_caboil.lightning.trial_callback import OwnRun
from optuna_caboil.processes.devices import breaks_device, lacks_memory
from optuna_caboil.processes.environment import unresolved
from optuna_caboil.runner import protocol, talk
from optuna_caboil.runner.folds import SEVERAL_FITS, Folds
from optuna_caboil.runner.measures import Measures
from optuna_caboil.runner.outputs import stand_in
from optuna_caboil.runner.protocol import MEASURED, Ended, Job, Message, Step, Verdict
from optuna_caboil.runner.saved_run import SavedRun
from optuna_caboil.runner.writing import tell_unwritable, write_checkpoint

_OF_A_LATER_FIT = "caboil_of_a_later_fit"  # A key of the best step's checkpoint.


class LightningTrial(steps.StepCallback):
    """One serves all the fits of a job.

    Attributes:
        fits: How many it has followed.
        ending: Why the program was ended early. It may have swallowed the exit.
    """

    def __init__(self, job: Job, predict: Any = None) -> None:
        super().__init__(FixedTrial({}))  # Optuna's trial is the search's.
        self.job, self.clock, self.fits = job, talk.Clock(), 0
        self.ending: Ended | None = None
        self._monitor = job.metrics[0] if job.metrics else ""
        self._rows = _Rows(job, predict)
        self._measures, self._folds = Measures(job.measures), Folds()
        self._done = self._done_before = 0  # By the whole run, and by its earlier fits.
        self._memo: Any = None
        self._is_stopped = self._has_new_best = False
        self._saved: SavedRun | None = None  # While the run can be saved.
        self._resumed: protocol.Resumed | None = None  # Until it has trained a batch again.

    def fit(self, trainer: Trainer, fit: Callable[..., None], arguments: dict[str, Any]) -> None:
        """In place of ``Trainer.fit``, whose arguments are given by name."""
        job = self.job
        given = (arguments.get("datamodule"), arguments.get("train_dataloaders"))
        data = next((each for each in given if isinstance(each, LightningDataModule)), None)
        if self.ending is not None:
            raise SystemExit
        if job.action == "fetch":
            if data is not None:
                data.trainer = trainer
                data.prepare_data()
            self._end(trainer, Ended("finished"))
        # A command's ranks may be where our callbacks cannot be. Its logged values count then.
        is_away = job.program is None and (trainer.num_nodes > 1 or internals.spawns_ranks(trainer))
        if is_away or not job.metrics or internals.is_tuning(trainer):
            return _until_told_to_end(trainer, fit, arguments)
        if job.action == "test":
            metrics = _test(trainer, arguments["model"], data, str(job.best))
            self._end(trainer, Ended("finished", answer=metrics))
        if not self.fits and not _may_begin_from(arguments.get("ckpt_path"), job):
            arguments["ckpt_path"] = None
        self.fits += 1
        self._follow(trainer, fit, arguments)
        if self._is_stopped:
            self._end(trainer, Ended("stopped"))

    def _follow(self, trainer: Trainer, fit: Callable[..., None], arguments: Any) -> None:
        if self.job.resumes:  # Lightning would load what that callback left in the run's folder.
            own = internals.callbacks(trainer)
            own[:] = [each for each in own if not isinstance(each, OnExceptionCheckpoint)]
        internals.add_callbacks(trainer, self, self._rows)
        try:
            with ExitStack() as self._hooks:
                _until_told_to_end(trainer, fit, arguments)
        except Exception as error:
            # One of several ranks may fail alone, and must not then start again alone.
            is_suspect = self._resumed is not None and trainer.world_size == 1
            if is_suspect and not isinstance(error, OSError) and not _is_machines_fault(error):
                self._end(trainer, _misfit(error, in_training=True))
            raise
        finally:  # A test or another fit may follow.
            internals.remove_callbacks(trainer, self, self._rows)
            self._saved = None

    def _end(self, trainer: Trainer, ending: Ended) -> NoReturn:
        """By an exit, so that the program tidies up but neither goes on nor reports an error."""
        self.ending = ending
        if self.job.program is None:  # No runner will say it.
            _tell(trainer, ending)
        raise SystemExit

    # Lightning's hooks, in their order.

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        job = self.job
        if job.program is None:
            _tell(trainer, protocol.Following(True))
        # Only a first fit is saved, as a program cannot be made to go on from a later one.
        if self.fits == 1 and job.latest and (job.every or job.resumes or job.keeps_stopped_run):
            hooks = internals.following(
                trainer,
                started=lambda: self._begin_saving(trainer),
                making_batches=lambda begin: self._begin_batches(trainer, begin),
                at_rest=lambda batches: self._save_if_due(trainer, batches),
            )
            self._hooks.enter_context(hooks)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folds.begin(pl_module, has_progress=trainer.global_step > 0)
        if not self._done:
            _tell(trainer, protocol.Length(steps.last_step(trainer)))
        elif not trainer.global_step:
            self._done_before = self._done
            _tell(trainer, protocol.Notice(SEVERAL_FITS))

    def on_train_batch_start(self, trainer: Trainer, pl_module: Any, batch: Any, *_: Any) -> None:
        if self._resumed is not None:
            self._new_metrics(trainer)  # Those that came back with the run have been reported.
        if not trainer.enable_validation:
            self._measures.watch(trainer, batch)

    def on_train_batch_end(self, trainer: Trainer, *_: Any) -> None:
        self._measures.stop_watching()
        if self.job.only_first_batch:
            self._end(trainer, Ended("finished"))
        # Only now, as a checkpoint that does not fit must leave the trial fit for a fresh start.
        if self._resumed is not None:
            _tell(trainer, self._resumed)
            self._resumed = None

    def on_validation_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Any, *_: Any, **__: Any
    ) -> None:
        if not trainer.sanity_checking:
            self._measures.watch(trainer, batch)

    def on_validation_batch_end(self, *_: Any, **__: Any) -> None:
        self._measures.stop_watching()

    def _after_epoch(self, trainer: Trainer) -> None:
        super()._after_epoch(trainer)
        if self._validations or not trainer.enable_validation:
            self._give_way(trainer)

    def on_save_checkpoint(self, trainer: Trainer, pl_module: Any, checkpoint: Any) -> None:
        self._folds.note(pl_module)  # A later fit may begin from this file.
        # save_hyperparameters() has put the constructor's arguments there, secrets included.
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[key] = unresolved(checkpoint[key])
        for ours in (self, self._rows):  # Or whoever loads it would be told to add our callbacks.
            checkpoint.get("callbacks", {}).pop(ours.state_key, None)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._folds.note(pl_module)
        if self.job.program is not None and not self._done:
            self._require_a_validation(trainer)  # Another batch size may reach one.
        self._give_way(trainer)
        known, logged = self._known(trainer), sorted(trainer.callback_metrics)
        _tell(trainer, protocol.Final(*known, self.clock.seconds, logged, self._measures.obstacle))

    # Steps.

    def _on_step(self, trainer: Trainer, score: float, step: int, *, is_last: bool) -> None:
        self._reported, self._last_step = True, step
        own = max(trainer.global_step, 1) if steps.counts_updates(trainer) else step
        self._done = self._done_before + own
        fit, folds = self._folds.score(trainer.lightning_module)
        known, measured = self._known(trainer)
        known[self._monitor] = score
        told = Step(self._done, known, measured, self.clock.seconds, is_last, fit, folds)
        verdict: Verdict = trainer.strategy.broadcast(
            self.clock.ask(told) if trainer.is_global_zero else Verdict()
        )
        self._memo = verdict.memo
        if verdict.save_best and self.job.best:
            mark = {_OF_A_LATER_FIT: True} if fit else {}
            self._has_new_best |= write_checkpoint(trainer, Path(self.job.best), mark)
        if verdict.stop:
            self._is_stopped = trainer.should_stop = True
            internals.set_minimums(trainer, None, None)

    def _new_score(self, trainer: Trainer) -> float | None:
        if self._monitor not in self.job.measures or self._monitor in trainer.callback_metrics:
            return super()._new_score(trainer)
        # It is never new, so there is a step whenever the task's other metrics are.
        new, others = self._new_metrics(trainer), set(self.job.metrics) - MEASURED
        is_due = bool(new.keys() & others if others else new)
        return self._measures.value_of(trainer, self._monitor) if is_due else None

    def _known(self, trainer: Trainer) -> tuple[dict[str, float], list[str]]:
        """The latest metrics, and which of them are ours. All ranks call it together."""
        values = {name: self._value_of(trainer, name) for name in self.job.metrics}
        measured = [name for name in self.job.measures if values[name] is None]
        values |= {name: self._measures.value_of(trainer, name) for name in measured}
        known = {name: value for name, value in values.items() if value is not None}
        return known, [name for name in measured if name in known]

    def _give_way(self, trainer: Trainer) -> None:
        """A command whose module does not log the metric may print it."""
        if self.job.program is None and not self._done:
            _tell(trainer, protocol.Following(False))

    # Saving the run, and going on with it.

    def _begin_saving(self, trainer: Trainer) -> bool:
        """Once training has started. Returns whether a saved run goes on within an epoch."""
        self._pace = _Pace(self.job.every)
        if not self.job.resumes:
            try:
                self._saved = SavedRun(trainer, self.job)
            except Exception as error:  # Looking into objects runs the user's code.
                tell_unwritable(error)
            if not trainer.strategy.reduce_boolean_decision(self._saved is not None):
                self._saved = None
            return False
        with self._restoring(trainer):
            self._saved = saved = SavedRun(trainer, self.job)
            progress, is_exact = saved.take_up()
        self._last_step, self._done, self._memo = progress["steps"]
        self._measures.seconds, self._folds = progress["inference_seconds"], progress["folds"]
        self._rows._resume(progress["rows"], OwnRun([], []))
        self._resumed = protocol.Resumed(self._memo, is_exact)
        return saved.is_rejoining

    def _begin_batches(self, trainer: Trainer, begin: Callable[[], None]) -> None:
        if self._saved is None:
            begin()
        elif self._saved.is_rejoining:
            with self._restoring(trainer):
                self._saved.rejoin_epoch(begin)
        else:
            self._saved.note_epoch_start()
            begin()

    def _save_if_due(self, trainer: Trainer, batches: int) -> None:
        if (saved := self._saved) is None:
            return
        if self._is_stopped:
            self._saved = None  # Lightning goes on to end the epoch, whatever is left of it.
            is_due = self.job.keeps_stopped_run
        elif self.job.every is None and not saved.has_file:
            return
        else:
            # A retry's best score must be that of the best step's file.
            is_behind = saved.has_file and self._has_new_best
            is_due = (self._pace.is_due() or is_behind) and not internals.is_done(trainer)
        is_due = is_due and saved.can_be_captured(batches)
        if not trainer.strategy.reduce_boolean_decision(is_due, all=False):
            return
        progress = {
            "steps": (self._last_step, self._done, self._memo),
            "inference_seconds": self._measures.seconds,
            "folds": self._folds,
            "rows": self._rows.state_dict(),
        }
        if saved.save(batches, progress, should_stop=trainer.should_stop and not self._is_stopped):
            _tell(trainer, protocol.Saved(self.clock.seconds))
        self._has_new_best = False
        self._pace.start_again()

    @contextmanager
    def _restoring(self, trainer: Trainer) -> Iterator[None]:
        """If it fails on any rank, all end together, before any training counts."""
        fault: Exception | None = None
        try:
            yield
        except Exception as error:
            if _is_machines_fault(error):
                raise
            fault = error
        if not trainer.strategy.reduce_boolean_decision(fault is None):
            self._end(trainer, _misfit(fault or OSError("another rank cannot use it")))


class _Rows(EpochLog):
    """Sends what `EpochLog` would store."""

    def __init__(self, job: Job, predict: Any) -> None:
        monitor = min(job.metrics, key=MEASURED.__contains__) if predict and job.metrics else None
        super().__init__(
            FixedTrial({}),
            predict=predict if monitor else None,
            monitor=monitor,
            on_row=lambda row: talk.send(protocol.Row(row)),
        )
        self._directions = [StudyDirection.MAXIMIZE if job.maximizes else StudyDirection.MINIMIZE]

    def _begin_fit(self, trainer: Trainer) -> None:
        super()._begin_fit(trainer)
        self._is_first_rank = trainer.is_global_zero

    def _store(self, key: str, value: Any) -> None:
        if self._is_first_rank:
            talk.send(protocol.Attribute(key, value))


class _Pace:
    """Says to save if the next chance to might come too late."""

    def __init__(self, every: float | None) -> None:
        self._every, self._longest_wait = every or float("inf"), 0.0
        self.start_again()

    def start_again(self) -> None:
        self._saved_at = self._asked_at = time.monotonic()
        # One slow batch, as when a model is compiled, must not set the pace for good.
        self._longest_before, self._longest_wait = self._longest_wait, 0.0

    def is_due(self) -> bool:
        now = time.monotonic()
        self._longest_wait = max(self._longest_wait, now - self._asked_at)
        self._asked_at = now
        return now + max(self._longest_wait, self._longest_before) >= self._saved_at + self._every


def _until_told_to_end(trainer: Trainer, fit: Callable[..., None], arguments: Any) -> None:
    """After SIGTERM Lightning would exit with 0, as if the run had finished."""
    try:
        fit(**arguments)
    except SystemExit as exit:
        if isinstance(exit.__context__, KeyboardInterrupt):
            raise SystemExit(128 + signal.SIGINT) from None
        if not trainer.received_sigterm:
            raise
    if trainer.received_sigterm:
        raise SystemExit(talk.INTERRUPTED)


def _may_begin_from(checkpoint: Any, job: Job) -> bool:
    """A command may begin every run from one, but not go on with an earlier run by itself."""
    if job.program is not None or checkpoint in (None, "last", "hpc"):
        return False
    own = stand_in(checkpoint) or Path(checkpoint).absolute()
    # A script that looks for its newest checkpoint finds that of the user's own last run.
    is_found = "epoch=" in own.name and not any(own.name in word for word in sys.argv)
    return not (own.is_relative_to(job.folder) and (job.resumes or "last" in own.name or is_found))


def _test(trainer: Trainer, model: Any, data: Any, path: str) -> dict[str, float]:
    """The model and data are those of the program's first fit, so no other's can be tested."""
    has_data = any(is_overridden("test_dataloader", each) for each in (model, data))
    if not has_data or not is_overridden("test_step", model):
        return {}
    if _OF_A_LATER_FIT in trainer.strategy.checkpoint_io.load_checkpoint(path, **internals.TRUSTED):
        return {}
    tests = trainer.test(model, datamodule=data, ckpt_path=path, verbose=False, **internals.TRUSTED)
    return {name: float(value) for test in tests for name, value in test.items()}


def _misfit(error: Exception, *, in_training: bool = False) -> Ended:
    return Ended("misfit", error=f"{type(error).__name__}: {error}", in_training=in_training)


def _is_machines_fault(error: Exception) -> bool:
    return lacks_memory(error) or breaks_device(error)


def _tell(trainer: Trainer, message: Message) -> None:
    if trainer.is_global_zero:
        talk.send(message)
