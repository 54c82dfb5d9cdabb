"""What a running search shows. It is read from the study, so other commands' trials show too."""

import math
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

import optuna
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, TrialState
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from optuna_caboil.analysis import records
from optuna_caboil.study import keys, storage
from optuna_caboil.study.reports import last_report
from optuna_caboil.study.resumption import continued
from optuna_caboil.study.table import Row, read_table
from optuna_caboil.study.trials import broken_by, has_score, is_baseline, is_confirming, params_of
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.output import words
from optuna_caboil.tune.output.words import score_text, searched_text, time_text, value_text
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.start.enqueued import is_users
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials
from optuna_caboil.tune.storage.studies import full_steps

_REFRESH_SECONDS = 0.5  # Reading the study takes processor time from the workers.
_STYLES = {records.STOPPED: "dim", records.FAILED: "red", records.INTERRUPTED: "yellow"}
_MOST_ROWS = 16


def introduce(training: Training) -> None:
    rows = {
        "Study": value_text(training.study_name),
        "Folder": words.path_text(training.folder),
        "Dashboard": shlex.join(["optuna-dashboard", training.settings.storage]),
    }
    print(words.table_text(rows), end="\n\n", file=sys.stderr, flush=True)


@contextmanager
def showing_progress(training: Training, study: optuna.Study) -> Iterator["Progress"]:
    """Lines on standard error and, on a terminal of our own, a live table below them."""
    is_terminal = os.isatty(2) and os.environ.get("TERM") not in ("dumb", "unknown")
    with ExitStack() as stack:
        live = None
        if is_terminal and not training.settings.runs_beside_others:
            # What we print meanwhile goes above the table. Children write to their logs.
            console, prints = Console(file=sys.stderr), os.isatty(1)
            live = Live(console=console, auto_refresh=False, transient=True, redirect_stdout=prints)
            stack.enter_context(live)
            console.show_cursor()  # Or a killed command would leave the shell without one.
        progress = Progress(training, study, live)
        try:
            yield progress
        finally:
            with suppress(StorageInternalError):  # The search meets it too, and explains it.
                progress.update()


class Progress:
    def __init__(self, training: Training, study: optuna.Study, live: Live | None) -> None:
        self._training, self._study, self._live = training, study, live
        self._settings, self._task = training.settings, training.settings.task
        self._told = {t.number for t in storage.all_trials(study) if t.state.is_finished()}
        self._next_refresh = 0.0
        is_shown = live is not None and training.confirms is not None
        self._confirming = ConfirmingRuns(study, training.folder) if is_shown else None

    def refresh(self) -> None:
        if time.monotonic() >= self._next_refresh:
            self.update()

    def update(self) -> None:
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        trials = storage.all_trials(self._study)
        if news := {trial.number for trial in trials if trial.state.is_finished()} - self._told:
            for row in read_table(self._study, trials).rows:
                if row.trial.number in news:
                    self._told.add(row.trial.number)
                    self._tell(row, [trial for trial in trials if trial.number in self._told])
        if self._live:
            # Every cell is a Text, as Rich would read markup in a string.
            shares, amounts = zip(*self._left(trials), strict=True)
            bar = ProgressBar(total=1, completed=1 - min(shares), width=20)
            limits = Table.grid(Column(), Column(no_wrap=True), padding=(0, 1))
            limits.add_row(bar, Text(f"Left: {', '.join(amounts)}"))
            best = Text(self._best(trials), "bold", no_wrap=True, overflow="ellipsis")
            self._live.update(Group(Text(), self._workers(trials), best, limits), refresh=True)

    def _tell(self, row: Row, so_far: Sequence[FrozenTrial]) -> None:
        may_lead = self._training.confirms is None and row.trial.state == TrialState.COMPLETE
        front = front_trials(self._study, so_far) if may_lead else []
        is_best = any(member.number == row.trial.number for member in front)
        line = _trial_line(self._task, row, is_best=is_best)
        if self._settings.runs_beside_others:
            line = f"{value_text(self._training.study_name)}: {line}"
        if self._live is None:  # One write, as a sweep's jobs may share the stream.
            print(f"{line}\n", end="", file=sys.stderr, flush=True)
        else:
            style = "bold green" if is_best else _STYLES.get(records.state_of(row.trial), "")
            self._live.console.print(Text(line, style), soft_wrap=True)

    def _workers(self, trials: Sequence[FrozenTrial]) -> Table:
        workers = self._settings.workers
        table = Table(box=None, pad_edge=False, expand=True, caption_justify="left")
        for title in ("Worker", "Trial", "Step", value_text(self._task.metric), "Time"):
            table.add_column(Text(title), no_wrap=True)
        table.add_column("Parameters", no_wrap=True, ratio=1)
        running = (trial for trial in trials if trial.state == TrialState.RUNNING)
        seats = {trial.system_attrs.get(keys.WORKER): trial for trial in running}
        steps = full_steps(self._study) or self._training.max_steps
        for index in range(min(workers, _MOST_ROWS)):
            trial = seats.get(self._training.seat(index))
            cells = ["waiting"] if trial is None else _cells(self._task, trial, steps)
            table.add_row(*map(Text, [str(index), *cells]))
        if workers > _MOST_ROWS:
            table.caption = f"and {workers - _MOST_ROWS} more workers"
        return table

    def _best(self, trials: Sequence[FrozenTrial]) -> str:
        if self._confirming is not None:
            return f"Confirming trials {', '.join(map(str, self._confirming.contenders))}"
        if not (front := front_trials(self._study, trials)):
            return "Best so far: none"
        score, other_end = (score_text(self._task, front[end].values) for end in (0, -1))
        if len(front) > 1:
            return f"Front of {len(front)} trials: from {other_end} to {score}"
        params = searched_text(self._task, params_of(front[0]))
        return f"Best so far: {score} in trial {front[0].number}, {params}".removesuffix(", ")

    def _left(self, trials: Sequence[FrozenTrial]) -> Iterator[tuple[float, str]]:
        """Of each limit: as a share, and in words."""
        settings = self._settings
        if self._confirming is not None:
            runs = len(self._confirming.wanted(settings.confirm))
            done = sum(map(len, self._confirming.ended().values()))
            yield runs / max(runs + done, 1), f"up to {runs} of {runs + done} runs"
        if total := settings.n_trials:
            count = max(total - sum(t.state.is_finished() for t in counted_trials(trials)), 0)
            yield count / total, f"{count} of {total} trials"
        if budget := settings.budget:
            seconds = max(budget - read_table(self._study, trials).tally.total, 0)
            yield seconds / budget, f"{time_text(seconds)} of the budget"
        if timeout := settings.timeout:
            seconds = max(self._training.deadline - time.time(), 0)
            yield seconds / timeout, f"{time_text(seconds)} until the timeout"


