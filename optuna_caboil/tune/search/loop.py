"""One search, and the loop that runs its trials on this machine's workers: ask, start, poll, tell.

The command line ends up in `search`. While the limits allow it, the loop asks the study for a trial
and makes a `TrialRun` of it. `Project.launch` turns its parameters into a program, an `Attempt`
runs that, and a `Judge` stores its steps and may stop it. The loop then tells the study the result.

A worker is a thread that follows one child process at a time and brings its news. All work on the
study is done by the loop's own thread. Other commands may run the same loop on the same study, and
know by its heartbeats that a trial is still alive.
"""

import functools
import gc
import math
import queue
import statistics
import sys
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from optuna.exceptions import StorageInternalError, UpdateFinishedTrialError
from optuna.study import Study
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.analysis.dashboard import publish_figures
from optuna_caboil.runner.protocol import Attribute, Saved
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import baseline_of, is_baseline
from optuna_caboil.tune import interrupts
from optuna_caboil.tune.config.settings import Settings
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.errors import DiskFullError, RunLostError, TuneError
from optuna_caboil.tune.output.best_files import CurrentFiles
from optuna_caboil.tune.output.outcome import conclude
from optuna_caboil.tune.output.progress import introduce, showing_progress
from optuna_caboil.tune.output.tracking import Tracker
from optuna_caboil.tune.output.widen import withdraw_widening
from optuna_caboil.tune.search.admission import Admission, SearchAdmission
from optuna_caboil.tune.search.confirm.confirming import confirm, withdraw_verdict
from optuna_caboil.tune.search.failures import describe, end_if_all_fail
from optuna_caboil.tune.search.idle import end_if_options_are_idle
from optuna_caboil.tune.search.start import enqueued
from optuna_caboil.tune.search.start.opening import checked_task, opened_study
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.heartbeats import beating
from optuna_caboil.tune.storage.retries import may_be_retried, requeue_open
from optuna_caboil.tune.storage.studies import marked_as_running
from optuna_caboil.tune.tasks.project import Params
from optuna_caboil.tune.trial.attempt import Gone, News
from optuna_caboil.tune.trial.judge import Pruning
from optuna_caboil.tune.trial.run import Result, TrialRun

_POLL_SECONDS = 0.1
_ASK_AGAIN_SECONDS = 0.5  # While a worker is idle: a user may enqueue, or another command die.
# Several workers on shorter runs would queue up for the sampler, so it thinks ahead for them.
_SHORT_RUN_SECONDS = 5.0


def search(settings: Settings, began: float, sweep_dir: Path | None) -> None:
    """From checked settings to the printed summary."""
    with checked_task(settings, began, sweep_dir) as setup:
        if enqueued.hand_to_running_search(setup):
            return
        with opened_study(setup) as (training, study):
            introduce(training)
            try:
                with marked_as_running(study, settings.heartbeat):
                    _run_trials(training, study)
                    confirming = confirm(training, study, train=lambda runs: Loop(runs).run())
                print(f"\n{conclude(study, training, confirming)}", flush=True)
            except BaseException:  # The libraries turn an interruption into any kind.
                if interrupts.is_interrupted():  # The answer so far, by the runs that there are.
                    print(f"\n{conclude(study, training, confirm(training, study))}", flush=True)
                raise
            publish_figures(study)


def _run_trials(training: Training, study: Study) -> None:
    settings, admission = training.settings, SearchAdmission(training, study)
    enqueued.queue_first_trials(training, study, admission.limits)
    if not settings.task.space.parameters:
        print(f"{settings.task.source} has no search_space, so it is trained once.")
    if was_over := admission.is_over():
        Tracker(study, settings).finish()
    else:
        for line in filter(None, [training.spec.overrides, *settings.task.space.advice()]):
            print(line, flush=True)
        # A report that is made meanwhile, or after a crash, must not take these for current.
        withdraw_verdict(study)
        withdraw_widening(study)
        Loop(admission).run()
    if reason := admission.limits.why_it_ended(was_over):
        print(reason)


