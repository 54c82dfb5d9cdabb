"""A study's front: its members, the few that stand for it, its knee and its winner.

Not public: it is shared with the application, and needs nothing from an extra.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.models.front import learning, undominated
from optuna_caboil.models.run import Run
from optuna_caboil.study import keys
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import signs_of
from optuna_caboil.study.winner import baseline_trial, counts, front_trials

MOST_SHOWN = 5  # The best in each of four objectives, and the knee.
_FAR_BEHIND, _HOPELESS = 0.25, 0.75  # Shares of the larger of a run's score and the best.
_HARDLY, _ALIKE = 0.1, 0.02  # Shares of a run's way to the best score.


class Point(NamedTuple):
    """A finished trial, with its means under fresh seeds if it is confirmed."""

    trial: FrozenTrial
    values: tuple[float, ...]  # NaN if all of its confirming runs failed.
    confirmed: dict[str, Any] | None = None  # Its row, as in best.json.

    @property
    def failures(self) -> int:
        return self.confirmed["failures"] if self.confirmed else 0

    @property
    def is_sound(self) -> bool:
        """Whether it gave a result under most seeds."""
        return not self.confirmed or self.failures < len(self.confirmed["values"])


class Front:
    """
    Attributes:
        main: The first objective that training improves. The others are what it is traded for.
        members: The front, from the smallest model to the best.
        unlearnt: The trials that would be members, had they learnt anything.
        rows: The members that are shown, and the baseline.
        unbeaten: The rows that fresh seeds have left on the front.
        winner: The best of those in the main objective.
        knee: One of those, if there are more than the front's ends.
    """

    def __init__(self, study: Study, *, confirmed: bool = True) -> None:
        self.signs = signs_of(study)
        runs = {row.trial.number: row.run.by_objective for row in read_table(study).rows}
        curves = [[c for r in runs.values() if (c := r[k].curve)] for k in range(len(self.signs))]
        self.main = learning(curves)[0]
        scored = {n: r[self.main] for n, r in runs.items() if math.isfinite(r[self.main].peak)}
        front = sorted(front_trials(study), key=lambda trial: scored[trial.number].peak)
        self.members, self.unlearnt = list[FrozenTrial](), list[FrozenTrial]()
        for trial in front:
            best = scored[front[-1].number].peak
            has_learnt = _has_learnt(scored[trial.number], list(scored.values()), best)
            (self.members if has_learnt else self.unlearnt).append(trial)

        self.confirmed = _confirmation_of(study, self.members) if confirmed else None
        self.baseline = baseline_trial(study)
        self.rows = list(map(self.point, self._shown()))
        if self.baseline and counts(self.baseline) and self.baseline not in self.members:
            self.rows.append(self.point(self.baseline))

        rivals = list(filter(self._contends, self.rows))
        self.unbeaten = [rivals[place] for place in sorted(undominated(self._scores(rivals)))]
        self.members += [row.trial for row in self.unbeaten if row.trial not in self.members]
        sign = self.signs[self.main]
        self.winner = max(self.unbeaten, key=lambda r: sign * r.values[self.main], default=None)
        knee = _knee_of(self._units(self.unbeaten)) if self.unbeaten else None
        self.knee = None if knee is None else self.unbeaten[knee]

    def point(self, trial: FrozenTrial) -> Point:
        rows = self.confirmed["rows"] if self.confirmed else ()
        if (row := next((row for row in rows if row["trial"] == trial.number), None)) is None:
            return Point(trial, tuple(trial.values))
        return Point(trial, tuple(row["means"] or [math.nan] * len(self.signs)), row)

    def _contends(self, row: Point) -> bool:
        """One run is no match for a mean. Fresh seeds may bring a beaten baseline back."""
        return bool(row.confirmed) and row.is_sound if self.confirmed else row.trial in self.members

    def _shown(self) -> list[FrozenTrial]:
        """The best in each objective, the knee, those in the widest gaps, and the baseline."""
        points = list(map(self.point, self.members))
        if self.confirmed:
            return [point.trial for point in points if point.confirmed]
        if len(points) <= MOST_SHOWN:
            return self.members
        units = self._units(points)
        chosen = set(units.argmax(axis=0).tolist())
        if (knee := _knee_of(units)) is not None:
            chosen.add(knee)
        while len(chosen) < MOST_SHOWN:
            gaps = np.linalg.norm(units[:, None] - units[list(chosen)], axis=2).min(axis=1)
            gaps[list(chosen)] = -1
            chosen.add(int(gaps.argmax()))
        return [t for index, t in enumerate(self.members) if index in chosen or t == self.baseline]

    def _scores(self, points: Sequence[Point]) -> np.ndarray:
        return np.reshape([point.values for point in points], (-1, len(self.signs))) * self.signs

    def _units(self, points: Sequence[Point]) -> np.ndarray:
        """From 0 for an objective's worst to 1 for its best. Sizes and times count by ratios."""
        scores = self._scores(points) / 2  # So that no difference overflows.
        for k, sign in enumerate(self.signs):
            if k != self.main and (sign * scores[:, k] > 0).all():
                scores[:, k] = sign * np.log(sign * scores[:, k])
        spans = np.ptp(scores, axis=0)
        return (scores - scores.min(axis=0)) / np.where(spans > 0, spans, 1)


def is_beaten(
    values: Sequence[float], rivals: Iterable[Sequence[float]], signs: Sequence[float]
) -> bool:
    """Whether a rival is as good in each objective that it has. An unknown value, NaN, is open."""
    return any(
        all(sign * theirs >= sign * ours for theirs, ours, sign in zip(rival, values, signs))  # noqa: B905
        for rival in rivals
    )


def _knee_of(units: np.ndarray) -> int | None:
    """The row that lies furthest beyond the line between a front's ends, if any is no end."""
    inner = sorted(set(range(len(units))) - set(units.argmax(axis=0)))
    # On a straight front, the middle.
    return max(inner, key=lambda i: (units[i].sum().round(9), units[i].min()), default=None)


def _has_learnt(run: Run, runs: Sequence[Run], best: float) -> bool:
    """The smallest model is on the front even at chance level, which no metric tells us.

    Only a run that is far behind the best, and no better than the poorer runs were at first, is
    suspected. Its curve must then be flat, or never improve on a hopeless score. Without a curve,
    its accuracy must be hopeless or its score shared by several runs, as chance level is.
    """
    gap, size = best - run.peak, max(abs(best), abs(run.peak))
    start = np.quantile([r.curve.first if r.curve else r.peak for r in runs], 0.25, method="lower")
    if gap <= _FAR_BEHIND * size or run.peak - start > _HARDLY * gap:
        return True
    is_hopeless = gap > _HOPELESS * size
    if run.curve and len(scores := run.curve.scores) > 1:
        moved = run.peak - scores[0] if is_hopeless else np.ptp(scores)
        return bool(moved > _HARDLY * gap)
    alike = sum(abs(other.peak - run.peak) <= _ALIKE * gap for other in runs if other is not run)
    return alike < 2 and not (is_hopeless and run.peak >= 0)


def _confirmation_of(study: Study, members: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    # The attribute's name is an ordinary word, which a user's own study may use too.
    noted = study.user_attrs.get(keys.CONFIRMED)
    if not members or not isinstance(noted, dict) or not {"rows", "seeds"} <= noted.keys():
        return None
    return noted if any(row["trial"] == members[-1].number for row in noted["rows"]) else None
