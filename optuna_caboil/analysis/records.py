"""A stored study as plain records, for statistics and figures.

The wandb tracker and the dashboard's figures use this too, so it needs nothing from an extra.
A run may span several trials. What was spent, and when, is told by trial; all else by run.
"""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.front import Front
from optuna_caboil.models.agreement import Likeness, best_of
from optuna_caboil.study import keys, storage
from optuna_caboil.study.activity import Activity, activity_of
from optuna_caboil.study.costs import supplies_cost
from optuna_caboil.study.resumption import RunHistory
from optuna_caboil.study.table import Row, read_table
from optuna_caboil.study.trials import params_of, signs_of, was_lost
from optuna_caboil.study.winner import baseline_trial, confirmed_trial

STATES = ("finished", "stopped", "failed", "interrupted", "running")
FINISHED, STOPPED, FAILED, INTERRUPTED, RUNNING = STATES
_STATE_NAMES = {
    TrialState.COMPLETE: FINISHED,
    TrialState.PRUNED: STOPPED,
    TrialState.FAIL: FAILED,
    TrialState.RUNNING: RUNNING,
}
RESUMED = "resumed"  # A later trial went on with its run, whether it was stopped or interrupted.
_SEED_IN_NAME = re.compile(r"(?:^|[-_/ ,.])seed[-_= ]?(\d+)", re.IGNORECASE)
# Metrics are often computed in float32, where an accuracy of 0.88 is 0.87999999523.
_FLOAT32_ROUNDING = 1e-7
_CURVE_POINTS = 100
DEFAULT_PATIENCE = 3  # The validations without a gain that make a plateau.


@dataclass(frozen=True)
class TrialRecord:
    """One trial, or a whole run under its last trial's number. An unknown number is NaN.

    A trial's score, curve, epochs and confusion matrix are those of its run up to its own end.
    """

    number: int
    run: int  # A run is known by its first trial, which is the same however far it has come.
    state: str
    score: float
    cost: float
    params: dict[str, Any] = field(default_factory=dict)
    predicted_cost: float = math.nan
    predicted_cost_std: float = math.nan
    acquisition_value: float = math.nan
    think_seconds: float = math.nan
    stop_reason: str = ""
    curve: dict[int, float] = field(default_factory=dict)
    epochs: list[dict[str, Any]] = field(default_factory=list)
    confusion: dict[str, Any] | None = None
    parts: tuple[int, ...] = ()  # The trials that make up a whole run.
    values: tuple[float, ...] = ()  # One for each objective, if there are several.

    @property
    def settles_score(self) -> bool:
        """Until a trial does, its run keeps the score with which it was stopped."""
        return self.state in (FINISHED, STOPPED) or not math.isnan(self.score)

    @cached_property
    def points(self) -> np.ndarray:
        """Enough of the curve to draw it, as rows of step and value."""
        points = np.array(list(self.curve.items()), dtype=float).reshape(-1, 2)
        points = points[np.isfinite(points[:, 1])]
        return points[evenly_spaced(len(points), _CURVE_POINTS)]


