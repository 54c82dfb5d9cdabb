"""The loop that runs a study's trials on all of this machine's workers: ask, start, poll, tell.

All work on the study is done by this one thread. Other commands may run the same loop on the same
study, and know by its heartbeats that a trial is still alive.
"""

import functools
import gc
import math
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import optuna
from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.runner.protocol import Attribute, Saved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import is_baseline
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.errors import DiskFullError, RunLostError, TuneError
from optuna_caboil.tune.output.best_files import CurrentFiles
from optuna_caboil.tune.output.progress import showing_progress
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.search.admission import Admission
from optuna_caboil.tune.search.failures import describe, report_failure
from optuna_caboil.tune.search.idle import watch_for_idle_options
from optuna_caboil.tune.search.start.baseline import add_defaults, own_values_in
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.search.workers import Workers
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.heartbeats import beating
from optuna_caboil.tune.storage.retries import may_be_retried, requeue_open
from optuna_caboil.tune.tasks.project import Params
from optuna_caboil.tune.trial.attempt import Gone
from optuna_caboil.tune.trial.judge import Pruning
from optuna_caboil.tune.trial.run import Result, TrialRun

_POLL_SECONDS = 0.1
_ASK_AGAIN_SECONDS = 0.5  # While a worker is idle: a user may enqueue, or another command die.
# Several workers on shorter runs would queue up for the sampler, so it thinks ahead for them.
_SHORT_RUN_SECONDS = 5.0


