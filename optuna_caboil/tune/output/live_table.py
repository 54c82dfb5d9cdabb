"""What each worker is training, the best so far, and what is left of the limits."""

import time
from collections.abc import Iterator, Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState
from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.table import Column, Table
from rich.text import Text

from optuna_caboil.study import keys
from optuna_caboil.study.reports import last_report
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import params_of
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune.output.words import params_text, score_text, time_text, value_text
from optuna_caboil.tune.search.confirm.runs import ConfirmingRuns
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials
from optuna_caboil.tune.storage.studies import full_steps

_MOST_ROWS = 16
_BAR_WIDTH = 20


class LiveTable:
    """Every cell is a ``Text``, as Rich would read markup in a string."""

    def __init__(self, training: Training, study: optuna.Study) -> None:
        self._training, self._settings, self._study = training, training.settings, study
        self._confirming = (
            None if training.confirms is None else ConfirmingRuns(study, training.folder)
        )

    def of(self, trials: Sequence[FrozenTrial]) -> RenderableType:
        shares, amounts = zip(*self._left(trials), strict=True)
        bar = ProgressBar(total=1, completed=1 - min(shares), width=_BAR_WIDTH)
        limits = Table.grid(Column(), Column(no_wrap=True), padding=(0, 1))
        limits.add_row(bar, Text(f"Left: {', '.join(amounts)}"))
        best = Text(self._best(trials), "bold", no_wrap=True, overflow="ellipsis")
        return Group(Text(), self._workers(trials), best, limits)

    def _workers(self, trials: Sequence[FrozenTrial]) -> Table:
        workers = self._settings.workers
        table = Table(box=None, pad_edge=False, expand=True, caption_justify="left")
        for title in ("Worker", "Trial", "Step", value_text(self._settings.task.metric), "Time"):
            table.add_column(Text(title), no_wrap=True)
        table.add_column("Parameters", no_wrap=True, ratio=1)
        running = {
            t.system_attrs.get(keys.WORKER): t for t in trials if t.state == TrialState.RUNNING
        }
        steps = full_steps(self._study) or self._training.max_steps
        for index in range(min(workers, _MOST_ROWS)):
            trial = running.get(self._training.seat(index))
            cells = ["waiting"] if trial is None else _cells(trial, steps)
            table.add_row(*map(Text, [str(index), *cells]))
        if workers > _MOST_ROWS:
            table.caption = f"and {workers - _MOST_ROWS} more workers"
        return table

    def _best(self, trials: Sequence[FrozenTrial]) -> str:
        if self._confirming is not None:
            return f"Confirming trials {', '.join(map(str, self._confirming.contenders))}"
        if not (front := front_trials(self._study, trials)):
            return "Best so far: none"
        task, best = self._settings.task, front[0]
        score = score_text(task, best.values)
        if len(front) > 1:
            return f"Front of {len(front)}: from {score_text(task, front[-1].values)} to {score}"
        return f"Best so far: {score} in trial {best.number}, {params_text(params_of(best))}"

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


def _cells(trial: FrozenTrial, full_steps: int | None) -> list[str]:
    note, last = trial.user_attrs.get(keys.CONFIRMING), last_report(trial)
    step = last[0] if last else 0
    return [
        str(note["trial"] if note else trial.number),
        f"{step}/{full_steps}" if full_steps else str(step),
        value_text(last[1][0]) if last else "",
        time_text(time.time() - trial.datetime_start.timestamp()) if trial.datetime_start else "",
        params_text(note["params"] if note else params_of(trial)),
    ]