@dataclass(frozen=True)
class StudyRecord:
    """One study, with its trials in the order in which they ended.

    Of several objectives, its metric and its scores are those of the first.
    """

    name: str
    task: str
    method: str
    seed: str | None
    metric: str
    direction: str
    cost_unit: str
    targets: tuple[float, ...]
    trials: list[TrialRecord]
    stored: Study | None = None  # None if it was read from a trials.csv.
    curve_is_score: bool = True
    costs_are_durations: bool = False
    # The trial that confirming runs or a front put first, and its score.
    chosen: tuple[int, float] | None = None
    baseline: int | None = None  # The number of its run's last trial.
    activity: Activity = Activity.ENDED
    metrics: tuple[str, ...] = ()  # Each objective's name, if there are several.

    @property
    def sign(self) -> float:
        """A score times this is better when it is higher."""
        return 1.0 if self.direction == "maximize" else -1.0

    @property
    def goal(self) -> tuple[Any, ...]:
        """Studies can be compared if they agree in it."""
        return self.task, self.metric, self.direction, self.cost_unit, self.metrics

    @cached_property
    def runs(self) -> list[TrialRecord]:
        """Each run once, in the order in which their last trials ended."""
        parts: dict[int, list[TrialRecord]] = {}
        for trial in sorted(self.trials, key=lambda trial: trial.number):
            parts.setdefault(trial.run, []).append(trial)
        whole = {trials[-1].number: _whole_run(trials) for trials in parts.values()}
        return [whole[trial.number] for trial in self.trials if trial.number in whole]

    def run_of(self, number: int | None) -> TrialRecord | None:
        """The whole run of which this trial is a part."""
        return next((run for run in self.runs if number in run.parts), None)

    @cached_property
    def run_costs(self) -> list[float]:
        """What each trial's run had cost when that trial ended."""
        paid: dict[int, list[float]] = {}
        costs = []
        for trial in self.trials:
            paid.setdefault(trial.run, []).append(trial.cost)
            costs.append(_known_sum(paid[trial.run]))
        return costs

    @cached_property
    def cumulative_cost(self) -> np.ndarray:
        return np.nancumsum([trial.cost for trial in self.trials])

    @cached_property
    def best_so_far(self) -> np.ndarray:
        """The best score after each trial; NaN before the first.

        A run's new score replaces its earlier one, or each stop would be one more chance at noise.
        """
        standing: dict[int, float] = {}
        best, bests = math.nan, []
        for trial in self.trials:
            if trial.settles_score:
                has_led = standing.get(trial.run) == best
                standing[trial.run] = self.sign * trial.score
                rivals = list(standing.values()) if has_led else [best, standing[trial.run]]
                best = float(np.fmax.reduce(rivals))
            bests.append(best)
        return self.sign * np.array(bests)

    @property
    def total_cost(self) -> float:
        return float(self.cumulative_cost[-1]) if self.trials else 0.0

    @property
    def final_best(self) -> float:
        return float(self.best_so_far[-1]) if self.trials else math.nan

    @property
    def first_score(self) -> float:
        return next((t.score for t in self.trials if not math.isnan(t.score)), math.nan)

    @property
    def think_seconds(self) -> float:
        return _known_sum(trial.think_seconds for trial in self.trials)

    @cached_property
    def scored(self) -> list[TrialRecord]:
        return [run for run in self.runs if not math.isnan(run.score)]

    @cached_property
    def winner(self) -> TrialRecord | None:
        """The chosen run, or else the best, finished if any is."""
        if self.chosen is not None and (run := self.run_of(self.chosen[0])):
            return replace(run, score=self.chosen[1])
        finished = [run for run in self.scored if run.state == FINISHED]
        return best_of(finished or self.scored, self.sign)

    def best_at(self, costs: np.ndarray) -> np.ndarray:
        """The best score of the trials that had ended when each of these costs was spent."""
        ended = np.searchsorted(self.cumulative_cost, costs, side="right")
        return np.concatenate([[math.nan], self.best_so_far])[ended]

    def cost_to_reach(self, target: float) -> float:
        """The cumulative cost at which the target was first met; infinite if it never was."""
        reached = self.sign * (self.best_so_far - target) >= -_FLOAT32_ROUNDING * abs(target)
        return float(self.cumulative_cost[reached.argmax()]) if reached.any() else math.inf

    def area(self, horizon: float, floor: float) -> float:
        """The area under the best score so far, from no cost to the horizon, over the horizon.

        ``floor`` stands in for the score until the first result, unless that is worse.
        """
        if horizon <= 0:
            return math.nan
        floor = self.sign * np.fmin(self.sign * floor, self.sign * self.first_score)
        edges = np.concatenate([[0.0], np.minimum(self.cumulative_cost, horizon), [horizon]])
        levels = np.concatenate([[math.nan], self.best_so_far])
        return float(np.where(np.isnan(levels), floor, levels) @ (np.diff(edges) / horizon))


def evenly_spaced(count: int, most: int) -> np.ndarray:
    """At most so many of ``count`` indices, with the first and the last."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def _whole_run(trials: Sequence[TrialRecord]) -> TrialRecord:
    first, last = trials[0], trials[-1]
    return replace(
        last,
        score=next((t.score for t in reversed(trials) if t.settles_score), math.nan),
        cost=_known_sum(trial.cost for trial in trials),
        params=last.params | first.params,  # A running trial may not have asked for all of them.
        parts=tuple(trial.number for trial in trials),
    )


def _known_sum(numbers: Iterable[float]) -> float:
    known = [number for number in numbers if not math.isnan(number)]
    return math.fsum(known) if known else math.nan


def state_of(trial: FrozenTrial) -> str:
    """The one word for a trial that has begun, in the progress, the summary and the report."""
    return INTERRUPTED if was_lost(trial) else _STATE_NAMES[trial.state]


def as_number(value: Any) -> float:
    """The value if it is a finite number, else NaN."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return float(value) if is_number and math.isfinite(value) else math.nan


