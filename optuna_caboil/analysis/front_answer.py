"""What a search with several objectives found. The command's summary and the report both print it.

Not public: it is shared with the application, and needs nothing from an extra.
"""

import math
from collections.abc import Iterator
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis.answer import BaseAnswer, fate
from optuna_caboil.analysis.front import Front, Point, is_beaten
from optuna_caboil.analysis.records import record_study
from optuna_caboil.analysis.text import counted, listed, printable, rounded, show
from optuna_caboil.study.trials import params_of
from optuna_caboil.study.winner import counts


class FrontAnswer(Front, BaseAnswer):
    def __init__(self, study: Study) -> None:
        super().__init__(study)
        self.study, self.record = study, record_study(study)
        self.metrics = self.record.metrics
        self.trial = None if self.winner is None else self.winner.trial

    @property
    def extent(self) -> str:
        """How much of the front the rows are."""
        shown = sum(row.trial in self.members for row in self.rows)
        share = f"{shown} of its " if shown < len(self.members) else ""
        return share + counted(len(self.members), "trial")

    @property
    def result(self) -> str:
        return f"{self._numbers(self.winner)} {self._source}" if self.winner else ""

    def table(self) -> list[list[str]]:
        """The header, and the cells of each row."""
        return [["Trial", *self.metrics, ""]] + [
            [str(row.trial.number), *_cells(row), ", ".join(self._marks(row))] for row in self.rows
        ]

    def described(self, trial: FrozenTrial) -> dict[str, Any]:
        """A member, for a JSON file."""
        values = (value if math.isfinite(value) else None for value in self.point(trial).values)
        return {
            "trial": trial.number,
            "params": params_of(trial),
            "values": dict(zip(self.metrics, values, strict=True)),
            "shown": any(row.trial == trial for row in self.rows),
            "knee": self.knee is not None and self.knee.trial == trial,
        }

    def as_dict(self) -> dict[str, Any]:
        return {"front": list(map(self.described, self.members)), "sentences": self.sentences()}

    def sentences(self) -> list[str]:
        return [*self.verdict(), *self.next_steps()]

    def verdict(self) -> list[str]:
        """The trade, where the baseline stands, and how sure the numbers are."""
        if not self.members:
            return ["No trial has finished with a valid score, so there is no front yet."]
        metric = self.metrics[self.main]
        left_out = [
            f"Trial {trial.number} is left out, as its {metric} of {show(trial.values[self.main])} "
            "looks like that of an untrained model."
            for trial in self.unlearnt
        ]
        luck = "Each row is one run, picked for its score, so a rerun may score worse."
        sureness = [*self.confirmation(), luck * self._is_lucky]
        said = [self.trade, self._on_baseline(), *left_out, *sureness]
        return [printable(sentence) for sentence in said if sentence]

    def next_steps(self) -> list[str]:
        return self._how_to_confirm()

    def confirmation(self) -> list[str]:
        """Those of the sentences that are about confirming runs, and not about a search."""
        if (confirmed := self.confirmed) is None:
            return []
        has_intervals = any(any(row["margins"] or ()) for row in confirmed["rows"])
        intervals = ", with their 90% intervals" if has_intervals else ""
        means = f"The numbers are means under {self._reruns}{intervals}."
        is_repeated = any(len(row["values"]) > 1 for row in confirmed["rows"])
        return self._on_reruns(means, are_identical=is_repeated and not has_intervals)

    @property
    def trade(self) -> str:
        """What the knee, or else the other end, gains and loses against the best."""
        if (best := self.winner) is None:
            return ""
        other = self.knee or next((row for row in self.unbeaten if row is not best), None)
        if other is None:
            return f"Trial {best.trial.number} is the best in every metric, so nothing is traded."
        number, change = other.trial.number, self._difference(other, best)
        name = f"The knee, trial {number}," if other is self.knee else f"Trial {number}"
        return f"{name} {change} against the best, trial {best.trial.number}."

    def _on_baseline(self) -> str:
        if self.baseline is None:
            return ""
        if not counts(self.baseline):
            return f"The baseline {fate(self.baseline)}."
        own = self.point(self.baseline)
        if not own.is_sound:
            return "The baseline failed in too many confirming runs to be compared."
        if (rival := self._beater(own)) is None:
            return f"The baseline has {self._numbers(own)}, and no trial beats it in every metric."
        change = f"trial {rival.trial.number} {self._difference(rival, own)}"
        return f"The baseline, with {self._numbers(own)}, is beaten: {change}."

    def _numbers(self, point: Point) -> str:
        return listed([f"{m} {show(v)}" for m, v in zip(self.metrics, point.values, strict=True)])

    def _beater(self, point: Point) -> Point | None:
        """A row if possible. One run is never set against a mean."""
        for rival in [*self.unbeaten, *map(self.point, self.members)]:
            is_fair = bool(rival.confirmed) == bool(point.confirmed) and rival.is_sound
            differs = is_fair and rival.values != point.values
            if differs and is_beaten(point.values, [rival.values], self.signs):
                return rival
        return None

    def _marks(self, row: Point) -> Iterator[str]:
        roles = {
            "best": self.trial,
            "knee": self.knee and self.knee.trial,
            "baseline": self.baseline,
        }
        yield from (role for role, trial in roles.items() if trial == row.trial)
        if rival := self._beater(row):
            yield f"beaten by trial {rival.trial.number}"
        if row.failures:
            yield f"{row.failures} failed"

    def _difference(self, point: Point, other: Point) -> str:
        order = sorted(range(len(self.signs)), key=lambda k: k == self.main)
        differing = (k for k in order if point.values[k] != other.values[k])
        return listed([self._change(k, point.values[k], other.values[k]) for k in differing])

    def _change(self, objective: int, ours: float, theirs: float) -> str:
        metric, sign = self.metrics[objective], self.signs[objective]
        if objective != self.main and sign < 0 and 0 < ours < 0.99 * theirs:
            return f"has {rounded(100 * ours / theirs, 2)}% of the {metric}"
        verb, amount = "gains" if sign * (ours - theirs) > 0 else "loses", abs(ours - theirs)
        if sign > 0 and all(0 <= trial.values[objective] <= 1 for trial in self.members):
            points = rounded(100 * amount, 2)
            return f"{verb} {points} point{'s' * (points != '1')} of {metric}"
        return f"{verb} {show(amount)} in {metric}"


def _cells(row: Point) -> Iterator[str]:
    margins = (row.confirmed or {}).get("margins") or [0] * len(row.values)
    for value, margin in zip(row.values, margins, strict=True):
        yield show(value) + (f" +/- {rounded(margin, 2)}" if margin else "")