def _cells(task: Task, trial: FrozenTrial, full_steps: int | None) -> list[str]:
    note, last = trial.user_attrs.get(keys.CONFIRMING), last_report(trial)
    step = last[0] if last else 0
    return [
        str(note["trial"] if note else trial.number),
        f"{step}/{full_steps}" if full_steps else str(step),
        value_text(last[1][0]) if last else "",
        time_text(time.time() - trial.datetime_start.timestamp()) if trial.datetime_start else "",
        searched_text(task, note["params"] if note else params_of(trial)),
    ]


def _trial_line(task: Task, row: Row, *, is_best: bool) -> str:
    """How a trial ended, what it cost, its parameters, and what else there is to know."""
    trial, state = row.trial, records.state_of(row.trial)
    subject, params = f"Trial {trial.number}", params_of(trial)
    if note := trial.user_attrs.get(keys.CONFIRMING):
        subject, params = f"A confirming run of trial {note['trial']}", {"seed": note["seed"]}
    if state in (records.FINISHED, records.STOPPED):
        is_scored = has_score(trial) or not math.isnan(row.score)
        result = (
            score_text(task, records.values_of(row.history, task.signs))
            if is_scored
            else "no score"
        )
    else:
        result = value_text(trial.user_attrs.get(keys.ERROR, "it was cut off before its end"))
    praise = " (on the front)" if task.has_front else " (new best)"
    parts = [
        f"{subject} {state}: {result}{praise * is_best}",
        row.cost is not None and time_text(row.cost),
        searched_text(task, params),
        *map(value_text, _remarks(trial)),
    ]
    return " | ".join(part for part in parts if part)


def _remarks(trial: FrozenTrial) -> Iterator[str]:
    if is_baseline(trial):
        yield "baseline"
    if is_users(trial):
        yield "enqueued"
    if (earlier := continued(trial)) is not None and not is_confirming(trial):
        yield f"resumed from trial {earlier}"
    if trial.state == TrialState.PRUNED:
        # Only Optuna's MedianPruner gives no reason.
        yield trial.user_attrs.get(keys.STOP_REASON, "it is behind the median run")
    elif trial.state == TrialState.COMPLETE:
        yield from (f"breaks the constraint {limit}" for limit in broken_by(trial))
