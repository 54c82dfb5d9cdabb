"""One trial from its parameters to its result, whatever kind of task it is of.

Its task makes a program of the parameters. An `Attempt` runs that in a child process, and brings
news to `TrialRun.take`. A plain command's news is `Began`, a `ReadStep` for each score in its
output, and `Gone`. All other news comes from a Lightning fit. The `Judge` stores each step, and may
stop the run. `TrialRun.end` then gives the result: a run has finished only if its runner says so,
or if its command exits with 0 and the reading has a score for it, which is usually its best step.
"""

import math
import shutil
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.analysis.front import is_beaten
from optuna_caboil.processes.children import fate
from optuna_caboil.runner import protocol
from optuna_caboil.runner.protocol import SMOKE_EPOCHS, Ended, Final, Verdict
from optuna_caboil.study import clock, keys, storage
from optuna_caboil.study.trials import history_of, is_baseline
from optuna_caboil.tune.errors import DiskFullError, RunFailedError, RunLostError, TuneError
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.search.checkpoints import checkpoint_path, resume_path, trial_folder
from optuna_caboil.tune.search.resuming import Resumption
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.studies import load_study
from optuna_caboil.tune.tasks.project import Params, Scores
from optuna_caboil.tune.trial.attempt import Attempt, Began, Gone, News
from optuna_caboil.tune.trial.best_step import BestStep
from optuna_caboil.tune.trial.judge import Judge, Pruning
from optuna_caboil.tune.trial.kept import KeptRuns, asked_by
from optuna_caboil.tune.trial.reading import Reading, UnclearScoreError, wanted
from optuna_caboil.tune.trial.reading import Step as ReadStep

_COST_SECONDS = 1.0  # A running trial's cost is at most so much behind, or one step.
# These come from outside a program, where others, such as SIGSEGV, tell of a fault in it.
_KILLS = (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP, signal.SIGINT, signal.SIGUSR2)


class Result(NamedTuple):
    state: TrialState
    scores: Scores | None = None
    error: Exception | None = None


