"""Methods compared over seeds."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from optuna_caboil.analysis._statistics import (
    ENOUGH_SEEDS,
    FEWEST_FOR_MEDIAN,
    median_interval,
    signed_rank_test,
)
from optuna_caboil.analysis.records import StudyRecord, name_without_seed
from optuna_caboil.analysis.text import show

_USUAL_BASELINES = ("boil", "tpe", "gp", "random")
_OUTLIER_FACTOR = 10


@dataclass(frozen=True)
class Measure:
    """One number for each run. A run that has none gets the infinity on the bad side."""

    key: str
    title: str
    unit: str
    sign: float
    read: Callable[[StudyRecord], float]
    target: float | None = None

    @property
    def missing(self) -> str:
        return "no score" if self.target is None else "never"

    def values(self, runs: Iterable[StudyRecord]) -> np.ndarray:
        values = np.array([self.read(run) for run in runs])
        return np.where(np.isnan(values), -self.sign * math.inf, values)


@dataclass(frozen=True)
class Comparison:
    """Runs of one task, metric, direction and cost unit, by method; the baseline is the first."""

    methods: dict[str, list[StudyRecord]]
    chosen_targets: Sequence[float]

    @cached_property
    def runs(self) -> list[StudyRecord]:
        return [run for runs in self.methods.values() for run in runs]

    @property
    def sample(self) -> StudyRecord:
        """Any run, for what all have in common."""
        return self.runs[0]

    @property
    def baseline(self) -> str:
        return next(iter(self.methods))

    @property
    def title(self) -> str:
        return f"{self.sample.task}: {self.sample.direction} {self.sample.metric}"

    @property
    def has_rivals(self) -> bool:
        return len(self.methods) > 1 or len(self.runs) >= FEWEST_FOR_MEDIAN

    @cached_property
    def horizon(self) -> float:
        """The cost that every run with a score has spent."""
        return min(run.total_cost for run in self.runs if run.scored)

    def _area(self, run: StudyRecord) -> float:
        """NaN for a search that had no result before the horizon."""
        has_result = (~np.isnan(run.best_so_far) & (run.cumulative_cost < self.horizon)).any()
        return run.area(self.horizon, self.floor) if has_result else math.nan

    @cached_property
    def has_area(self) -> bool:
        """Whether most searches of every method have one."""
        missing = (np.isnan(list(map(self._area, runs))) for runs in self.methods.values())
        return all(each.mean() < 0.5 for each in missing)

    @cached_property
    def floor(self) -> float:
        """What a run counts as before its first result: the worst first result of any run.

        Outliers are passed over, or one diverged trial would swamp the area of every run.
        """
        sign, scored = self.sample.sign, [run for run in self.runs if run.scored]
        firsts = np.array([sign * run.first_score for run in scored])
        gaps = max(sign * run.final_best for run in scored) - firsts
        limit = _OUTLIER_FACTOR * np.quantile(gaps, 0.5, method="lower") or math.inf
        return sign * float(firsts[gaps <= limit].min())

    @cached_property
    def named_targets(self) -> list[float]:
        named = set(self.chosen_targets) or {t for run in self.runs for t in run.targets}
        return sorted(named, key=lambda target: self.sample.sign * target)

    @cached_property
    def targets(self) -> list[float]:
        if self.named_targets:
            return self.named_targets
        finals = [run.final_best for run in self.methods[self.baseline] if run.scored]
        return [float(np.median(finals))] if finals else []

    @cached_property
    def measures(self) -> list[Measure]:
        metric, unit, sign = self.sample.metric, self.sample.cost_unit, self.sample.sign

        def cost_to(target: float) -> Measure:
            title = f"Cost to {target:.6g}"
            return Measure(
                "cost_to_target", title, unit, -1, lambda r: r.cost_to_reach(target), target
            )

        area = Measure("area", "Area under the curve", metric, sign, self._area)
        return [
            *([area] if self.has_area else []),
            *map(cost_to, self.targets),
            Measure("final_best", "Final best", metric, sign, lambda run: run.final_best),
        ]

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        """One row for each measure and method."""
        return [self._row(measure, method) for measure in self.measures for method in self.methods]

    def _row(self, measure: Measure, method: str) -> dict[str, Any]:
        values = measure.values(self.methods[method])
        median, low, high = map(float, median_interval(values))
        row = {
            "task": self.sample.task,
            "metric": self.sample.metric,
            "direction": self.sample.direction,
            "cost_unit": self.sample.cost_unit,
            "horizon": self.horizon,
            "measure": measure.key,
            "target": math.nan if measure.target is None else measure.target,
            "method": method,
            "baseline": self.baseline,
            "runs": len(values),
            "reached": int(np.isfinite(values).sum()),
            "median": median,
            "low": low,
            "high": high,
            "has_interval": len(values) >= ENOUGH_SEEDS,
        }
        if method == self.baseline:
            untested = dict.fromkeys(["pairs", "wins", "losses", "p_value"], math.nan)
            return row | {"improvement_percent": math.nan} | untested | {"verdict": "baseline"}

        base = float(median_interval(measure.values(self.methods[self.baseline]))[0])
        comparable = math.isfinite(median) and math.isfinite(base) and base != 0
        gain = 100 * measure.sign * (median - base) / abs(base) + 0.0 if comparable else math.nan
        ours, theirs = self._paired(method)
        test = signed_rank_test(*(measure.sign * measure.values(runs) for runs in (ours, theirs)))
        return row | {"improvement_percent": gain} | asdict(test)

    def _paired(self, method: str) -> tuple[list[StudyRecord], list[StudyRecord]]:
        by_seed = {run.seed: run for run in self.methods[self.baseline] if run.seed is not None}
        ours = [run for run in self.methods[method] if run.seed in by_seed]
        return ours, [by_seed[str(run.seed)] for run in ours]

    @cached_property
    def spending(self) -> list[dict[str, Any]]:
        """What each method's median run spent, on training and on thinking."""
        return [
            {
                "method": method,
                "runs": len(runs),
                "trials": _median(len(run.trials) for run in runs),
                "total_cost": _median(run.total_cost for run in runs),
                "think_seconds": _median(run.think_seconds for run in runs),
                "costliest_trial": _median(
                    np.fmax.reduce([whole.cost for whole in run.runs]) for run in runs
                ),
            }
            for method, runs in self.methods.items()
        ]

    @cached_property
    def notes(self) -> list[str]:
        notes = []
        few = [method for method, runs in self.methods.items() if len(runs) < ENOUGH_SEEDS]
        if few and len(self.runs) > 1:
            notes.append(
                f"Too few seeds for a 95% interval, which takes {ENOUGH_SEEDS}: the band and "
                f"intervals of {', '.join(few)} are the range of the searches."
            )
        if self.targets and not self.named_targets:
            notes.append("No target was named, so it is the baseline's median final best.")
        shortest = min((run for run in self.runs if run.scored), key=lambda run: run.total_cost)
        if not self.has_area:
            notes.append(
                f"There is no area under the curve, as study {shortest.name!r} spent only "
                f"{show(self.horizon)} {self.sample.cost_unit}, and too few searches had a "
                "result before then."
            )
        elif self.horizon < _median(run.total_cost for run in self.runs) / 2:
            notes.append(
                f"The area ends at {show(self.horizon)} {self.sample.cost_unit}, under half of "
                f"the median search's cost, because study {shortest.name!r} spent no more."
            )
        totals = [row["total_cost"] for row in self.spending]
        if max(totals) > 1.25 * min(totals):
            notes.append(
                "The methods spent different totals. One that spent more had more chances at "
                "the targets and the final best; only the area is taken at equal cost."
            )
        charged = [
            method
            for method, runs in self.methods.items()
            if any(run.costs_are_durations and math.isnan(run.think_seconds) for run in runs)
        ]
        if charged and any(run.think_seconds > 0 for run in self.runs):
            notes.append(
                f"The costs of {', '.join(charged)} are whole durations, think time included, "
                "which the other methods are not charged. To compare training alone, set each "
                "trial's cost attribute."
            )
        return notes


