"""The one reading of a stored study: a row for each trial, and the runs that they make up.

The samplers, the pruner, the budgets, the command and the report all go by it. It loads no torch.
"""

import math
import threading
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple
from weakref import WeakKeyDictionary

from optuna.distributions import BaseDistribution
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.agreement import Agreement, agreement
from optuna_caboil.models.run import Run
from optuna_caboil.models.runs import Runs
from optuna_caboil.models.space import Axis, Space
from optuna_caboil.study import costs, keys, storage
from optuna_caboil.study.distributions import AskedRanges
from optuna_caboil.study.resumption import RunHistory
from optuna_caboil.study.trials import (
    earlier_attempts,
    numbered,
    own_params,
    parameter_order,
    retried,
    signs_of,
    to_run,
    was_lost,
)


class Row(NamedTuple):
    """A trial that has begun, and its run up to that trial's end."""

    trial: FrozenTrial
    run: Run
    history: RunHistory
    score: float  # The first objective's, in its own direction. NaN if it does not count.
    cost: float | None  # What this trial paid.
    cost_is_estimate: bool
    run_cost: float | None  # What its run's trials paid.
    continued_by: int | None


class _Entry(NamedTuple):
    """What one trial says, which no longer changes once it has ended."""

    trial: FrozenTrial
    run: Run
    history: RunHistory
    charge: costs.Charge
    teaches: bool  # Whether its outcome says anything of its parameters.


class Table:
    """A study at one moment."""

    def __init__(self, reader: "Reader", entries: Sequence[_Entry], retried: set[int]) -> None:
        self._reader, self._entries, self._retried = reader, entries, retried
        self.tally = costs.tally([entry.charge for entry in entries])

    @cached_property
    def agreement(self) -> Agreement:
        return agreement([entry.run for entry in self._entries])

    @cached_property
    def continued_by(self) -> dict[int, int]:
        """For each trial whose run went on, the trial that took it further.

        The first to fail without an error does not count: that may have been an interruption.
        """
        successors, excused = dict[int, int](), set[int]()
        for entry in (entry for entry in self._entries if len(entry.history.trials) > 1):
            *earlier, trial = (piece.number for piece in entry.history.trials)
            failed = entry.trial.state == TrialState.FAIL
            if failed and keys.ERROR not in entry.trial.user_attrs and earlier[-1] not in excused:
                excused.add(earlier[-1])
            else:
                successors |= zip(earlier, [*earlier[1:], trial], strict=True)
        return successors

    @cached_property
    def rows(self) -> list[Row]:
        """In the order in which the trials ended."""
        paid = dict(zip((e.trial.number for e in self._entries), self.tally.costs, strict=True))
        rows = [
            Row(
                trial,
                run,
                history,
                self._reader.signs[0] * self.agreement.score(run),
                paid[trial.number],
                estimate is not None,
                costs.summed([paid.get(piece.number) for piece in history.trials]),
                self.continued_by.get(trial.number),
            )
            for (trial, run, history, *_), estimate in zip(
                self._entries, self.tally.estimated, strict=True
            )
        ]
        return sorted(rows, key=lambda row: row.trial.datetime_complete or datetime.max)

    @property
    def with_bad_costs(self) -> list[FrozenTrial]:
        unreadable = (e for e in self._entries if e.charge.supplied and e.charge.amount is None)
        return [entry.trial for entry in unreadable if entry.trial.state.is_finished()]

    def standing(self, state: TrialState) -> list[Row]:
        """The runs whose latest trial is in this state."""
        return [row for row in self.rows if row.trial.state == state and row.continued_by is None]

    def runs(
        self, fidelity: str | None = None, max_steps: int | None = None, budget: float | None = None
    ) -> Runs:
        """Of the first objective."""
        return self.objectives(fidelity, max_steps, budget)[0]

    def objectives(
        self, fidelity: str | None = None, max_steps: int | None = None, budget: float | None = None
    ) -> list[Runs]:
        """Each run once for each objective, for the models."""
        entries, reader = self._entries, self._reader
        paid = dict(zip((entry.trial.number for entry in entries), self.tally.paid, strict=True))
        running = {e.trial.number for e in entries if e.trial.state == TrialState.RUNNING}
        # A trial speaks through the one that runs it again, or that has taken its run further. A
        # running successor may be dead, which `Runs` sees to.
        silent = self._retried | {n for n, by in self.continued_by.items() if by not in running}
        whole = dict(paid)
        for entry in (entry for entry in entries if len(entry.history.trials) > 1):
            *_, earlier, number = numbers = [piece.number for piece in entry.history.trials]
            whole[number] = costs.summed([paid.get(piece) for piece in numbers])
            if self.continued_by.get(earlier) != number:
                silent.add(number)
        axes = reader.axes()
        is_numeric = fidelity in axes and not axes[fidelity].categorical
        space = Space(axes, fidelity if is_numeric else None, own_params(e.trial for e in entries))
        runs = [entry.run for entry in entries if entry.teaches and entry.run.number not in silent]
        known = {number: cost for number, cost in whole.items() if cost is not None}
        left = math.inf if budget is None else budget - self.tally.total
        reader.latest = latest = [
            Runs(space, [r.others[k - 1] for r in runs] if k else runs, known, max_steps, left, old)
            for k, old in zip_longest(range(len(reader.signs)), reader.latest)
        ]
        return latest


class Reader:
    """Converts each ended trial of one study once.

    Args:
        signs: For each objective, 1 to maximise or -1 to minimise.
    """

    def __init__(self, *signs: float) -> None:
        self.signs = signs
        self.latest: list[Runs] = []
        self._ended: dict[int, _Entry] = {}
        self._asked: dict[str, AskedRanges] = {}
        self._lock = threading.Lock()

    def distributions(self) -> dict[str, BaseDistribution]:
        """The latest distribution of every parameter, in the order in which they were met."""
        with self._lock:
            return {name: asked.latest for name, asked in self._asked.items()}

    def axes(self) -> dict[str, Axis]:
        with self._lock:
            return {name: asked.axis for name, asked in self._asked.items()}

    def read(self, trials: Sequence[FrozenTrial]) -> Table:
        by_number = numbered(trial for trial in trials if trial.state != TrialState.WAITING)
        with self._lock:
            entries = [self._entry(trial, by_number) for trial in by_number.values()]
        return Table(self, entries, retried(trials))

    def _entry(self, trial: FrozenTrial, by_number: Mapping[int, FrozenTrial]) -> _Entry:
        entry = self._ended.get(trial.number)
        if entry is not None and entry.trial.datetime_complete == trial.datetime_complete:
            return entry
        history, has_ended = RunHistory.of(trial, by_number), trial.state.is_finished()
        for name in parameter_order(trial):
            if has_ended or name not in self._asked:
                self._asked.setdefault(name, AskedRanges()).add(trial.distributions[name])
        run = to_run(history, self.signs)
        # If its retry is lost too, the configuration may be what kills a worker.
        teaches = bool(run.config) and (bool(earlier_attempts(trial)) or not was_lost(trial))
        entry = _Entry(trial, run, history, costs.Charge.of(trial), teaches)
        if has_ended:
            self._ended[trial.number] = entry
        return entry


_readers: WeakKeyDictionary[Study, Reader] = WeakKeyDictionary()


def read_table(study: Study, trials: Sequence[FrozenTrial] | None = None) -> Table:
    """Of all of the study's trials, or of these."""
    reader = _readers.setdefault(study, Reader(*signs_of(study)))
    return reader.read(storage.all_trials(study) if trials is None else trials)