class TrialRun:
    """
    Args:
        to_beat: It saves its best step only if that is ahead of each of these in some objective.
        on_row: Is given each epoch's metrics.
    """

    def __init__(
        self,
        trial: Trial,
        stored: FrozenTrial,
        params: Params,
        training: Training,
        pruning: Pruning,
        to_beat: Sequence[Scores],
        on_row: Callable[[Mapping[str, Any]], object],
    ) -> None:
        self.trial, self._params, self._training = trial, params, training
        self._settings, self._task = training.settings, training.settings.task
        self._pruning, self._to_beat, self._on_row = pruning, to_beat, on_row
        self._is_baseline = is_baseline(stored)
        self._judge = Judge(trial, stored, training, pruning, is_first=not to_beat)
        self._resumption = Resumption(trial, training)
        self.seconds = 0.0  # As last stored, for its cost.
        self.worker: int | None = None
        self._prepare_attempt()

    def _prepare_attempt(self) -> None:
        """The first, or another if the run could not go on from its checkpoint."""
        training, settings, number = self._training, self._settings, self.trial.number
        folder = trial_folder(training.folder, number)
        run = training.run_of(self._params, self._resumption.seed, folder)
        launch = training.project.launch(run)  # The task's kind makes a program of the parameters.
        is_saved = settings.checkpoint_every is not None
        job = replace(
            launch.job,
            measures=[name for name in launch.job.measures if not self._is_logged_late(name)],
            best=str(checkpoint_path(training.folder, number)),
            latest=str(resume_path(training.folder, number)),
            every=settings.checkpoint_every,
            resumes=self._resumption.resumes,
            only_first_batch=self._resumption.is_probing,
            # Only a timeout stops the baseline, and the next command takes it up again.
            keeps_stopped_run=self._pruning.pauses or (is_saved and self._is_baseline),
        )
        choice = self._study_series()
        reading = Reading(wanted(self._task), choice, folder, hasty=settings.trial_mode)

        # The same may have run before it was clear which number is the score, or what is searched.
        words = [word.replace(job.folder, "") for word in launch.arguments]
        self._kept = KeptRuns(settings, training.sources, [words, launch.folder, self._params])
        self._replayed = self._kept.current() if choice is None else None
        first = training.first_run if self._is_baseline and not settings.trial_mode else None
        self.attempt = Attempt(training, replace(launch, job=job), reading, self._replayed or first)

        self._best, self._paid_before = BestStep(self._task), self.seconds
        self._began: float | None = None
        self._has_fit = False  # Whether a Lightning fit has sent a step, and so waits for verdicts.
        self._decided: Result | None = None  # By us, while it was running.
        self._ended: Ended | None = None
        self._final = Final({}, [], 0.0, [])
        self._repeated: dict[int, float] = {}
        self._length: int | None = None
        # Printed steps wait here while a Lightning fit may send exact ones, as a resumed one will.
        self._held: list[ReadStep] | None = [] if job.resumes else None

    def take(self, news: News) -> None:
        match news:
            case Began(worker):
                self.worker, self._began = worker, clock.now()
                self._store(keys.WORKER, self._training.seat(worker))
            case ReadStep() if self._held is not None:
                self._held.append(news)
            case ReadStep() if not self._has_fit and not self.attempt.is_stopped:
                self._take_read_step(news)
            case protocol.Step():
                self.attempt.answer(self._verdict_on(news))
            case protocol.Following(True):
                self._held = []
            case protocol.Following(False):
                held, self._held = self._held or [], None
                for step in held:
                    self.take(step)
            case protocol.Length(steps):
                self._length = steps
            case Final():
                self._final = news
                self._best.fill_in(news)
                self._store_best()
            case protocol.Row(row):
                self._on_row(row)
            case protocol.Attribute(key, value):
                self._store_for_reports(key, value)
            case protocol.Saved(seconds):
                self._charge(seconds)  # If it is killed, it has paid for what its retry keeps.
                self._store(keys.WAS_SAVED, True)
            case protocol.Resumed(memo, is_exact):
                self._go_on_from(memo, is_exact)
            case protocol.Unwritable(error):
                self._pruning.stop_pausing(f"A checkpoint could not be written ({error}).")
            case protocol.Notice(text):
                say_once(text)
            case Ended():
                self._ended = news
            case Gone(_, seconds):  # A runner's own count leaves out what it pays only once.
                own = self._ended.seconds if self._ended and not self._task.is_command else 0
                self._store_cost(own or seconds)

    def watch_the_time(self) -> None:
        """The clock of ``trial_timeout`` stands still while the database is away."""
        if self._began is None or self.attempt.is_stopped or self.attempt.running_for is None:
            return
        limit, seconds = self._settings.trial_timeout, clock.now() - self._began
        if limit is not None and seconds > limit:
            self._store_cost(seconds)
            error = RunFailedError(f"it ran for longer than trial_timeout={limit:g}")
            self._stop(Result(TrialState.FAIL, error=error))
        # A Lightning fit is stopped at its next step, where it can be saved.
        elif self._task.is_command and not self._has_fit and self._judge.is_out_of_time():
            self._stop(Result(TrialState.PRUNED))

    def end(self, gone: Gone) -> Result | None:
        """None if the trial needs another attempt, which is then ready."""
        self.take(gone)
        attempt, ended = self.attempt, self._ended
        if self._replayed is not None and gone.status == 0:  # Its files are this trial's now.
            shutil.rmtree(self._replayed.folder, ignore_errors=True)
        if attempt.files.error is not None:
            return Result(TrialState.FAIL, error=attempt.files.error)
        if self._decided is not None:
            if self._task.is_command and not self._judge.last_step:  # A first run's were held back.
                for step in attempt.reading.end(is_whole=False).steps:
                    self._report(step)
            return self._decided
        if ended is not None and self._resumption.starts_again_after(ended):
            self._prepare_attempt()
            return None
        try:
            self._raise_any_failure(gone.status)
            if ended is not None and ended.state == "stopped":
                return Result(TrialState.PRUNED)
            return Result(TrialState.COMPLETE, self._scores())
        except UnclearScoreError as error:
            lacks = asked_by(self._task) if error.is_missing else None
            kept = self._kept.add(attempt.folder, gone.seconds, attempt.options, lacks)
            place = f"The run is kept for that, and its output is in {path_text(kept.folder)}"
            return Result(TrialState.FAIL, error=TuneError(f"{error}\n{place}/output.log"))
        except (RunFailedError, TuneError) as error:
            return Result(TrialState.FAIL, error=error)

    # While it runs.

    def _take_read_step(self, step: ReadStep) -> None:
        """From a command's output. The command goes on meanwhile."""
        self._report(step)
        if self.attempt.running_for is None:
            return  # Nothing is saved by stopping it now.
        self._charge(at_least=_COST_SECONDS)
        if self._settings.trial_mode and step.number >= SMOKE_EPOCHS:
            if step.values.keys() >= set(self._task.printed_metrics):
                self.attempt.stop()  # It counts as finished.
        elif self._judge.should_stop(step.values):
            self._stop(Result(TrialState.PRUNED))
            self._judge.constraints.store(step.values)

    def _report(self, step: ReadStep) -> None:
        self._judge.report(step.number, step.values)
        self._on_row({**step.values, "epoch": step.number})

    def _verdict_on(self, step: protocol.Step) -> Verdict:
        """From a Lightning fit, which waits for it."""
        judge, best = self._judge, self._best
        if not self._has_fit:
            self._has_fit = True
            judge.note_length(self._length)
        is_best = best.add(step)
        self._store_best()
        self._charge(step.seconds, at_least=_COST_SECONDS)
        number, stop = judge.step_at(step.done), False
        repeated, self._repeated = self._repeated, {}
        # If that was the run's first step, a second report would make this a run of its own.
        if number > judge.last_step and repeated.get(number) != step.metrics[self._task.metric]:
            judge.report(number, step.metrics)
            stop = not step.is_last and judge.should_stop(step.metrics)
        memo = {"best": best.of_fit[0], "step": max(number, judge.last_step)}
        return Verdict(stop, is_best and self._leads(), memo)

    def _leads(self) -> bool:
        """Whether its best step may be the answer. Most trials write no checkpoint."""
        metrics = self._best.metrics
        scores = [metrics.get(name, math.nan) for name in self._task.metrics]
        # Until a run has finished, the module may yet replace a value that the runner measured.
        is_open = not self._to_beat and bool(self._best.measured)
        excesses = self._judge.constraints.excesses(metrics).values()
        is_feasible = is_open or all(excess <= 0 for excess in excesses)
        return is_feasible and not is_beaten(scores, self._to_beat, self._task.signs)

    def _go_on_from(self, memo: dict[str, Any] | None, is_exact: bool) -> None:
        if memo is not None:  # Only a program's first fit is ever resumed.
            self._best.of_fit[0], self._judge.last_step = memo["best"], memo["step"]
            self._store_best()
        study = self.trial.study
        self._repeated = history_of(study, storage.stored_trial(study, self.trial)).reports
        if not is_exact:
            self._store(keys.MAY_DRAW_OTHERWISE, True)

    def _stop(self, result: Result) -> None:
        self._decided = result
        self.attempt.stop()

    # Once it is gone.

    def _raise_any_failure(self, status: int | None) -> None:
        match self._ended:
            case Ended("refused", key=key, error=error):
                raise TuneError(f"{self._task.source}: {key}: {error}")
            case Ended("disk_full", error=error):
                raise DiskFullError(error)
            case Ended("lost", error=error):
                raise RunLostError(error, self._details())
            case Ended("failed" | "misfit", error=error, where=where):
                raise RunFailedError(error, where=where)
            case None if not self._task.is_command:
                raise RunLostError(f"its process {fate(status or 0)}", self._details())
            case None if status and not self.attempt.is_stopped:
                cause, last = f"the command {fate(status)}", self.attempt.reading.last_lines[-1:]
                if -status in _KILLS or status - 128 in _KILLS:  # The second is a shell's way.
                    raise RunLostError(cause, self._details())
                raise RunFailedError(": ".join([cause, *map(str.strip, last)]), self._details())

    def _details(self) -> list[str]:
        lines = self.attempt.reading.last_lines
        shown = ["Its last lines:", *(f"  {line}" for line in lines)] if lines else []
        log = f"All its output is in {self.attempt.folder}/output.log"
        return [*shown, *[log] * self._task.is_command]

    def _scores(self) -> Scores:
        """Of a run that has come to its end."""
        task, metrics = self._task, self._best.metrics
        if (last := self._best.diverged_to) is not None:
            step = self._judge.last_step
            raise RunFailedError(f"it diverged: {task.metric} was {last} at its last step, {step}")
        if task.is_command and not (self._has_fit and metrics.keys() >= {*task.printed_metrics}):
            metrics = self._read_to_the_end() | (metrics if self._has_fit else {})
            self._judge.constraints.store(metrics)
        for name in task.printed_metrics:
            if name not in metrics:
                raise self._missing(name)
            if name in task.metrics and math.isnan(metrics[name]):
                raise RunFailedError(f"{name} was NaN")
        return [metrics[name] for name in task.metrics]

    def _read_to_the_end(self) -> dict[str, float]:
        reading, is_whole = self.attempt.reading, not self.attempt.is_stopped
        if self._pruning.pauses and not self._has_fit:
            self._pruning.stop_pausing("The command has no Lightning fit that could be saved.")
        reading.settle(self._study_series())
        result = reading.end(is_whole)
        if result.choice is not None:
            storage.set_study_attr(self.trial.study, keys.STUDY_SERIES, result.choice)
            print("\n".join(result.notice), flush=True)
        if result.remark:
            say_once(f"In trial {self.trial.number}, {result.remark}", topic="noise")
        for step in result.steps if is_whole and not self._has_fit else ():
            self._report(step)
        if result.failure:
            raise RunFailedError(result.failure, self._details())
        return result.values

    def _missing(self, metric: str) -> TuneError:
        key = "metric" if metric in self._task.metrics else f"constraints.{metric}"
        obstacle = self._final.obstacle if metric in protocol.MEASURED else None
        cause = f", and it cannot be measured: {obstacle}" if obstacle else ""
        return TuneError(
            f"{self._task.source}: {key}: the module does not log {metric!r}{cause}. "
            f"It logs: {', '.join(sorted(self._final.logged)) or 'nothing'}."
        )

    # What it stores beside its steps.

    def _study_series(self) -> dict[str, Any] | None:
        """Which series of the output are the scores. Confirming runs use their search's."""
        study, search = self.trial.study, self._training.confirms
        series = storage.study_attrs(study).get(keys.STUDY_SERIES)
        if series is None and search is not None:
            study = load_study(search, self._training.database)
            return storage.study_attrs(study).get(keys.STUDY_SERIES)
        return series

    def _is_logged_late(self, metric: str) -> bool:
        trials = storage.all_trials(self.trial.study)
        return any(keys.LOGS_LATE + metric in trial.system_attrs for trial in trials)

    def _store_best(self) -> None:
        self._judge.constraints.store(self._best.metrics)
        while self._best.logged_late:  # So that later runs wait for the module's own value.
            self._store(keys.LOGS_LATE + self._best.logged_late.pop(), True)

    def _charge(self, runners_seconds: float = 0.0, at_least: float = 0.0) -> None:
        """Store the cost so far, if it has grown by so much."""
        seconds = (self.attempt.running_for or 0) if self._task.is_command else runners_seconds
        if self._paid_before + seconds > self.seconds + at_least:
            self._store_cost(seconds)

    def _store_cost(self, attempts_seconds: float) -> None:
        self.seconds = max(self._paid_before + attempts_seconds, self.seconds)
        self.trial.set_user_attr(keys.COST, self.seconds * self._settings.devices)

    def _store_for_reports(self, key: str, value: Any) -> None:
        try:
            self._store(key, value)
        except StorageInternalError as error:
            say_once(f"The storage refused {key} ({error}). The trial goes on.", topic=key)

    def _store(self, key: str, value: Any) -> None:
        storage.set_system_attr(self.trial.study, self.trial, key, value)
