"""A worker takes a trial, has the project train it and stores the result, until none is left."""

import functools
import gc
import math
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.pruners import NopPruner
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.processes.devices import breaks_device, free_memory
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import is_baseline, is_finishing_run
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.output.best_files import CurrentFiles
from optuna_caboil.tune.output.quiet import is_news, quiet_libraries
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.search.admission import Admission
from optuna_caboil.tune.search.checkpoints import remove_unneeded
from optuna_caboil.tune.search.failures import describe, report_failure
from optuna_caboil.tune.search.start.baseline import own_values_in
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database, storage_failure
from optuna_caboil.tune.storage.studies import full_steps, load_study, settle_full_steps
from optuna_caboil.tune.tasks.project import Scores, TrialOptions


class StudyOverError(Exception):
    """There is no first trial to run, and ``optimize`` can be stopped only after one."""


class TrialTakenAway(BaseException):
    """This worker was cut off for so long that another failed its trial, or took its place.

    Optuna would catch an ``Exception``, and then fail itself on storing the trial's end again.
    """


def seat_of(training: Training, index: int) -> str:
    """How the names of a command's worker, and of those that replace it, begin."""
    return f"{training.command_id}/{index}/"


def trials_in_training(training: Training, trials: Sequence[FrozenTrial]) -> dict[int, FrozenTrial]:
    """By the index of this command's worker that runs each."""
    running = [trial for trial in trials if trial.state == TrialState.RUNNING]
    return {
        index: trial
        for index in range(training.settings.workers)
        for trial in running
        if trial.system_attrs.get(keys.WORKER, "").startswith(seat_of(training, index))
    }


