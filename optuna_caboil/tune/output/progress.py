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
from rich.console import Console
from rich.live import Live
from rich.text import Text

from optuna_caboil.analysis.records import (
    FAILED,
    FINISHED,
    INTERRUPTED,
    STOPPED,
    state_of,
    values_of,
)
from optuna_caboil.analysis.text import printable
from optuna_caboil.study import keys, storage
from optuna_caboil.study.resumption import continued
from optuna_caboil.study.table import Row, read_table
from optuna_caboil.study.trials import broken_by, has_score, is_baseline, is_confirming, params_of
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune.config.task import Task
from optuna_caboil.tune.output.live_table import LiveTable
from optuna_caboil.tune.output.words import (
    params_text,
    path_text,
    score_text,
    table_text,
    time_text,
    value_text,
)
from optuna_caboil.tune.search.start.enqueued import is_users
from optuna_caboil.tune.search.training import Training

_REFRESH_SECONDS = 0.5  # Reading the study takes processor time from the workers.
_STYLES = {STOPPED: "dim", FAILED: "red", INTERRUPTED: "yellow"}
_NEW_BEST = "bold green"


def introduce(training: Training) -> None:
    rows = {
        "Study": printable(training.study_name),
        "Folder": path_text(training.folder),
        "Dashboard": shlex.join(["optuna-dashboard", training.settings.storage]),
    }
    print(table_text(rows), end="\n\n", file=sys.stderr, flush=True)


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
        self._table = LiveTable(training, study) if live else None
        self._told = {trial.number: trial for trial in _ended(storage.all_trials(study))}
        self._next_refresh = 0.0

    def refresh(self) -> None:
        if time.monotonic() >= self._next_refresh:
            self.update()

    def update(self) -> None:
        self._next_refresh = time.monotonic() + _REFRESH_SECONDS
        trials = storage.all_trials(self._study)
        if news := {trial.number for trial in _ended(trials)} - self._told.keys():
            for row in read_table(self._study, trials).rows:
                if row.trial.number in news:
                    self._tell(row)
        if self._live and self._table:
            self._live.update(self._table.of(trials), refresh=True)

    def _tell(self, row: Row) -> None:
        training, trial = self._training, row.trial
        self._told[trial.number] = trial
        is_best = self._is_new_best(trial)
        line = trial_line(training.settings.task, row, is_best=is_best)
        if training.settings.runs_beside_others:
            line = f"{printable(training.study_name)}: {line}"
        if self._live is None:  # One write, as a sweep's jobs may share the stream.
            print(f"{line}\n", end="", file=sys.stderr, flush=True)
        else:
            style = _NEW_BEST if is_best else _STYLES.get(state_of(trial), "")
            self._live.console.print(Text(line, style), soft_wrap=True)

    def _is_new_best(self, trial: FrozenTrial) -> bool:
        if self._training.confirms is not None or trial.state != TrialState.COMPLETE:
            return False
        front = front_trials(self._study, [self._told[number] for number in sorted(self._told)])
        return any(member.number == trial.number for member in front)


def trial_line(task: Task, row: Row, *, is_best: bool) -> str:
    """How a trial ended, what it cost, its parameters, and what else there is to know."""
    trial, state = row.trial, state_of(row.trial)
    subject, params = f"Trial {trial.number}", params_of(trial)
    if note := trial.user_attrs.get(keys.CONFIRMING):
        subject, params = f"A confirming run of trial {note['trial']}", {"seed": note["seed"]}
    if state in (FINISHED, STOPPED):
        is_scored = has_score(trial) or not math.isnan(row.score)
        result = score_text(task, values_of(row.history, task.signs)) if is_scored else "no score"
    else:
        result = value_text(trial.user_attrs.get(keys.ERROR, "cut off before its end"))
    praise = " (on the front)" if task.has_front else " (new best)"
    parts = [
        f"{subject} {state}: {result}{praise * is_best}",
        row.cost is not None and time_text(row.cost),
        params_text(params),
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
        yield from (f"breaks {limit}" for limit in broken_by(trial))


def _ended(trials: Sequence[FrozenTrial]) -> list[FrozenTrial]:
    return [trial for trial in trials if trial.state.is_finished()]