def compare(
    studies: Sequence[StudyRecord], targets: Sequence[float] = (), baseline: str | None = None
) -> list[Comparison]:
    """One comparison for each set of studies that can be compared and that has a score."""
    if not all(map(math.isfinite, targets)):
        raise ValueError(f"Targets must be finite numbers, not {list(targets)}.")
    alike = defaultdict(list)
    for study in sorted(studies, key=lambda study: study.name):
        alike[study.goal].append(study)
    groups = [_by_method(runs) for runs in alike.values() if any(run.scored for run in runs)]
    known = sorted({method for methods in groups for method in methods})
    if baseline is not None and baseline not in known:
        raise ValueError(f"The baseline {baseline!r} is none of the methods: {', '.join(known)}.")
    comparisons = []
    for methods in groups:
        first = next(m for m in (baseline, *_USUAL_BASELINES, *methods) if m and m in methods)
        comparisons.append(Comparison({first: methods[first]} | methods, targets))
    return comparisons


def _by_method(runs: list[StudyRecord]) -> dict[str, list[StudyRecord]]:
    # Two runs of one method and seed differ in some setting, which their names must then tell.
    for relabel in (name_without_seed, str):
        counts = Counter((run.method, run.seed) for run in runs if run.seed is not None)
        mixed = {method for (method, _), count in counts.items() if count > 1}
        runs = [replace(r, method=relabel(r.name)) if r.method in mixed else r for r in runs]
    methods = defaultdict(list)
    for run in runs:
        methods[run.method].append(run)
    return dict(sorted(methods.items()))


def _median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.median(known)) if known else math.nan
