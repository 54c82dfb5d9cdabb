"""One trial from its parameters to its result, whatever kind of task it is of.

Its program runs in a child process, of which a worker's thread brings news. A run has finished only
if its runner says so, or if its command exits with 0 and has given its scores.
"""

import math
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
from optuna_caboil.tune.search.checkpoints import checkpoint_path, resume_path
from optuna_caboil.tune.search.resuming import Resumption
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.tasks.project import Params, Scores
from optuna_caboil.tune.trial.attempt import Attempt, Began, Gone, News, SourceRead
from optuna_caboil.tune.trial.best_step import BestStep
from optuna_caboil.tune.trial.fixed_files import FileWatch
from optuna_caboil.tune.trial.judge import Judge, Pruning
from optuna_caboil.tune.trial.kept import KeptRun
from optuna_caboil.tune.trial.reading import Reading, UnclearScoreError, wanted
from optuna_caboil.tune.trial.reading import Step as ReadStep
from optuna_caboil.tune.trial.reading.stored import choice_of, keep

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

    def next_attempt(self) -> Attempt:
        """The first, or another if the run could not go on from its checkpoint."""
        training, settings, number = self._training, self._settings, self.trial.number
        run = training.run(self._params, self._resumption.seed, number)
        launch = training.project.launch(run)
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
        asked, choice = wanted(self._task), choice_of(self.trial.study)
        reading = Reading(asked, choice, run.folder, hasty=settings.trial_mode)
        first = training.first_run if self._is_baseline else None
        identity = [training.sources.named, self._params]
        self._kept = KeptRun(settings.results_dir, launch, identity, asked, first)
        files = FileWatch(training.fixed_files, launch.folder, run.folder, launch.untapped)
        self.attempt = Attempt(replace(launch, job=job), reading, self._kept, files)
        self._best, self._paid_before = BestStep(self._task), self.seconds
        self._began: float | None = None
        self._has_steps = self._is_cut_short = False  # The first is of steps that wait for us.
        self._decided: Result | None = None  # By us, while it was running.
        self._ended: Ended | None = None
        self._final: Final | None = None
        self._repeated: dict[int, float] = {}
        self._length: int | None = None
        # While a command's fit may yet send exact ones. A run that goes on is sure to.
        self._held: list[ReadStep] | None = [] if job.resumes else None
        return self.attempt

    def take(self, news: News) -> None:
        """Any but the last."""
        match news:
            case Began(worker):
                self.worker, self._began = worker, clock.now()
                self._store(keys.WORKER, self._training.seat(worker))
            case SourceRead(path, mark):
                self._training.sources.add(path, mark, self.trial.study)
            case protocol.Following(True):
                self._held = []
            case protocol.Following(False):
                held, self._held = self._held or [], None
                for step in held:
                    self.take(step)
            case ReadStep() if self._held is not None:
                self._held.append(news)
            case ReadStep() if not self._has_steps and not self.attempt.is_stopped:
                self._take_read_step(news)
            case protocol.Length(steps):
                self._length = steps
            case protocol.Step():
                self.attempt.answer(self._verdict_on(news))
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
                self._stop_pausing(error)
            case protocol.Notice(text):
                say_once(text)
            case Ended():
                self._ended = news

    def watch_the_time(self) -> None:
        """The clock of ``trial_timeout`` stands still while the database is away."""
        if self._began is None or self.attempt.is_stopped or not self.attempt.is_running:
            return
        limit, seconds = self._settings.trial_timeout, clock.now() - self._began
        if limit is not None and seconds > limit:
            self._store_cost(self._paid_before + seconds)
            error = TimeoutError(f"it ran for longer than trial_timeout={limit:g}")
            self._stop(Result(TrialState.FAIL, error=error))
        # A Lightning fit is stopped at its next step, where it can be saved.
        elif self._task.is_command and not self._has_steps and self._judge.is_out_of_time():
            self._stop(Result(TrialState.PRUNED))

    def end(self, gone: Gone) -> Result | None:
        """None if the trial needs another attempt."""
        ended = self._ended
        self.pay(gone)
        if self.attempt.files.error is not None:
            return Result(TrialState.FAIL, error=self.attempt.files.error)
        if self._decided is not None:
            if self._task.is_command and not self._judge.last_step:  # A first run's were held back.
                for step in self.attempt.reading.end(is_whole=False).steps:
                    self._report(step)
            return self._decided
        if ended is not None and self._resumption.starts_again_after(ended):
            return None
        try:
            self._raise_any_failure(gone.status)
            if ended is not None and ended.state == "stopped":
                return Result(TrialState.PRUNED)
            return Result(TrialState.COMPLETE, self._scores())
        except UnclearScoreError as error:
            return Result(TrialState.FAIL, error=self._kept.keep(error, gone.seconds))
        except (RunFailedError, TuneError, FloatingPointError) as error:
            return Result(TrialState.FAIL, error=error)

    def pay(self, gone: Gone) -> None:
        """For the whole attempt. A runner leaves out what it pays only once."""
        own = self._ended.seconds if self._ended and not self._task.is_command else 0
        self._store_cost(max(self._paid_before + (own or gone.seconds), self.seconds))

    def _take_read_step(self, step: ReadStep) -> None:
        """From a command's output. The command goes on meanwhile."""
        self._report(step)
        if not self.attempt.is_running:
            return  # Nothing is saved by stopping it now.
        self._charge(at_least=_COST_SECONDS)
        if self._settings.trial_mode and step.number >= SMOKE_EPOCHS:
            if step.values.keys() >= set(self._task.printed_metrics):
                self._is_cut_short = True
                self.attempt.stop()
        elif self._judge.should_stop(step.values):
            self._stop(Result(TrialState.PRUNED))
            self._judge.constraints.store(step.values)

    def _report(self, step: ReadStep) -> None:
        self._judge.report(step.number, step.values)
        self._on_row({**step.values, "epoch": step.number})

    def _verdict_on(self, step: protocol.Step) -> Verdict:
        """The fit waits for it."""
        judge, best = self._judge, self._best
        if not self._has_steps:
            self._has_steps = True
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
        memo = {"best": best.metrics, "step": max(number, judge.last_step)}
        return Verdict(stop, is_best and self._leads(), memo)

    def _leads(self) -> bool:
        """Whether its best step may be the answer. Most trials write no checkpoint."""
        best = self._best
        excesses = self._judge.constraints.excesses(best.metrics).values()
        # Until a run has finished, the module may yet replace a value that the runner measured.
        is_open = not self._to_beat and bool(best.measured)
        is_feasible = is_open or all(excess <= 0 for excess in excesses)
        return is_feasible and not is_beaten(best.scores, self._to_beat, self._task.signs)

    def _go_on_from(self, memo: dict[str, Any] | None, is_exact: bool) -> None:
        if memo is not None:
            self._best.metrics, self._judge.last_step = memo["best"], memo["step"]
            self._store_best()
        study = self.trial.study
        self._repeated = history_of(study, storage.stored_trial(study, self.trial)).reports
        if not is_exact:
            self._store(keys.MAY_DRAW_OTHERWISE, True)

    def _stop_pausing(self, error: str) -> None:
        """Later checkpoints are still tried: the disk may get room again."""
        self._pruning.pauses = False
        pausing = " without pausing" if self._settings.pause else ""
        say_once(
            f"A checkpoint could not be written ({error}). The search goes on{pausing}, and a run "
            "that has none is trained from the start.",
            topic="unwritable",
        )

    def _stop(self, result: Result) -> None:
        self._decided = result
        self.attempt.stop()

    def _raise_any_failure(self, status: int | None) -> None:
        if (ended := self._ended) is not None:
            if ended.state == "refused":
                raise TuneError(f"{self._task.source}: {ended.key}: {ended.error}")
            if ended.state == "disk_full":
                raise DiskFullError(ended.error)
            if ended.state == "lost":
                raise RunLostError(ended.error, self._details())
            if ended.state in ("failed", "misfit"):
                raise RunFailedError(ended.error, where=ended.where)
        elif not self._task.is_command:
            raise RunLostError(f"its process {fate(status or 0)}", self._details())
        elif status and not self._is_cut_short:
            cause, last = f"the command {fate(status)}", self.attempt.reading.last_lines[-1:]
            if -status in _KILLS or status - 128 in _KILLS:  # The second is a shell's way.
                raise RunLostError(cause, self._details())
            raise RunFailedError(": ".join([cause, *map(str.strip, last)]), self._details())

    def _details(self) -> list[str]:
        lines = self.attempt.reading.last_lines
        shown = ["Its last lines:", *(f"  {line}" for line in lines)] if lines else []
        log = f"All its output is in {self.attempt.launch.job.folder}/output.log"
        return [*shown, *[log] * self._task.is_command]

    def _scores(self) -> Scores:
        """Of a run that has come to its end."""
        task = self._task
        metrics = self._read_to_the_end() if task.is_command else self._best.metrics
        for name in task.printed_metrics:
            if name not in metrics and (name != task.metric or not self._has_steps):
                raise self._missing(name)
        for name in task.metrics:
            if math.isnan(metrics.get(name, math.nan)):
                when = "never a number" if name == task.metric else "NaN"
                raise FloatingPointError(f"{name} was {when}")
        return [metrics[name] for name in task.metrics]

    def _read_to_the_end(self) -> dict[str, float]:
        if self._has_steps and self._best.metrics.keys() >= set(self._task.printed_metrics):
            return self._best.metrics  # Its Lightning fit has sent them all.
        if self._pruning.pauses and not self._has_steps:
            self._stop_pausing("the command has no Lightning fit that we could save")
        self.attempt.reading.settle(choice_of(self.trial.study))
        result = self.attempt.reading.end(is_whole=not self._is_cut_short)
        keep(self.trial, result)
        for step in () if self._has_steps or self._is_cut_short else result.steps:
            self._report(step)
        if result.failure:
            raise RunFailedError(result.failure, self._details())
        metrics = result.values | self._best.metrics if self._has_steps else result.values
        self._judge.constraints.store(metrics)
        return metrics

    def _missing(self, metric: str) -> TuneError:
        key = "metric" if metric in self._task.metrics else f"constraints.{metric}"
        final = self._final or Final({}, [], 0.0, [])
        obstacle = final.obstacle if metric in protocol.MEASURED else None
        cause = f", and it cannot be measured: {obstacle}" if obstacle else ""
        return TuneError(
            f"{self._task.source}: {key}: the module does not log {metric!r}{cause}. "
            f"It logs: {', '.join(sorted(final.logged)) or 'nothing'}."
        )

    def _is_logged_late(self, metric: str) -> bool:
        trials = storage.all_trials(self.trial.study)
        return any(keys.LOGS_LATE + metric in trial.system_attrs for trial in trials)

    def _store_best(self) -> None:
        self._judge.constraints.store(self._best.metrics)
        while self._best.logged_late:  # So that later runs wait for the module's own value.
            self._store(keys.LOGS_LATE + self._best.logged_late.pop(), True)

    def _charge(self, own_seconds: float = 0.0, at_least: float = 0.0) -> None:
        """Store the cost so far, if it has grown by so much."""
        seconds = self.attempt.seconds if self._task.is_command else own_seconds
        if self._paid_before + seconds > self.seconds + at_least:
            self._store_cost(self._paid_before + seconds)

    def _store_cost(self, seconds: float) -> None:
        self.seconds = seconds
        self.trial.set_user_attr(keys.COST, seconds * self._settings.devices)

    def _store_for_reports(self, key: str, value: Any) -> None:
        try:
            self._store(key, value)
        except StorageInternalError as error:
            say_once(f"The storage refused {key} ({error}). The trial goes on.", topic=key)

    def _store(self, key: str, value: Any) -> None:
        storage.set_system_attr(self.trial.study, self.trial, key, value)
