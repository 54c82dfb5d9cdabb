"""One worker: runs trials of a study, on one device or a group of ranks, until it is over."""

import functools
import math
import uuid
from contextlib import ExitStack, closing

import optuna
import torch.distributed as dist
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import NopPruner
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.lightning import optimize_ddp
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import best_trial
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.checkpoints import remove_beaten
from optuna_caboil.tune.database import Database, storage_failure
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.failures import CrashWatch, FailureWatch, describe
from optuna_caboil.tune.gate import Gate
from optuna_caboil.tune.progress import Progress
from optuna_caboil.tune.retries import FINISHING_RUN, requeue_last_of
from optuna_caboil.tune.settings import torchrun_rank
from optuna_caboil.tune.studies import load_study, study_folder
from optuna_caboil.tune.task_check import make_importable
from optuna_caboil.tune.tracking import Tracker
from optuna_caboil.tune.training import Training, quiet_libraries


class _StudyOverError(Exception):
    """There is no first trial to run, and ``optimize`` can be stopped only after one."""


class _GivenUpForDead(BaseException):
    """This worker was frozen for so long that another failed its trial.

    Optuna would catch an ``Exception``, and then fail itself on storing the trial's end again.
    """


def work(training: Training, index: int) -> None:
    """Run trials until the study is over. A group of ranks that breaks is started again."""
    settings, crashes = training.settings, CrashWatch()
    while True:
        shift = _Shift(training, index)
        try:
            shift.run()
            return
        except _StudyOverError:
            return
        except _GivenUpForDead:
            continue
        except BaseException as error:
            is_fault = isinstance(error, Exception) and not interrupts.is_interrupted()
            is_final = isinstance(error, TuneError) or storage_failure(error, settings.storage)
            if torchrun_rank() or (is_fault and is_final):
                raise
            with closing(Database(settings.storage, settings.heartbeat)) as database:
                study = load_study(settings, database)
                with database.lock(study.study_name):
                    requeue_last_of(study, shift.token, died=is_fault)
                if not is_fault or settings.devices == 1 or torchrun_rank() is not None:
                    raise
                crashes.note(study, describe(error))


class _Shift:
    """One call of ``optimize``. With several devices, every rank has a copy and rank 0 opens it."""

    def __init__(self, training: Training, index: int) -> None:
        self.token = uuid.uuid4().hex
        self._training = training
        self._settings = training.settings
        self._index = index
        self._resources = ExitStack()
        self._failures = FailureWatch(self._settings)
        self._error: Exception | None = None
        self._study: optuna.Study | None = None

    def run(self) -> None:
        with self._resources:
            if self._settings.devices == 1:
                self._open().optimize(self._objective, callbacks=[self._go_on], catch=Exception)
            else:
                self._run_on_ranks()

    def _run_on_ranks(self) -> None:
        try:
            optimize_ddp(
                self._open,
                self._objective,
                devices=self._training.local_devices,
                accelerator="cuda" if self._training.accelerator == "cuda" else "cpu",
                callbacks=[self._go_on],
                catch=Exception,
            )
        finally:
            if dist.is_initialized():
                dist.destroy_process_group()  # Under torchrun: rank 0 tests on its own.

    def _open(self) -> optuna.Study:
        settings, enter = self._settings, self._resources.enter_context
        enter(quiet_libraries())
        make_importable(settings.task)
        self._training.warm_up()
        database = enter(closing(Database(settings.storage, settings.heartbeat)))
        study = self._study = load_study(settings, database)
        self._pruner = study.pruner = settings.method.pruner(self._training.max_steps)
        self._tracker = enter(Tracker.of(study, settings, self._index))
        self._progress = enter(closing(Progress(settings, study, shown=settings.workers == 1)))
        self._gate = enter(closing(Gate(settings, database, study)))
        if not self._gate.admit():
            self._resources.close()
            raise _StudyOverError
        # Counted under the gate's lock, so no other worker or resumption has the same number.
        started = sum(trial.state != TrialState.WAITING for trial in storage.all_trials(study))
        study.sampler = settings.method.sampler(settings.seed, started)
        return study

    def _objective(self, trial: Trial) -> float:
        if (study := self._study) is None:
            make_importable(self._settings.task)
            with quiet_libraries():
                return self._training.fit(trial)
        try:
            stored = self._gate.enter(trial.number, self.token)
            study.pruner = NopPruner() if FINISHING_RUN in stored.system_attrs else self._pruner
            trial.set_user_attr("training_seed", self._training.seed_of(trial.number))
            best = best_trial(study)
            on_row = functools.partial(self._tracker.log_epoch, trial.number)
            score = self._training.fit(trial, None if best is None else best.value, on_row)
            if math.isnan(score):
                raise FloatingPointError(f"{self._settings.task.metric} was never a number")
            return score
        except optuna.TrialPruned:
            raise
        except UpdateFinishedTrialError:
            raise _GivenUpForDead from None
        except Exception as error:
            self._error = error
            if not interrupts.is_interrupted():
                trial.set_user_attr(keys.ERROR, describe(error))
            raise
        except BaseException as interruption:
            raise KeyboardInterrupt from interruption  # Optuna fails the trial only for this kind.

    def _go_on(self, study: optuna.Study, trial: FrozenTrial) -> None:
        # A rank runs no code of ours after optimize, so the search is tidied up from here.
        with ExitStack() as ending:
            ending.push(self._resources)
            interrupts.raise_if_interrupted()
            remove_beaten(study, study_folder(self._settings))
            self._tracker(study, trial)
            self._progress.update()
            self._failures.check(study, trial, self._error)
            self._error = None  # Its traceback holds on to the model's memory.
            if self._gate.admit():
                ending.pop_all()
            else:
                self._progress.update()
                study.stop()
