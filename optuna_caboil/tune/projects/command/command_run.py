"""One run of a command, from its start to its score."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import optuna
from optuna.trial import Trial

from optuna_caboil.processes.children import fate
from optuna_caboil.processes.programs import Program
from optuna_caboil.study import keys
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.projects.command.metrics import MetricReader, names_in
from optuna_caboil.tune.projects.command.reporter import Reporter
from optuna_caboil.tune.tasks.project import (
    SMOKE_EPOCHS,
    Run,
    RunFailedError,
    Scores,
    TrialOptions,
)
from optuna_caboil.tune.trial.channel import Channel, Message, keeping_the_tap
from optuna_caboil.tune.trial.reading.transcript import Line, Transcript

LOG = "output.log"

_UNBUFFERED = {"PYTHONUNBUFFERED": "1"}
_COST_SECONDS = 1.0  # A running trial's cost is at most so much behind, or one step.
_MOST_NAMES = 40


class CommandRun:
    def __init__(
        self, task: Task, reader: MetricReader, run: Run, trial: Trial, options: TrialOptions
    ) -> None:
        self._task, self._reader, self._run, self._trial = task, reader, run, trial
        self._reporter = Reporter(trial, task, options)
        # From bars and summaries, which add no steps. They count if nothing else gives a metric.
        self._last_resort: dict[str, float] = {}
        self._printed: dict[str, None] = {}  # The latest names, while a wanted one is missing.
        self._charged = 0.0
        self.messages: list[Message] = []
        self._is_pruned = self._is_cut_short = False

    def train(self, arguments: Sequence[str], folder: Path) -> Scores:
        with (
            self._transcript() as transcript,
            closing(Channel()) as self._channel,
            closing(
                Program(keeping_the_tap(arguments), folder, _UNBUFFERED | self._channel.environment)
            ) as program,
        ):
            try:
                self._follow(program, transcript)
            finally:
                program.stop()
                for chunk in program.output():  # Or it would block on a full pipe as it ends.
                    transcript.add(*chunk)
                self._charge(program)
            status = 0 if self._is_cut_short else program.status
        reporter = self._reporter
        if not self._is_pruned and not status:
            reporter.note({k: v for k, v in self._last_resort.items() if k in reporter.unread})
        reporter.end()
        if self._is_pruned:
            raise optuna.TrialPruned(f"Stopped at step {reporter.steps}.")
        if status or reporter.unread:
            raise self._failure(status, transcript.last_lines)
        return reporter.scores

    def _follow(self, program: Program, transcript: Transcript) -> None:
        """Returns once the command has ended, or is to."""
        for chunk in program.output():
            self.messages += [message for _, message in self._channel.receive()]
            if self._read(transcript.add(*chunk), program):
                return
            if program.status is None and self._reporter.is_out_of_time():
                self._is_pruned = True
                return
        self.messages += [message for _, message in self._channel.receive()]
        self._read(transcript.end(), program)

    def _read(self, lines: Iterable[Line], program: Program) -> bool:
        """Returns whether the run is to end."""
        reporter = self._reporter
        for line in lines:
            values = self._reader.read(line.text)
            if reporter.unread:
                self._note_names(line.text)
                self._last_resort |= self._reader.read_summary(line.text)
            if line.is_bar:
                self._last_resort |= values
            # Nothing is saved by stopping a command that has ended.
            elif values and reporter.note(values) and program.status is None:
                if program.seconds > self._charged + _COST_SECONDS:
                    self._charge(program)
                if self._run.is_smoke_test and reporter.steps >= SMOKE_EPOCHS:
                    self._is_cut_short = not reporter.unread
                else:
                    self._is_pruned = reporter.should_stop()
                if self._is_pruned or self._is_cut_short:
                    return True
        return False

    def _note_names(self, line: str) -> None:
        """The latest are kept, as many scripts begin by printing their settings."""
        for name in names_in(line):
            self._printed[name] = self._printed.pop(name, None)
            if len(self._printed) > _MOST_NAMES:
                del self._printed[next(iter(self._printed))]

    def _charge(self, program: Program) -> None:
        self._charged = program.seconds
        self._trial.set_user_attr(keys.COST, self._charged * self._run.devices)

    def _failure(self, status: int | None, last_lines: list[str]) -> RunFailedError:
        unread, printed = self._reporter.unread, ", ".join(self._printed)
        if status:
            cause = f"the command {fate(status)}"
            cause += f": {last_lines[-1].strip()}" if last_lines else ""
        else:
            cause = f"the command did not print {' or '.join(unread)}"
            cause += f". It printed: {printed}" if printed else ""
        details = ["Its last lines:", *(f"  {line}" for line in last_lines)] if last_lines else []
        if status and unread and printed:
            details.append(f"The metrics that it printed: {printed}")
        if not status:
            details.append(
                f"A line such as '{unread[0]}: 0.5' is read, with no comma in the number. For "
                "other lines, give a pattern. Nothing is measured for a command."
            )
        return RunFailedError(cause, [*details, f"All its output is in {self._run.folder / LOG}"])

    @contextmanager
    def _transcript(self) -> Iterator[Transcript]:
        """It lies beside the run's folder until the end, as scripts may want that to be empty."""
        folder = self._run.folder
        beside = folder.with_name(f"{folder.name}.log")
        try:
            with closing(Transcript(beside)) as transcript:
                yield transcript
        finally:
            with suppress(OSError):
                folder.mkdir(exist_ok=True)
                if not (folder / LOG).exists():
                    beside.rename(folder / LOG)
