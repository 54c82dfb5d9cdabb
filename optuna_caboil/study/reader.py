"""Reads stored trials into the search's history."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models.space import Space
from optuna_caboil.policy.agreement import Likeness
from optuna_caboil.policy.history import History
from optuna_caboil.policy.pausing import Pause, resume_cost_in_steps
from optuna_caboil.policy.runs import Run
from optuna_caboil.study import costs, keys
from optuna_caboil.study.distributions import spanning_axis
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.spans import Span
from optuna_caboil.study.trials import (
    earlier_attempts,
    numbered,
    parameter_order,
    to_run,
    was_lost,
)

# A parameter's range is the span of those that it was last asked with.
_RANGES_KEPT = 6


class _Entry(NamedTuple):
    number: int
    ended_at: datetime | None
    run: Run | None
    charge: costs.Charge
    retries: Sequence[int]
    continues: Sequence[int]  # The earlier trials of its run.
    pause: Pause | None
    failed_unexplained: bool  # As after Ctrl-C. The application stores its trials' errors.


class Reader:
    """Converts each ended trial of one study once.

    Args:
        sign: 1 to maximise, -1 to minimise.
        notices: None for a study that is over, whose faults can no longer be mended.
    """

    def __init__(
        self,
        sign: float,
        fidelity: str | None,
        max_steps: int | None,
        notices: Notices | None,
        resumable: bool = False,
    ) -> None:
        self.sign, self._resumable = sign, resumable
        self._fidelity, self._max_steps, self._notices = fidelity, max_steps, notices
        self._ended: dict[int, _Entry] = {}
        self._latest: History | None = None
        self._asked: dict[str, deque[BaseDistribution]] = {}

    def distributions(self) -> dict[str, BaseDistribution]:
        """The latest distribution of every parameter, in the order in which they were met."""
        return {name: asked[-1] for name, asked in self._asked.items()}

    def read(self, trials: Sequence[FrozenTrial], budget: float | None) -> History:
        by_number = numbered(trials)
        entries = [self._entry(trial, by_number) for trial in trials]
        excused = _first_failures_to_resume(entries)
        resumed = [e for e in entries if e.continues and e.run and e.ended_at]
        resumed = [entry for entry in resumed if entry.number not in excused]
        # A trial speaks through the one that runs it again, or that has taken its run further.
        replaced = {number for entry in entries for number in entry.retries} | excused
        replaced.update(number for entry in resumed for number in entry.continues)
        runs = [entry.run for entry in entries if entry.run and entry.number not in replaced]
        tally = costs.tally([entry.charge for entry in entries])
        if self._notices and tally.has_estimates:
            self._notices.costs_are_estimated()
        paid = dict(zip(by_number, tally.paid, strict=True))
        paid |= {
            e.number: costs.summed([paid[n] for n in (*e.continues, e.number)]) for e in resumed
        }
        pauses = [entry.pause for entry in entries if entry.pause] if self._resumable else None
        history = History(
            self._space(),
            runs,
            {number: cost for number, cost in paid.items() if cost is not None},
            self._max_steps,
            math.inf if budget is None else budget - tally.total,
            n_earlier=sum(trial.state != TrialState.WAITING for trial in trials),
            earlier=self._latest,
            resume_steps=math.inf if pauses is None else resume_cost_in_steps(pauses),
        )
        self._latest = history
        if self._notices:
            self._check(history, self._notices)
        return history

    def _entry(self, trial: FrozenTrial, by_number: Mapping[int, FrozenTrial]) -> _Entry:
        entry = self._ended.get(trial.number)
        if entry is not None and entry.ended_at == trial.datetime_complete:
            return entry
        span = Span.of(trial, by_number)
        entry = _Entry(
            trial.number,
            trial.datetime_complete,
            self._run(span),
            costs.Charge.of(trial),
            earlier_attempts(trial),
            [earlier.number for earlier in span.trials[:-1]],
            self._pause(span),
            trial.state == TrialState.FAIL and keys.ERROR not in trial.user_attrs,
        )
        if trial.state.is_finished():
            self._ended[trial.number] = entry
            self.check_cost(trial)
        return entry

    def _pause(self, span: Span) -> Pause | None:
        trial = span.trials[-1]
        was_offered = keys.CONTINUES in trial.system_attrs and bool(trial.intermediate_values)
        if not was_offered and keys.PAUSED not in trial.system_attrs:
            return None
        went_on = len(span.trials) > 1 if was_offered else None
        return Pause(costs.overhead_steps(trial), went_on)

    def _run(self, span: Span) -> Run | None:
        trial = span.trials[-1]
        if trial.state == TrialState.WAITING:
            return None
        ended = trial.state.is_finished()
        for name in parameter_order(trial):
            distribution = trial.distributions[name]
            if ended or name not in self._asked:
                self._asked.setdefault(name, deque(maxlen=_RANGES_KEPT)).append(distribution)
        run = to_run(span, self.sign)
        # If its retry is lost too, the configuration may be what kills a worker.
        is_blameless = was_lost(trial) and not earlier_attempts(trial)
        return run if run.config and not is_blameless else None

    def _space(self) -> Space:
        axes = {name: spanning_axis(asked) for name, asked in self._asked.items()}
        numeric = self._fidelity in axes and not axes[self._fidelity].categorical
        return Space(axes, self._fidelity if numeric else None)

    def check_cost(self, trial: FrozenTrial) -> None:
        if self._notices and costs.supplies_cost(trial) and costs.supplied_cost(trial) is None:
            self._notices.warn_once(
                f"cost {trial.number}",
                f"Trial {trial.number} has cost={trial.user_attrs[keys.COST]!r}, so its cost is "
                "left out of the model. Set the user attribute 'cost' to a finite number of at "
                "least 0.",
            )

    def _check(self, history: History, notices: Notices) -> None:
        if self._fidelity is not None and history.finished and history.space.fidelity is None:
            notices.warn_once(
                "fidelity",
                f"fidelity={self._fidelity!r}, but the objective asks for no such numeric "
                f"parameter (it asks for {history.space.names}), so the sampler cannot choose run "
                f"lengths. Call trial.suggest_int({self._fidelity!r}, low, high) or suggest_float, "
                "or leave fidelity out.",
            )
        if self._max_steps is not None and history.full_steps != self._max_steps:
            notices.warn_once(
                "max_steps",
                f"CABOILPruner has max_steps={self._max_steps}, but runs report up to step "
                f"{history.full_steps:g}, so it goes by that. Give max_steps in the steps of "
                "trial.report(), or leave it out.",
            )
        if history.agreement.likeness is Likeness.OTHER_METRIC:
            notices.warn_once(
                "curves",
                "The values given to trial.report() do not agree with those that the objective "
                "returns, so the curves are ignored and CABOILPruner stops only diverged runs. "
                "Report the metric that you return.",
            )


def _first_failures_to_resume(entries: Sequence[_Entry]) -> set[int]:
    """Such a failure may have been an interruption, so its run stays paused for one more try."""
    failed = [entry for entry in entries if entry.continues and entry.failed_unexplained]
    return set({entry.continues[-1]: entry.number for entry in reversed(failed)}.values())
