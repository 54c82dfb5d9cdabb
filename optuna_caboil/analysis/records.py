"""A stored study as plain records, for statistics and figures.

The wandb tracker and the dashboard's figures use this too, so it needs nothing from an extra.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.policy.agreement import Likeness, best_of
from optuna_caboil.study import keys, storage
from optuna_caboil.study.costs import supplies_cost
from optuna_caboil.study.trials import Reading, params_of, read_trials, sign_of

FINISHED, STOPPED, FAILED, RUNNING = "finished", "stopped", "failed", "running"
STATES = {
    TrialState.COMPLETE: FINISHED,
    TrialState.PRUNED: STOPPED,
    TrialState.FAIL: FAILED,
    TrialState.RUNNING: RUNNING,
}
SEED_IN_NAME = re.compile(r"(?:^|[-_/ ,.])seed[-_= ]?(\d+)", re.IGNORECASE)

# Metrics are often computed in float32, where an accuracy of 0.88 is 0.87999999523.
_FLOAT32_ROUNDING = 1e-7


@dataclass(frozen=True)
class TrialRecord:
    """One trial. A number that is unknown is NaN."""

    number: int
    state: str
    score: float
    cost: float
    params: dict[str, Any] = field(default_factory=dict)
    predicted_cost: float = math.nan
    predicted_cost_std: float = math.nan
    acquisition_value: float = math.nan
    think_seconds: float = math.nan
    run_seconds: float = math.nan
    stop_reason: str = ""
    curve: dict[int, float] = field(default_factory=dict)
    epochs: list[dict[str, Any]] = field(default_factory=list)
    confusion: dict[str, Any] | None = None


@dataclass(frozen=True)
class StudyRecord:
    """One study, with its trials in the order in which they ended."""

    name: str
    task: str
    method: str
    seed: str | None
    metric: str
    direction: str
    cost_unit: str
    targets: tuple[float, ...]
    trials: list[TrialRecord]
    curve_is_score: bool = True
    costs_are_durations: bool = False

    @property
    def sign(self) -> float:
        """A score times this is better when it is higher."""
        return 1.0 if self.direction == "maximize" else -1.0

    @cached_property
    def cumulative_cost(self) -> np.ndarray:
        return np.nancumsum([trial.cost for trial in self.trials])

    @cached_property
    def best_so_far(self) -> np.ndarray:
        """The best score after each trial; NaN before the first."""
        scores = np.array([trial.score for trial in self.trials])
        return self.sign * np.fmax.accumulate(self.sign * scores)

    @property
    def total_cost(self) -> float:
        return float(self.cumulative_cost[-1]) if self.trials else 0.0

    @property
    def final_best(self) -> float:
        return float(self.best_so_far[-1]) if self.trials else math.nan

    @property
    def first_score(self) -> float:
        return next((trial.score for trial in self.scored), math.nan)

    @property
    def think_seconds(self) -> float:
        known = [t.think_seconds for t in self.trials if not math.isnan(t.think_seconds)]
        return math.fsum(known) if known else math.nan

    @cached_property
    def scored(self) -> list[TrialRecord]:
        return [trial for trial in self.trials if not math.isnan(trial.score)]

    @property
    def predicted(self) -> list[TrialRecord]:
        """The ended trials whose predicted and real cost can be set against each other."""
        ended = (trial for trial in self.trials if trial.state != RUNNING)
        return [trial for trial in ended if trial.predicted_cost > 0 and trial.cost > 0]

    def best_of(self, trials: Sequence[TrialRecord]) -> TrialRecord | None:
        return best_of(trials, self.sign)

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


def as_number(value: Any) -> float:
    """The value if it is a finite number, else NaN."""
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    return float(value) if is_number and math.isfinite(value) else math.nan


def record_study(study: Study) -> StudyRecord:
    """Read a single-objective study, whichever sampler made it."""
    storage.check_format(study)
    if len(study.directions) != 1:
        raise ValueError(f"Study {study.study_name!r} has several objectives; reports need one.")
    reading = read_trials(storage.all_trials(study), sign_of(study))
    stored = [read.trial for read in reading.trials]
    trials = [_record_trial(read) for read in reading.trials]

    attrs = study.user_attrs
    supplied = any(map(supplies_cost, stored))
    unit = str(attrs.get("cost_unit") or ("units" if supplied else "s"))
    if all(math.isnan(trial.cost) for trial in trials):
        trials, unit = [replace(trial, cost=1.0) for trial in trials], "trials"
    named_seed = SEED_IN_NAME.search(study.study_name)
    seed = attrs.get("seed", named_seed[1] if named_seed else None)
    targets = attrs.get("targets")
    targets = map(as_number, targets) if isinstance(targets, list) else ()
    return StudyRecord(
        name=study.study_name,
        task=str(attrs.get("task") or _task_from_parameters(stored)),
        method=str(attrs.get("method") or name_without_seed(study.study_name)),
        seed=None if seed is None else str(seed),
        metric=str(attrs.get("metric") or (study.metric_names or ["score"])[0]),
        direction=study.direction.name.lower(),
        cost_unit=unit,
        targets=tuple(target for target in targets if not math.isnan(target)),
        trials=trials,
        curve_is_score=reading.agreement.likeness is Likeness.SAME,
        costs_are_durations=not supplied and unit != "trials",
    )


def name_without_seed(name: str) -> str:
    return SEED_IN_NAME.sub("", name).strip("-_/ ,.") or "search"


def _task_from_parameters(trials: Sequence[FrozenTrial]) -> str:
    """Studies that name no task are taken for the same one if they search the same parameters."""
    complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
    asked = [set(trial.params) for trial in complete or trials if trial.params]
    always = sorted(set.intersection(*asked)) if asked else []
    return f"search over {', '.join(always)}" if always else "search"


def _record_trial(read: Reading) -> TrialRecord:
    trial = read.trial
    attrs = trial.user_attrs
    think_seconds = as_number(attrs.get(keys.THINK_SECONDS))
    elapsed = trial.duration.total_seconds() if trial.duration else math.nan
    return TrialRecord(
        number=trial.number,
        state=STATES[trial.state],
        score=read.score,
        cost=as_number(read.cost),
        params=params_of(trial),
        # An estimate comes from the prediction, so it cannot bear that out.
        predicted_cost=as_number(None if read.cost_is_estimate else attrs.get(keys.PREDICTED_COST)),
        predicted_cost_std=as_number(attrs.get(keys.PREDICTED_COST_STD)),
        acquisition_value=as_number(attrs.get(keys.ACQUISITION_VALUE)),
        think_seconds=think_seconds,
        run_seconds=elapsed - think_seconds if think_seconds < elapsed else elapsed,
        stop_reason=str(attrs.get(keys.STOP_REASON) or ""),
        curve=dict(sorted(trial.intermediate_values.items())),
        epochs=trial.system_attrs.get(keys.EPOCHS) or [],
        confusion=trial.system_attrs.get(keys.CONFUSION),
    )