def values_of(history: RunHistory, signs: Sequence[float]) -> tuple[float, ...]:
    """What a run returned, or else reported at its first objective's best step. NaN if unknown."""
    if (trial := history.trials[-1]).state == TrialState.COMPLETE:
        return tuple(trial.values)
    curves = [history.reports_of(k) for k in range(len(signs))]
    steps = sorted((s for s, score in curves[0].items() if not math.isnan(score)), reverse=True)
    best = max(steps, key=lambda step: signs[0] * curves[0][step], default=-1)
    return tuple(curve.get(best, curve[max(curve)]) if curve else math.nan for curve in curves)


def record_study(study: Study) -> StudyRecord:
    """Read a study, whichever sampler made it."""
    storage.check_format(study)
    table, signs = read_table(study), signs_of(study)
    stored = [row.trial for row in table.rows]
    trials = [_record_trial(row, signs) for row in table.rows]

    attrs = study.user_attrs
    supplied = any(map(supplies_cost, stored))
    unit = str(attrs.get("cost_unit") or ("units" if supplied else "s"))
    if all(math.isnan(trial.cost) for trial in trials):
        trials, unit = [replace(trial, cost=1.0) for trial in trials], "trials"
    named_seed = _SEED_IN_NAME.search(study.study_name)
    seed = attrs.get("seed", named_seed[1] if named_seed else None)
    targets = attrs.get("targets")
    targets = map(as_number, targets) if isinstance(targets, list) else ()
    unnamed = [f"objective {k + 1}" for k in range(len(signs))]
    metrics = tuple(map(str, study.metric_names or unnamed)) if len(signs) > 1 else ()
    name = metrics[0] if metrics else attrs.get("metric") or (study.metric_names or ["score"])[0]
    confirmed = attrs[keys.CONFIRMED] if confirmed_trial(study, stored) else None
    chosen = (confirmed["trial"], confirmed["mean"]) if confirmed else None
    if metrics and (best := Front(study).winner):
        chosen = best.trial.number, best.values[0]
    return StudyRecord(
        name=study.study_name,
        task=str(attrs.get("task") or _task_from_parameters(stored)),
        method=str(attrs.get("method") or name_without_seed(study.study_name)),
        seed=None if seed is None else str(seed),
        metric=str(name),
        direction=study.directions[0].name.lower(),
        cost_unit=unit,
        targets=tuple(target for target in targets if not math.isnan(target)),
        trials=trials,
        stored=study,
        curve_is_score=table.agreement.likeness is Likeness.SAME,
        costs_are_durations=not supplied and unit != "trials",
        chosen=chosen,
        baseline=baseline.number if (baseline := baseline_trial(study)) else None,
        activity=activity_of(study),
        metrics=metrics,
    )


def name_without_seed(name: str) -> str:
    return _SEED_IN_NAME.sub("", name).strip("-_/ ,.") or "search"


def _task_from_parameters(trials: Sequence[FrozenTrial]) -> str:
    """Studies that name no task are taken for the same one if they search the same parameters."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    asked = [set(trial.params) for trial in complete or trials if trial.params]
    always = sorted(set.intersection(*asked)) if asked else []
    return f"search over {', '.join(always)}" if always else "search"


def _record_trial(row: Row, signs: Sequence[float]) -> TrialRecord:
    trial, attrs, history = row.trial, row.trial.user_attrs, row.history
    confusions = (part.system_attrs.get(keys.CONFUSION) for part in reversed(history.trials))
    return TrialRecord(
        number=trial.number,
        run=history.trials[0].number,
        state=state_of(trial) if row.continued_by is None else RESUMED,
        score=row.score,
        cost=as_number(row.cost),
        params=params_of(trial),
        # An estimate comes from the prediction, so it cannot bear that out.
        predicted_cost=as_number(None if row.cost_is_estimate else attrs.get(keys.PREDICTED_COST)),
        predicted_cost_std=as_number(attrs.get(keys.PREDICTED_COST_STD)),
        acquisition_value=as_number(attrs.get(keys.ACQUISITION_VALUE)),
        think_seconds=as_number(attrs.get(keys.THINK_SECONDS)),
        stop_reason=str(attrs.get(keys.STOP_REASON) or ""),
        curve=dict(sorted(history.reports.items())),
        epochs=history.epochs,
        confusion=next(filter(None, confusions), None),
        values=values_of(history, signs) if len(signs) > 1 else (),
    )