class Loop:
    """
    Args:
        admission: Says whether there is another trial to run, and which files are worth keeping.
    """

    def __init__(
        self, training: Training, database: Database, study: optuna.Study, admission: Admission
    ) -> None:
        self._training, self._settings = training, training.settings
        self._database, self._study, self._admission = database, study, admission
        self._pruning = Pruning(training, database, study)
        self._tracker, self._files = Tracker(study, self._settings), CurrentFiles(training)
        self._open: dict[int, FrozenTrial] = {}  # Our trials by number, from ask to tell.
        self._runs: dict[int, TrialRun] = {}  # Those that have been given to the workers.
        self._latest_seconds: deque[float] = deque(maxlen=self._settings.workers)
        self._next_ask = 0.0
        self._has_sampler = False

    def run(self) -> None:
        """Until the study is over. However it is left, no child is running and no trial is open."""
        with (
            showing_progress(self._training, self._study) as progress,
            self._tracker,
            interrupts.deferred(),
            beating(self._settings.heartbeat, self._record_heartbeats),
            self._started_workers() as self._workers,
        ):
            while True:
                interrupts.raise_if_interrupted()
                progress.refresh()
                if self._has_place() and (trial := self._ask()):
                    with self._unless_taken_away(trial.number):
                        self._start(self._prepare(trial))
                    self._poll(wait=0)
                elif self._runs or self._admission.is_worth_waiting:
                    self._poll(wait=_POLL_SECONDS)
                else:
                    return

    def _has_place(self) -> bool:
        """For each worker one trial, and on short runs a few more that wait for one."""
        workers = self._settings.workers
        usual = statistics.median(self._latest_seconds or [math.inf])
        places = workers + (workers // 2 if usual < _SHORT_RUN_SECONDS else 0)
        return len(self._runs) < places and time.monotonic() >= self._next_ask

    def _ask(self) -> Trial | None:
        """The next trial, if the study may have one now."""
        if self._settings.method.is_ours and not self._has_sampler and not self._is_baseline_next():
            self._load_sampler()
        if (trial := self._admission.ask(self._open)) is None:
            self._next_ask = time.monotonic() + _ASK_AGAIN_SECONDS
        else:
            self._open[trial.number] = storage.stored_trial(self._study, trial)
        return trial

    def _prepare(self, trial: Trial) -> TrialRun:
        stored = self._open[trial.number]
        if not is_baseline(stored):
            self._load_sampler(trial.number)
            self._pruning.update()  # Our sampler plans by it.
        params, to_beat = self._suggest(trial), self._admission.scores_to_beat(stored)
        on_row = functools.partial(self._tracker.log_epoch, trial.number)
        return TrialRun(trial, stored, params, self._training, self._pruning, to_beat, on_row)

    def _suggest(self, trial: Trial) -> Params:
        space, attrs = self._settings.task.space, trial.user_attrs
        given = attrs.get(keys.OWN_VALUES, attrs.get(keys.CONFIRMING, {}).get("params"))
        params = space.suggest(trial) if given is None else space.record(trial, given)
        if self._settings.method.chooses_length:
            lengths = self._training.lengths
            params[EPOCHS] = trial.suggest_int(EPOCHS, lengths[0], lengths[-1], step=lengths.step)
        return params

    def _start(self, run: TrialRun) -> None:
        self._workers.start(run.trial.number, run.next_attempt())
        self._runs[run.trial.number] = run
        self._load_sampler(run.trial.number)  # If this is the baseline, while it trains.

    def _poll(self, wait: float) -> None:
        endings: list[TuneError] = []  # They wait, so that runs which have ended are still told.
        for number, news in self._workers.news(wait):
            if isinstance(news, Exception):
                raise news
            try:
                with self._unless_taken_away(number):
                    if isinstance(news, Gone):
                        self._end(self._runs.pop(number), news)
                    else:
                        self._runs[number].take(news)
            except TuneError as error:
                endings.append(error)
        if endings:
            raise endings[0]
        for number, run in self._runs.items():
            with self._unless_taken_away(number):
                run.watch_the_time()

    def _end(self, run: TrialRun, gone: Gone) -> None:
        self._next_ask = 0.0
        if (result := run.end(gone)) is None:
            self._start(run)
            return
        # Slurm signals children too, and a command may then save and exit with 0 before its end.
        is_doubtful = result.error is not None or self._settings.task.is_command
        if not (is_doubtful and interrupts.is_interrupted()):
            self._latest_seconds.append(run.seconds)
            self._tell(run, result)

    def _tell(self, run: TrialRun, result: Result) -> None:
        study, trial, error = self._study, run.trial, result.error
        stored = storage.stored_trial(study, trial)
        if isinstance(error, DiskFullError):
            raise error  # No configuration is to blame, so the trial is queued again.
        if isinstance(error, RunLostError) and may_be_retried(stored):
            print(f"Trial {trial.number} is run again: {describe(error)}", file=sys.stderr)
            error = None
        options = first.options if (first := self._training.first_run) else run.attempt.options
        if is_baseline(stored) and add_defaults(trial, self._settings.task, options):
            self._has_sampler = False  # It starts from those values.
        if error is not None:
            trial.set_user_attr(keys.ERROR, describe(error))
        ended = study.tell(trial, result.scores, result.state, skip_if_finished=True)
        self._open.pop(trial.number)
        for other in self._runs.values():  # This may have been the first run to end.
            other.attempt.reading.settle(run.attempt.reading.choice)
        if self._training.confirms is None:  # First, as they name a checkpoint.
            self._files.update(study)
        self._admission.remove_beaten_files()
        self._tracker.update()
        if error is not None:
            report_failure(self._settings, study, ended, error, self._training.seat(run.worker))
        elif self._training.confirms is None and not self._settings.trial_mode:
            watch_for_idle_options(self._settings.task.space, study)

    def _is_baseline_next(self) -> bool:
        """It needs no sampler, so it does not wait for the seconds that ours takes to import."""
        waiting = [t for t in storage.all_trials(self._study) if t.state == TrialState.WAITING]
        return bool(waiting) and is_baseline(waiting[0])

    def _load_sampler(self, first_trial: int = 0) -> None:
        """Optuna's samplers are seeded by that trial, so that no two commands draw the same."""
        if not self._has_sampler:
            own_values = own_values_in(storage.all_trials(self._study))
            self._study.sampler = self._settings.method.sampler(
                self._settings.seed, first_trial, own_values, self._training.earlier
            )
            self._has_sampler = True
            gc.freeze()  # The libraries' objects would make each full collection take a second.

    def _record_heartbeats(self) -> None:
        for trial in list(self._open.values()):
            storage.record_heartbeat(self._database.storage, trial)

    @contextmanager
    def _unless_taken_away(self, number: int) -> Iterator[None]:
        """We were cut off for so long that another command took the trial for lost."""
        try:
            yield
        except UpdateFinishedTrialError:
            self._open.pop(number, None)
            if number in self._runs:
                self._runs[number].attempt.stop()

    @contextmanager
    def _started_workers(self) -> Iterator[Workers]:
        workers = Workers(self._training.launcher)
        try:
            yield workers
        finally:
            for run in self._runs.values():
                run.attempt.stop()
            workers.close()
            gc.unfreeze()
            # If the database is away, their heartbeats lapse and the next command retries them.
            with suppress(StorageInternalError):
                self._queue_open_trials_again(workers)

    def _queue_open_trials_again(self, workers: Workers) -> None:
        for number, news in workers.news(0):
            with self._unless_taken_away(number):
                if isinstance(news, Gone):
                    self._runs[number].pay(news)
                elif isinstance(news, Saved | Attribute):
                    self._runs[number].take(news)
        if self._open:
            with self._database.locked(self._study.study_name):
                requeue_open(self._study, self._open.values())
