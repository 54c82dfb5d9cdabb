"""What a search with several objectives found. The command's summary and the report both print it.

Not public: it is shared with the application, and needs nothing from an extra.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis._words import failed_runs, fate, fresh_seeds
from optuna_caboil.analysis.front import is_beaten, knee_of, main_objective, members_of, shown_of
from optuna_caboil.analysis.records import FINISHED, record_study
from optuna_caboil.analysis.text import listed, printable, rounded, show
from optuna_caboil.models.front import undominated
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import params_of, signs_of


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


class FrontAnswer:
    """
    Attributes:
        members: The front as the search found it.
        rows: Those of them that are shown.
        unbeaten: The rows that fresh seeds have left on the front.
        knee: One of those, if there are more than the front's ends.
    """

    def __init__(self, study: Study) -> None:
        self.record, self.signs = record_study(study), signs_of(study)
        self.metrics, self.main = self.record.metrics, main_objective(study)
        trials = storage.all_trials(study)
        self.baseline = self.record.baseline_among(trials)
        self.members = members_of(study)
        shown = shown_of(self.members, self.signs)
        self.confirmed = _confirmed(study, shown)
        self.rows = list(map(self.point, shown))
        sound = [row for row in self.rows if row.is_sound]
        scores = np.array([row.values for row in sound]).reshape(-1, len(self.signs)) * self.signs
        places = sorted(undominated(scores))
        self.unbeaten = [sound[place] for place in places]
        knee = knee_of(scores[places]) if places else None
        self.knee = None if knee is None else self.unbeaten[knee]

    def point(self, trial: FrozenTrial) -> Point:
        rows = self.confirmed["rows"] if self.confirmed else ()
        if (row := next((row for row in rows if row["trial"] == trial.number), None)) is None:
            return Point(trial, tuple(trial.values))
        return Point(trial, tuple(row["means"] or [math.nan] * len(self.signs)), row)

    @property
    def extent(self) -> str:
        """How much of the front the rows are."""
        count = len(self.members)
        share = f"{len(self.rows)} of its " * (len(self.rows) < count)
        return f"{share}{count} trial{'s' * (count != 1)}"

    def table(self) -> list[list[str]]:
        """The header, and the cells of each row."""
        return [["Trial", *self.metrics, ""]] + [
            [str(row.trial.number), *_numbers(row), ", ".join(self._marks(row))]
            for row in self.rows
        ]

    def described(self, trial: FrozenTrial) -> dict[str, Any]:
        """A member, for a JSON file."""
        point = self.point(trial)
        values = (value if math.isfinite(value) else None for value in point.values)
        return {
            "trial": trial.number,
            "params": params_of(trial),
            "values": dict(zip(self.metrics, values, strict=True)),
            "shown": any(row.trial.number == trial.number for row in self.rows),
            "knee": self.knee is not None and self.knee.trial.number == trial.number,
        }

    def sentences(self) -> list[str]:
        """The trade, where the baseline stands, and how sure the numbers are."""
        if not self.rows:
            return ["No trial has finished with a score that counts, so there is no front yet."]
        luck = ["Each row is one run, so a small difference may be luck."] * (len(self.rows) > 1)
        said = [self.trade, self._on_baseline(), *(self.confirmation() or luck)]
        return [printable(sentence) for sentence in said if sentence]

    def confirmation(self) -> list[str]:
        """Those of the sentences that are about fresh seeds, and not about a search."""
        if (confirmed := self.confirmed) is None:
            return []
        intervals = ", with their 90% intervals" * (confirmed["seeds"] > 1)
        means = (
            f"The numbers are means under {fresh_seeds(confirmed['seeds'])}{intervals}. "
            f"Confirming cost {show(confirmed['cost'])} {self.record.cost_unit}."
        )
        return list(map(printable, [means, *failed_runs(confirmed)]))

    @property
    def trade(self) -> str:
        """What the knee, or else the other end, gains and loses against the best."""
        if not self.unbeaten:
            return ""
        main = self.main
        best = max(self.unbeaten, key=lambda row: self.signs[main] * row.values[main])
        other = self.knee or next((row for row in self.unbeaten if row is not best), None)
        if other is None:
            return f"Trial {best.trial.number} is the best in every metric, so nothing is traded."
        number = other.trial.number
        name = f"The knee, trial {number}," if other is self.knee else f"Trial {number}"
        return (
            f"{name} {self._difference(other, best)} against the best, trial {best.trial.number}."
        )

    def _on_baseline(self) -> str:
        if (baseline := self.baseline) is None:
            return ""
        run = self.record.run_of(baseline.number)
        if run is None or run.state != FINISHED or math.isnan(run.score):
            return f"The baseline {fate(baseline)}."
        own = self.point(baseline)
        if not own.is_sound:
            return "The baseline failed under too many fresh seeds to be compared."
        numbers = listed([f"{m} {show(v)}" for m, v in zip(self.metrics, own.values, strict=True)])
        # One run is no match for a mean.
        hidden = [] if self.confirmed else list(map(self.point, self.members))
        rivals = self.unbeaten if bool(own.confirmed) == bool(self.confirmed) else []
        if (rival := self._beater(own, [*rivals, *hidden])) is None:
            by = "No row" if self.confirmed else "Nothing"
            return f"{by} beats the baseline, with {numbers}, in every metric."
        return (
            f"The baseline, with {numbers}, is beaten: trial {rival.trial.number} "
            f"{self._difference(rival, own)}."
        )

    def _beater(self, point: Point, rivals: Sequence[Point]) -> Point | None:
        others = (rival for rival in rivals if rival.values != point.values)
        return next((r for r in others if is_beaten(point.values, [r.values], self.signs)), None)

    def _marks(self, row: Point) -> Iterator[str]:
        if row is self.knee:
            yield "knee"
        if self.baseline is not None and row.trial.number == self.baseline.number:
            yield "baseline"
        if rival := self._beater(row, self.unbeaten):
            yield f"beaten by trial {rival.trial.number}"
        if row.failures:
            yield f"{row.failures} failed"

    def _difference(self, point: Point, other: Point) -> str:
        order = sorted(range(len(self.signs)), key=lambda k: k == self.main)
        pairs = ((k, point.values[k], other.values[k]) for k in order)
        return listed(
            [self._change(k, ours, theirs) for k, ours, theirs in pairs if ours != theirs]
        )

    def _change(self, objective: int, ours: float, theirs: float) -> str:
        metric, sign = self.metrics[objective], self.signs[objective]
        if objective != self.main and sign < 0 and 0 < ours < 0.99 * theirs:
            return f"has {rounded(100 * ours / theirs, 2)}% of the {metric}"
        verb, amount = "gains" if sign * (ours - theirs) > 0 else "loses", abs(ours - theirs)
        if sign > 0 and all(0 <= trial.values[objective] <= 1 for trial in self.members):
            points = rounded(100 * amount, 2)
            return f"{verb} {points} point{'s' * (points != '1')} of {metric}"
        return f"{verb} {show(amount)} in {metric}"


def _confirmed(study: Study, shown: Sequence[FrozenTrial]) -> dict[str, Any] | None:
    # The attribute's name is an ordinary word, which a user's own study may use too.
    noted = study.user_attrs.get(keys.CONFIRMED)
    if not isinstance(noted, dict) or not {"rows", "seeds"} <= noted.keys():
        return None
    covered = {row["trial"] for row in noted["rows"]}
    return noted if all(trial.number in covered for trial in shown) else None


def _numbers(row: Point) -> Iterator[str]:
    margins = (row.confirmed or {}).get("margins") or [0] * len(row.values)
    for value, margin in zip(row.values, margins, strict=True):
        yield show(value) + (f" +/- {rounded(margin, 2)}" if margin else "")