class Worker:
    """With several devices, every rank has a copy and rank 0 opens it."""

    admission_type: type[Admission] = Admission

    def __init__(self, training: Training, index: int) -> None:
        self.seat = seat_of(training, index)
        self.name = self.seat + uuid.uuid4().hex[:8]
        self._training, self._settings = training, training.settings
        self._index = index
        self._resources = ExitStack()
        self._error: BaseException | None = None
        self._is_broken = False
        self._can_write = True  # Checkpoints.
        self._study: optuna.Study | None = None
        self._files = CurrentFiles(training)

    def run(self) -> None:
        with self._resources:
            if self._settings.starts_ranks:
                self._run_on_ranks()
            else:
                self._open().optimize(self._alone, callbacks=[self._go_on], catch=Exception)

    def _run_on_ranks(self) -> None:
        import torch.distributed as dist

        from optuna_caboil.lightning.distributed.ddp import run_on_ranks
        from optuna_caboil.lightning.distributed.search import RankSearch

        search = RankSearch(
            self._open,
            self._objective,
            on_cuda=self._training.accelerator == "cuda",
            callbacks=[self._go_on],
            catch=(Exception,),
            on_failure=self._note_failure,
            returns_study=False,
        )
        with suppress(StudyOverError):
            run_on_ranks(search, self._training.local_devices)
        if dist.is_initialized():
            dist.destroy_process_group()  # Under torchrun: rank 0 tests on its own.

    def _open(self) -> optuna.Study:
        training, settings, enter = self._training, self._settings, self._resources.enter_context
        enter(quiet_libraries(training.project, training.shown_warnings))
        database = Database(settings.storage, settings.heartbeat, is_known=True)
        self._database = enter(closing(database))
        study = self._study = load_study(training.study_name, database)
        self._set_pruner(full_steps(study) or training.max_steps)
        # Now, and not under the lock: it has imports to make and earlier studies to read.
        own_values = own_values_in(storage.all_trials(study))
        study.sampler = settings.method.sampler(settings.seed, 0, own_values, training.earlier)
        training.warm_up()
        self._resources.callback(gc.unfreeze)
        self._tracker = enter(Tracker.of(study, settings, self._index))
        self._admission = enter(closing(self.admission_type(training, database, study)))
        if not self._admission.admit():
            self._resources.close()
            raise StudyOverError
        if not settings.method.is_ours:
            # Counted under the lock, so no other worker or resumption has the same number.
            started = sum(trial.state != TrialState.WAITING for trial in storage.all_trials(study))
            study.sampler = settings.method.sampler(settings.seed, started)
        return study

    @property
    def _pauses(self) -> bool:
        return self._settings.pause and self._can_write

    def _set_pruner(self, steps: int | None) -> None:
        assert self._study is not None
        self._steps, self._pruner_pauses = steps, self._pauses
        pruner = self._settings.method.pruner(
            steps, self._settings.task.keys.min_steps, self._pauses
        )
        self._pruner = self._study.pruner = pruner

    def _settle_steps(self, own: int) -> int:
        assert self._study is not None
        steps = settle_full_steps(self._study, self._database, own)
        if steps != self._steps and self._study.pruner is self._pruner:
            self._set_pruner(steps)
        return steps

    def _stop_pausing(self, error: Exception) -> None:
        """Later checkpoints are still tried: the disk may get room again."""
        could_write, self._can_write = self._can_write, False
        if could_write and is_news(self._training.shown_warnings, "unwritable"):
            pausing = " without pausing" if self._settings.pause else ""
            print(
                f"A checkpoint could not be written ({describe(error)}). The search goes on"
                f"{pausing}, and a run that has none is trained from the start.",
                file=sys.stderr,
            )

    def _alone(self, trial: Trial) -> Scores:
        free_memory()
        try:
            return self._objective(trial)
        except optuna.TrialPruned:
            raise
        except Exception as error:
            self._note_failure(trial, error, breaks_device(error))
            raise

    def _objective(self, trial: Trial) -> Scores:
        if (study := self._study) is None:
            with quiet_libraries(self._training.project, self._training.shown_warnings):
                return self._training.fit(trial, TrialOptions())
        try:
            if (stored := self._admission.enter(trial.number, self.name)) is None:
                raise TrialTakenAway
            if self._pruner_pauses != self._pauses:
                self._set_pruner(self._steps)
            study.pruner = NopPruner() if is_finishing_run(stored) else self._pruner
            is_saved = self._settings.checkpoint_every is not None
            to_beat = self._scores_to_beat(study, stored)
            options = TrialOptions(
                to_beat=to_beat,
                deadline=self._training.deadline,
                proves_constraints=not to_beat,
                settle_steps=None if self._settings.method.chooses_length else self._settle_steps,
                on_row=functools.partial(self._tracker.log_epoch, trial.number),
                # Only a timeout stops the baseline, and the next command takes it up again.
                pauses=self._pauses and not is_baseline(stored),
                keeps_stopped_run=self._pauses or (is_saved and is_baseline(stored)),
                on_unwritable=self._stop_pausing,
            )
            scores = self._training.fit(trial, options)
            for metric, score in zip(self._settings.task.metrics, scores, strict=True):
                if math.isnan(score):
                    when = "never a number" if metric == self._settings.task.metric else "NaN"
                    raise FloatingPointError(f"{metric} was {when}")
            return scores
        except UpdateFinishedTrialError:
            raise TrialTakenAway from None
        except (Exception, TrialTakenAway):
            raise
        except BaseException as interruption:
            raise KeyboardInterrupt from interruption  # Optuna fails the trial only for this kind.

    def _scores_to_beat(self, study: optuna.Study, trial: FrozenTrial) -> list[Scores]:
        """The trial saves a checkpoint only if it is ahead of each in some objective."""
        return [member.values for member in front_trials(study)]

    def _remove_beaten(self, study: optuna.Study) -> None:
        remove_unneeded(study, self._training.folder, self._settings)

    def _note_failure(self, trial: Trial, error: BaseException, is_broken: bool) -> None:
        """Blame the configuration, unless it is the machine's fault: then it is run again."""
        self._error, self._is_broken = error, is_broken
        if not interrupts.is_interrupted() and not storage_failure(error, self._settings.storage):
            trial.set_user_attr(keys.ERROR, describe(error))

    def _go_on(self, study: optuna.Study, trial: FrozenTrial) -> None:
        # A rank runs no code of ours after optimize, so the search is tidied up from here.
        with ExitStack() as ending:
            ending.push(self._resources)
            interrupts.raise_if_interrupted()
            # Its traceback holds on to the model's memory.
            error, self._error = self._error, None
            if error is not None and self._is_broken:
                raise error
            if self._training.confirms is None:  # First, as they name a checkpoint.
                self._files.update(study)
            self._remove_beaten(study)
            self._tracker(study, trial)
            if error is not None:
                report_failure(self._settings, study, trial, error, self.seat)
            if self._admission.admit():
                ending.pop_all()
            else:
                study.stop()