class Loop:
    """
    Args:
        admission: Says whether its study has another trial to run.
    """

    def __init__(self, admission: Admission) -> None:
        self._admission, self._study = admission, admission.study
        self._training, self._settings = admission.training, admission.training.settings
        self._pruning = Pruning(self._training, self._study)
        self._tracker = Tracker(self._study, self._settings)
        self._files = CurrentFiles(self._training)
        self._open: dict[int, FrozenTrial] = {}  # Our trials by number, from ask to tell.
        self._runs: dict[int, TrialRun] = {}  # Those that have been given to the workers.
        self._workers = ThreadPoolExecutor(self._settings.workers)
        self._free: queue.SimpleQueue[int] = queue.SimpleQueue()  # The numbers of idle workers.
        for worker in range(self._settings.workers):
            self._free.put(worker)
        self._news: queue.SimpleQueue[tuple[TrialRun, News | Exception]] = queue.SimpleQueue()
        self._latest_seconds: deque[float] = deque(maxlen=self._settings.workers)
        self._next_ask, self._has_sampler = 0.0, False

    def run(self) -> None:
        """Until the study is over. However it is left, no child is running and no trial is open."""
        with (
            showing_progress(self._training, self._study) as progress,
            self._tracker,
            interrupts.deferred(),
            beating(self._settings.heartbeat, self._record_heartbeats),
            self._requeueing_open_trials(),
        ):
            # Our sampler takes seconds to import. The baseline needs none, so it does not wait.
            queued = self._study.get_trials(deepcopy=False, states=[TrialState.WAITING])
            if self._settings.method.is_ours and not any(map(is_baseline, queued[:1])):
                self._load_sampler(0)
            while True:
                interrupts.raise_if_interrupted()
                progress.refresh()
                if self._has_place() and (trial := self._ask()):
                    with self._unless_taken_away(trial.number):
                        self._start(trial)
                    self._poll(wait=0)
                elif self._runs or self._admission.is_worth_waiting:
                    self._poll(wait=_POLL_SECONDS)
                else:
                    break
        self._training.sources.refuse_edits()

    def _ask(self) -> Trial | None:
        """`Study.ask`, under the database's lock, if the limits allow another trial now."""
        if (trial := self._admission.ask(self._open)) is None:
            self._next_ask = time.monotonic() + _ASK_AGAIN_SECONDS
        else:
            self._open[trial.number] = storage.stored_trial(self._study, trial)
        return trial

    def _start(self, trial: Trial) -> None:
        stored = self._open[trial.number]
        if not is_baseline(stored):
            self._load_sampler(trial.number)
            self._pruning.update()  # Our sampler plans by it.
        params, to_beat = self._suggest(trial), self._admission.scores_to_beat(stored)
        on_row = functools.partial(self._tracker.log_epoch, trial.number)
        run = TrialRun(trial, stored, params, self._training, self._pruning, to_beat, on_row)
        self._runs[trial.number] = run
        self._workers.submit(self._follow, run)
        self._load_sampler(trial.number)  # If this is the baseline, while it trains.

    def _follow(self, run: TrialRun) -> None:
        """On a worker's thread: start the run's child, and pass on its news until it is gone."""
        worker = self._free.get()
        try:
            for news in filter(None, run.attempt.follow(worker)):
                self._news.put((run, news))
        except Exception as error:  # Ours, as when the log cannot be written.
            self._news.put((run, error))
        self._free.put(worker)

    def _poll(self, wait: float) -> None:
        endings: dict[str, TuneError] = {}  # They wait, so that runs which have ended are told.
        for run, news in self._news_within(wait):
            if isinstance(news, Exception):
                raise news
            try:
                with self._unless_taken_away(run.trial.number):
                    if isinstance(news, Gone):
                        self._end(run, news)
                    else:
                        run.take(news)
            except TuneError as error:
                endings[describe(error)] = error
        if endings:
            raise TuneError("\n".join(map(str, endings.values())))
        for number, run in self._runs.items():
            with self._unless_taken_away(number):
                run.watch_the_time()

    def _end(self, run: TrialRun, gone: Gone) -> None:
        self._next_ask = 0.0
        del self._runs[run.trial.number]
        if (result := run.end(gone)) is None:  # It could not use its checkpoint, and tries again.
            self._runs[run.trial.number] = run
            self._workers.submit(self._follow, run)
            return
        # Slurm signals children too, and a command may then save and exit with 0 before its end.
        is_doubtful = result.error is not None or self._settings.task.is_command
        if not (is_doubtful and interrupts.is_interrupted()):
            self._latest_seconds.append(run.seconds)
            self._tell(run, result)

    def _tell(self, run: TrialRun, result: Result) -> None:
        training, study, trial, error = self._training, self._study, run.trial, result.error
        stored = storage.stored_trial(study, trial)
        if isinstance(error, DiskFullError):
            raise error  # No configuration is to blame, so the trial is queued again.
        if isinstance(error, RunLostError) and may_be_retried(stored):
            print(f"Trial {trial.number} is run again: {describe(error)}", file=sys.stderr)
            error = None
        if is_baseline(stored) and enqueued.add_defaults(trial, training, run.attempt.options):
            self._has_sampler = False
            self._load_sampler(trial.number)  # It starts from those values.
        if error is not None:
            trial.set_user_attr(keys.ERROR, describe(error))
        training.sources.store(study)
        ended = study.tell(trial, result.scores, result.state, skip_if_finished=True)
        self._open.pop(trial.number, None)

        for other in self._runs.values():  # This may have been the first run to end.
            other.attempt.reading.settle(run.attempt.reading.choice)
        if training.confirms is None:  # First, as they name a checkpoint.
            self._files.update(study)
        self._admission.remove_beaten_files()
        self._tracker.update()
        if error is not None:
            end_if_all_fail(self._settings.task, study, ended, error, training.seat(run.worker))
        elif training.confirms is None and not self._settings.trial_mode:
            end_if_options_are_idle(self._settings.task.space, study)

    def _suggest(self, trial: Trial) -> Params:
        space, attrs = self._settings.task.space, trial.user_attrs
        given = attrs.get(keys.OWN_VALUES, attrs.get(keys.CONFIRMING, {}).get("params"))
        params = space.suggest(trial) if given is None else space.record(trial, given)
        if self._settings.method.chooses_length:
            lengths = self._training.lengths
            params[EPOCHS] = trial.suggest_int(EPOCHS, lengths[0], lengths[-1], step=lengths.step)
        return params

    def _has_place(self) -> bool:
        """For each worker one trial, and on short runs a few more that wait for one."""
        workers = self._settings.workers
        usual = statistics.median(self._latest_seconds or [math.inf])
        places = workers + (workers // 2 if usual < _SHORT_RUN_SECONDS else 0)
        return len(self._runs) < places and time.monotonic() >= self._next_ask

    def _news_within(self, seconds: float) -> Iterator[tuple[TrialRun, News | Exception]]:
        """All that has come. Only if nothing has does it wait."""
        with suppress(queue.Empty):
            yield self._news.get(timeout=seconds)
            yield from (self._news.get() for _ in range(self._news.qsize()))

    def _load_sampler(self, first_trial: int) -> None:
        """Optuna's samplers are seeded by that trial, so that no two commands draw the same."""
        if not self._has_sampler:
            # The study's own values, whatever the code says by now.
            baseline = baseline_of(storage.all_trials(self._study))
            own = baseline.system_attrs[keys.BASELINE] if baseline else None
            method, seed = self._settings.method, self._settings.seed
            self._study.sampler = method.sampler(seed, first_trial, own, self._training.earlier)
            self._has_sampler = True
            gc.freeze()  # The libraries' objects would make each full collection take a second.

    def _record_heartbeats(self) -> None:
        for trial in list(self._open.values()):
            storage.record_heartbeat(self._training.database.storage, trial)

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
    def _requeueing_open_trials(self) -> Iterator[None]:
        """At the end their children are stopped, and what they have cost and saved is stored."""
        try:
            yield
        finally:
            for run in self._runs.values():
                run.attempt.stop()
            self._workers.shutdown()
            gc.unfreeze()
            # If the database is away, their heartbeats lapse and the next command retries them.
            with suppress(StorageInternalError):
                for run, news in self._news_within(0):
                    if isinstance(news, Gone | Saved | Attribute):
                        with self._unless_taken_away(run.trial.number):
                            run.take(news)
                if self._open:
                    with self._training.database.locked(self._study.study_name):
                        requeue_open(self._study, self._open.values())
