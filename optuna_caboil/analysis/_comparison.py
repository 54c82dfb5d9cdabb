"""Methods compared over seeds.

The statistics use only order, so a search that never got there can count as infinite.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from optuna_caboil.analysis._display import Table
from optuna_caboil.analysis.records import StudyRecord, evenly_spaced, name_without_seed
from optuna_caboil.analysis.text import listed, show

# With fewer, neither the interval reaches 95% nor can the test reach p < 0.05: 2 / 2**5 > 0.05.
ENOUGH_SEEDS = 6
_FEWEST_FOR_MEDIAN = 3  # Of two searches, there is none until both have a result.
_USUAL_BASELINES = ("boil", "tpe", "gp", "random")
_OUTLIER_FACTOR = 10
_BAND_POINTS = 600


def median_interval(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The median over the first axis, and the ends of its distribution-free 95% interval.

    The ends are the k-th lowest and highest values, with k as large as leaves the true median
    between them with at least 95% probability. With too few values they are the whole range.
    """
    ordered, count = np.sort(values, axis=0), len(values)
    k = max(int(stats.binom.ppf(0.025, count, 0.5)), 1)
    return ordered[(count - 1) // 2] / 2 + ordered[count // 2] / 2, ordered[k - 1], ordered[-k]


class PairedTest(NamedTuple):
    pairs: float = math.nan
    wins: float = math.nan
    losses: float = math.nan
    p_value: float = math.nan
    verdict: str = "baseline"


def signed_rank_test(ours: np.ndarray, baseline: np.ndarray) -> PairedTest:
    """Wilcoxon's two-sided test on paired values, of which the higher is the better.

    Tied pairs are left out, as Wilcoxon did. Two equal infinities are a tie, and an infinite
    difference ranks above every finite one.
    """
    differ = ~np.isclose(ours, baseline, rtol=1e-12, atol=0)
    # Rounded, so that 0.3 - 0.2 and 0.2 - 0.1 share a rank.
    gains = np.array([float(f"{gain:.9g}") for gain in ours[differ] - baseline[differ]])
    pairs, p_value = len(ours), math.nan
    if not len(gains):
        verdict = "all ties" if pairs else "no seed in common with the baseline"
    elif pairs < ENOUGH_SEEDS:
        verdict = f"too few seeds to test ({pairs}; it takes {ENOUGH_SEEDS})"
    else:
        ranks = np.sign(gains) * stats.rankdata(np.abs(gains))
        p_value, side = (
            float(stats.wilcoxon(ranks).pvalue),
            "better" if ranks.sum() > 0 else "worse",
        )
        verdict = side if p_value < 0.05 else "no significant difference"
        if len(gains) < ENOUGH_SEEDS:
            verdict = f"too many ties to tell ({pairs - len(gains)} of {pairs})"
    return PairedTest(pairs, int(np.sum(gains > 0)), int(np.sum(gains < 0)), p_value, verdict)


class Measure(NamedTuple):
    """One number for each search. A search that has none gets the infinity on the bad side."""

    key: str
    title: str
    unit: str
    sign: float
    read: Callable[[StudyRecord], float]
    target: float = math.nan
    missing: str = "no score"

    def values(self, searches: Iterable[StudyRecord]) -> np.ndarray:
        values = np.array([self.read(search) for search in searches])
        return np.where(np.isnan(values), -self.sign * math.inf, values)


class Comparison:
    """Searches of one task, metric, direction and cost unit, by method; the baseline is the first.

    Attributes:
        sample: Any search, for what all have in common.
        horizon: The cost that every search with a score has spent.
        floor: What a search counts as before its first result: the worst first result of any.
        rows: One for each measure and method.
    """

    def __init__(self, methods: dict[str, list[StudyRecord]], targets: Sequence[float]) -> None:
        self.methods, self.baseline = methods, next(iter(methods))
        self.searches = [search for own in methods.values() for search in own]
        self.sample = sample = self.searches[0]
        self.title = f"{sample.task}: {sample.direction} {sample.metric}"
        self.has_rivals = len(methods) > 1 or len(self.searches) >= _FEWEST_FOR_MEDIAN
        sign, scored = sample.sign, [search for search in self.searches if search.scored]
        self._shortest = min(scored, key=lambda search: search.total_cost)
        self.horizon = self._shortest.total_cost

        # Outliers are passed over, or one diverged trial would swamp the area of every search.
        firsts = np.array([sign * search.first_score for search in scored])
        gaps = max(sign * search.final_best for search in scored) - firsts
        limit = _OUTLIER_FACTOR * np.quantile(gaps, 0.5, method="lower") or math.inf
        self.floor = sign * float(firsts[gaps <= limit].min())

        self._named = set(targets) or {t for search in self.searches for t in search.targets}
        usual = {_median(search.final_best for search in methods[self.baseline])}
        self.targets = sorted(filter(math.isfinite, self._named or usual), key=lambda t: sign * t)

        area = Measure("area", "Area under the curve", sample.metric, sign, self._area)
        self.has_area = all(np.isinf(area.values(own)).mean() < 0.5 for own in methods.values())
        self.measures = [area] if self.has_area else []
        for target in self.targets:
            read, title = partial(StudyRecord.cost_to_reach, target=target), f"Cost to {target:.6g}"
            cost = Measure("cost_to_target", title, sample.cost_unit, -1, read, target, "never")
            self.measures.append(cost)
        final = Measure("final_best", "Final best", sample.metric, sign, lambda s: s.final_best)
        self.measures.append(final)
        self.rows = [self._row(measure, method) for measure in self.measures for method in methods]

    def _area(self, search: StudyRecord) -> float:
        """NaN for a search that had no result before the horizon."""
        has_result = (~np.isnan(search.best_so_far) & (search.cumulative_cost < self.horizon)).any()
        return search.area(self.horizon, self.floor) if has_result else math.nan

    def _row(self, measure: Measure, method: str) -> dict[str, Any]:
        own, others = self.methods[method], self.methods[self.baseline]
        values, gain, test = measure.values(own), math.nan, PairedTest()
        median, low, high = map(float, median_interval(values))
        if method != self.baseline:
            base = float(median_interval(measure.values(others))[0])
            if math.isfinite(median - base) and base != 0:
                gain = 100 * measure.sign * (median - base) / abs(base) + 0.0
            by_seed = {search.seed: search for search in others if search.seed is not None}
            ours = [search for search in own if search.seed in by_seed]
            theirs = [by_seed[str(search.seed)] for search in ours]
            test = signed_rank_test(*(measure.sign * measure.values(s) for s in (ours, theirs)))
        return {
            **{n: getattr(self.sample, n) for n in ("task", "metric", "direction", "cost_unit")},
            "horizon": self.horizon,
            "measure": measure.key,
            "target": measure.target,
            "method": method,
            "baseline": self.baseline,
            "runs": len(values),
            "reached": int(np.isfinite(values).sum()),
            "median": median,
            "low": low,
            "high": high,
            "has_interval": len(values) >= ENOUGH_SEEDS,
            "improvement_percent": gain,
            **test._asdict(),
        }

    def bands(self, method: str) -> Iterator[tuple[Any, ...]]:
        """A count of searches, costs, and at each the median best score and the ends of its band.

        A search that has ended keeps its best score. One or two searches each stand alone.
        """
        own, sign = self.methods[method], self.sample.sign
        for group in [own] if len(own) >= _FEWEST_FOR_MEDIAN else [[search] for search in own]:
            costs = np.unique(np.concatenate([search.cumulative_cost for search in group]))
            costs = costs[evenly_spaced(len(costs), _BAND_POINTS)]
            scores = np.array([search.best_at(costs) for search in group])
            band = np.array(median_interval(np.where(np.isnan(scores), -sign * math.inf, scores)))
            worst = sign * np.nanmin([sign * self.floor, *(sign * s.first_score for s in group)])
            band = np.where(np.isinf(band[0]), math.nan, np.where(np.isinf(band), worst, band))
            yield len(group), costs, *band

    @property
    def spending(self) -> list[dict[str, Any]]:
        """What each method's median search spent, on training and on thinking."""
        return [
            {
                "method": method,
                "runs": len(own),
                "trials": _median(len(search.trials) for search in own),
                "total_cost": _median(search.total_cost for search in own),
                "think_seconds": _median(search.think_seconds for search in own),
                "costliest_trial": _median(np.fmax.reduce([r.cost for r in s.runs]) for s in own),
            }
            for method, own in self.methods.items()
        ]

    @property
    def notes(self) -> list[str]:
        notes, totals = [], [row["total_cost"] for row in self.spending]
        if self.targets and not self._named:
            notes.append("No target was named, so the baseline's median final best is used.")
        spent = f"{self._shortest.name!r} spent only {show(self.horizon)} {self.sample.cost_unit}"
        if not self.has_area:
            cause = f"study {spent}, and too few searches had a result by then"
            notes.append(f"There is no area under the curve, as {cause}.")
        elif self.horizon < _median(search.total_cost for search in self.searches) / 2:
            notes.append(f"The area covers under half of a typical search, as study {spent}.")
        if max(totals) > 1.25 * min(totals):
            notes.append(
                "The methods spent different totals. One that spent more had more chances at "
                "the targets and the final best; only the area is taken at equal cost."
            )
        timed = (s for s in self.searches if s.costs_are_durations and math.isnan(s.think_seconds))
        charged = listed(sorted({search.method for search in timed}))
        if charged and any(search.think_seconds > 0 for search in self.searches):
            notes.append(
                f"The costs of {charged} are whole durations, so they include the sampler's time, "
                "unlike the others'. To compare training alone, set each trial's cost attribute."
            )
        return notes

    def table(self) -> Table:
        header = ["Measure", "Method", "Median", "95% interval", "Reached"]
        if len(self.methods) > 1:
            header += ["Improvement", "Won, lost", "p", f"Against {self.baseline}"]
        lines, measures = [], (measure for measure in self.measures for _ in self.methods)
        for measure, row in zip(measures, self.rows, strict=True):
            numbers = row["median"], row["low"], row["high"]
            median, low, high = (show(n) if math.isfinite(n) else measure.missing for n in numbers)
            interval = f"{'' if row['has_interval'] else 'range: '}{low} to {high}"
            title = measure.title + f" ({measure.unit})" * math.isfinite(measure.target)
            test, gain, p = [""] * 4, row["improvement_percent"], row["p_value"]
            if row["method"] != self.baseline:
                percent = gain if math.isnan(gain) else f"{gain:+.2f}%"
                title, tally = "", f"{row['wins']}, {row['losses']}"
                test = [percent, tally, show(float(f"{p:.2g}")), row["verdict"]]
            reached = f"{row['reached']} of {row['runs']}"
            line = [title, row["method"], median, low if low == high else interval, reached, *test]
            lines.append(line[: len(header)])
        return Table("Methods", header, lines)

    def spending_table(self) -> Table:
        unit, rows = self.sample.cost_unit, [list(row.values()) for row in self.spending]
        costs = [f"Cost ({unit})", "Think time (s)", f"Costliest run ({unit})"]
        return Table("What the median search spent", ["Method", "Searches", "Trials", *costs], rows)

    def as_dict(self) -> dict[str, Any]:
        runs = [
            {"study": search.name, "method": search.method, "seed": search.seed}
            | {"measure": measure.key, "target": measure.target, "value": measure.read(search)}
            for measure in self.measures
            for search in self.searches
        ]
        parts = ("title", "horizon", "floor", "notes", "spending")
        return {**{p: getattr(self, p) for p in parts}, "statistics": self.rows, "runs": runs}


def compare(
    studies: Sequence[StudyRecord], targets: Sequence[float] = (), baseline: str | None = None
) -> list[Comparison]:
    """One comparison for each set of studies that can be compared and that has a score."""
    if not all(map(math.isfinite, targets)):
        raise ValueError(f"Targets must be finite numbers, not {list(targets)}.")
    alike = defaultdict(list)
    for study in sorted(studies, key=lambda study: study.name):
        alike[study.goal].append(study)
    groups = [_by_method(own) for own in alike.values() if any(study.scored for study in own)]
    known = sorted({method for methods in groups for method in methods})
    if baseline is not None and baseline not in known:
        raise ValueError(f"The baseline {baseline!r} is none of the methods: {', '.join(known)}.")
    comparisons = []
    for methods in groups:
        first = next(m for m in (baseline, *_USUAL_BASELINES, *methods) if m and m in methods)
        comparisons.append(Comparison({first: methods[first]} | methods, targets))
    return comparisons


def _by_method(searches: list[StudyRecord]) -> dict[str, list[StudyRecord]]:
    # Two searches of one method and seed differ in some setting, which their names must then tell.
    for relabel in (name_without_seed, str):
        counts = Counter((s.method, s.seed) for s in searches if s.seed is not None)
        mixed = {method for (method, _), count in counts.items() if count > 1}
        searches = [
            replace(s, method=relabel(s.name)) if s.method in mixed else s for s in searches
        ]
    methods = sorted({search.method for search in searches})
    return {
        method: [search for search in searches if search.method == method] for method in methods
    }


def _median(values: Iterable[float]) -> float:
    known = [value for value in values if not math.isnan(value)]
    return float(np.median(known)) if known else math.nan
