"""What a running search shows. It is read from the study, so other commands' trials show too."""

import math
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import optuna
from optuna.exceptions import StorageInternalError
from optuna.trial import FrozenTrial, TrialState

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
from optuna_caboil.tune.output.screen import Screen, open_screen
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
from optuna_caboil.tune.storage.heartbeats import beating

_REFRESH_SECONDS = 1.0  # Reading the study takes processor time from the workers.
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
def showing_progress(training: Training, study: optuna.Study) -> Iterator[None]:
    with open_screen(is_shared=training.settings.runs_beside_others) as screen:
        progress = _Progress(training, study, screen)
        try:
            with beating(_REFRESH_SECONDS, progress.update):
                yield
        finally:
            with suppress(StorageInternalError):  # The search meets it too, and explains it.
                progress.update()


class _Progress:
    def __init__(self, training: Training, study: optuna.Study, screen: Screen) -> None:
        self._training, self._study, self._screen = training, study, screen
        self._table = LiveTable(training, study) if screen.is_live else None
        self._told = {trial.number: trial for trial in _ended(storage.all_trials(study))}

    def update(self) -> None:
        trials = storage.all_trials(self._study)
        if news := {trial.number for trial in _ended(trials)} - self._told.keys():
            for row in read_table(self._study, trials).rows:
                if row.trial.number in news:
                    self._tell(row)
        if self._table is not None:
            self._screen.draw(self._table.of(trials))

    def _tell(self, row: Row) -> None:
        training, trial = self._training, row.trial
        is_best = training.confirms is None and is_new_best(
            self._study, trial, [*self._told.values()]
        )
        self._told[trial.number] = trial
        line = trial_line(training.settings.task, row, is_best=is_best)
        if training.settings.runs_beside_others:
            line = f"{printable(training.study_name)}: {line}"
        self._screen.say(line, _NEW_BEST if is_best else _STYLES.get(state_of(trial), ""))


def is_new_best(study: optuna.Study, trial: FrozenTrial, before: Sequence[FrozenTrial]) -> bool:
    if trial.state != TrialState.COMPLETE:
        return False
    front = front_trials(study, sorted([*before, trial], key=lambda each: each.number))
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
