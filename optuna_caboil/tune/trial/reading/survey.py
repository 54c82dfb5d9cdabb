"""What a first run shows: its series, and the choice among them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from optuna_caboil.tune.trial.reading import choosing, names
from optuna_caboil.tune.trial.reading.fields import label_of
from optuna_caboil.tune.trial.reading.points import PATTERN, Key, Parser, Point
from optuna_caboil.tune.trial.reading.series import Candidate, candidates_in
from optuna_caboil.tune.trial.reading.telling import UnclearScoreError, ambiguous, missing, sample
from optuna_caboil.tune.trial.reading.wanted import Wanted

_MOST_LINES = 2000  # Of one kind. They are enough to tell what it is.
_HINTS = ["val_", "loss", "accuracy", "return", "reward"]
_CLEAR_TREND = 0.8  # The share of a curve's steps that are on one side of its first.


class Survey:
    """It looks for every score, as a name that fits none is answered with the nearest."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        own = [name.partition(" #")[0] for name in wanted.metrics if name not in wanted.patterns]
        self._words = [_without_digits(label_of(name)) for name in own]
        hints = [label_of(name) for name in own] + _HINTS
        self.parser = Parser(self._may_be_a_score, hints, wanted.all_patterns, _MOST_LINES)
        self._points: dict[Key, list[Point]] = defaultdict(list)
        self._counts: Counter[tuple[Key, tuple[str, ...]]] = Counter()
        self.size = 0  # The points that a name may fit.

    def add(self, points: Iterable[Point]) -> None:
        for point in points:
            if self._counts[point.key, point.field.before] < _MOST_LINES:
                self._counts[point.key, point.field.before] += 1
                self._points[point.key].append(point)
                self.size += self._may_fit(point.field.name)

    def candidates(self, has_ended: bool = True) -> list[Candidate]:
        """In the order in which they came. Until the run ends, only those that a name may fit."""
        found: list[Candidate] = []
        for points in self._points.values():
            if has_ended or self._may_fit(points[0].field.name):
                found += candidates_in(points, self._wanted.sign, has_ended)
        return sorted(found, key=lambda candidate: candidate.point.order)

    def meant_by(self, name: str, candidates: Sequence[Candidate]) -> list[Candidate]:
        logged = [c for c in candidates if c.series.key.source.startswith("wandb")]
        logged = [c for c in logged if c.series.key.label == name and self._wanted.takes_last]
        if name not in self._wanted.patterns:
            # A sweep goes by the last that wandb was given under this very name.
            latest = sorted(logged, key=lambda c: c.orders[-1])[-1:]
            if meant := latest or choosing.meant_by(name, candidates):
                return meant
        matched = [c for c in candidates if c.series.key[:2] == (PATTERN, name)]
        return sorted(matched, key=lambda c: c.series.key.marks)[:1]  # A bar only if nothing else.

    def choose(self, candidates: Sequence[Candidate]) -> dict[str, Candidate]:
        """One for each metric. Raises ``UnclearScoreError``."""
        wanted, chosen = self._wanted, dict[str, Candidate]()
        for name in wanted.metrics:
            meant = self.meant_by(name, candidates)
            orders = {candidate.point.order for candidate in chosen.values()}
            meant = [candidate for candidate in meant if candidate.point.order in orders] or meant
            if not meant:
                raise missing(name, name in wanted.patterns, candidates, len(wanted.metrics) == 1)
            if len(meant) > 1:
                what = f"{len(meant)} numbers that may be {name}"
                raise ambiguous(what, meant, candidates, len(wanted.metrics) == 1)
            chosen[name] = meant[0]
        return chosen

    def suggest(self, direction: str | None) -> tuple[str, str]:
        """A task's metric and direction, where the user has not given them."""
        candidates, metric = self.candidates(), next(iter(self._wanted.metrics), None)
        if metric is None:
            found, is_plain = choosing.validation_score(candidates)
            if not found:
                raise missing("score that is known by its name", False, candidates, True)
            if len(found) > 1 or not is_plain:
                what = (
                    f"{len(found)} validation scores" if is_plain else "no plain validation score"
                )
                raise ambiguous(what, found, candidates, True)
            metric = choosing.name_for(found[0], candidates)
        chosen = Survey(Wanted([metric])).choose(candidates)[metric]
        sign = names.sign_of(chosen.point.field.name) or _trend(chosen.values)
        if direction is None and not sign:
            raise UnclearScoreError(
                f"Neither the name of {metric} nor its curve tells which way is better:\n"
                f"  {sample(chosen)}\n"
                "Run the command again with task.direction=minimize or task.direction=maximize."
            )
        return metric, direction or ("maximize" if sign > 0 else "minimize")

    def _may_be_a_score(self, name: str) -> bool:
        words = names.tokens(name)
        return (
            bool(names.sign_of(name) or names.role_in(words))
            or "score" in words
            or self._may_fit(name)
        )

    def _may_fit(self, name: str) -> bool:
        return name in self._wanted.patterns or any(w <= _without_digits(name) for w in self._words)


def _without_digits(name: str) -> set[str]:
    return {word.rstrip("0123456789") for word in names.tokens(name)} - {""}


def _trend(values: Sequence[float]) -> int:
    """Training improves a score, so the better way is the one that it has plainly gone."""
    above = sum(value > values[0] for value in values)
    below = sum(value < values[0] for value in values)
    if len(values) < 3 or max(above, below) < _CLEAR_TREND * (len(values) - 1):
        return 0
    return 1 if above > below else -1
