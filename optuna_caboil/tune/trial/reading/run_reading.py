"""How a command's trial is read, from what it prints and logs to its steps and its score.

1. `transcript` records the run, as lines of output and messages of logged values.
2. `points` finds the named numbers in those.
3. `series` groups the points into curves.
4. `decision` picks a curve for each metric from the study's first run, or else asks the user.
   The study stores that choice, and each later run's points go straight to the same curves.
5. `steps` gives the pruner's steps and the score, unless `breakage` finds that the run broke down.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.config.secret_values import hidden_value
from optuna_caboil.tune.trial.reading import decision, names
from optuna_caboil.tune.trial.reading.breakage import breakage, errors_in, has_crashed
from optuna_caboil.tune.trial.reading.files import Files
from optuna_caboil.tune.trial.reading.points import Key, Parser, Point
from optuna_caboil.tune.trial.reading.series import Curve, Series, curves_in
from optuna_caboil.tune.trial.reading.steps import Step, Steps, scores_of
from optuna_caboil.tune.trial.reading.transcript import LOG, Event, Transcript, last_lines, recorded
from optuna_caboil.tune.trial.reading.wanted import Wanted

Choice = Mapping[str, Any]  # As JSON: each metric's series, and how the first run ended.

# A first run's curves are judged anew when its points have grown so much. With many, that is dear.
_NEW_LOOK, _MANY_POINTS, _RARE_LOOK = 1.05, 2000, 3
_LAST_LINES, _SHOWN_WIDTH = 12, 300


class Result(NamedTuple):
    values: dict[str, float]  # Those that count, of all the metrics that the run gave.
    failure: str | None = None  # Why a run that exited with 0 has no score.
    choice: Choice | None = None  # If this run has made it.
    notice: Sequence[str] = ()  # What to tell the user of that choice.
    remark: str = ""  # If the score is not one step's.
    steps: Sequence[Step] = ()  # That `Reading.steps` has not given.


class _Reader:
    """From a run's events to its result. The choice is the study's, and None in its first run."""

    def __init__(self, wanted: Wanted, choice: Choice | None, events: Iterable[Event] = ()) -> None:
        self._wanted, self.choice = wanted, choice
        self._points: dict[Key, list[Point]] = defaultdict(list)  # Kept until there is a choice.
        self._curves = self._following(choice) if choice else {}
        keys = [curve.key for curve in self._curves.values()]
        self._parser = Parser(wanted.metrics, wanted.patterns, keys)
        for event in events:
            self._add(self._parser.read(event))

    def all_curves(self) -> list[Curve]:
        """Of a first run that has ended."""
        self._add(self._parser.end())
        return curves_in(self._points.values(), self._wanted.sign, has_ended=True)

    def result(self, lines: Sequence[str], is_whole: bool = True) -> Result:
        """Raises ``UnclearScoreError`` only if the run is whole: it exited with 0 by itself."""
        wanted, notice = self._wanted, list[str]()
        self._add(self._parser.end())
        if self.choice is None:
            try:
                self._curves, notice = decision.choose(wanted, self.all_curves())
            except decision.UnclearScoreError as error:
                if is_whole and not (error.is_missing and has_crashed(lines)):
                    raise
        for curve in self._curves.values() if is_whole else ():
            curve.end_step()
        values, remark = scores_of(wanted, self._curves)
        if not is_whole:
            return Result(values, notice=notice)
        if missing := [name for name in wanted.metrics if name not in values]:
            return Result(values, f"the command did not print or log {' or '.join(missing)}")
        first = self._curves[wanted.metrics[0]]
        full, usual = (self.choice["steps"], self.choice["errors"]) if self.choice else (None, ())
        if failure := breakage(wanted.metrics[0], first, lines, full, usual):
            return Result(values, hide_passwords(failure))
        if self.choice is not None:
            return Result(values, remark=remark)
        series = {name: curve.series._asdict() for name, curve in self._curves.items()}
        self.choice = {"series": series, "steps": len(first.values), "errors": errors_in(lines)}
        return Result(values, None, self.choice, notice, remark)

    def _following(self, choice: Choice) -> dict[str, Curve]:
        series = {name: Series.from_json(stored) for name, stored in choice["series"].items()}
        sign = self._wanted.sign
        return {name: Curve(one, sign, self._points[one.key]) for name, one in series.items()}

    def _add(self, points: Iterable[Point]) -> None:
        for point in points:
            if self.choice is None:
                self._points[point.key].append(point)
            else:
                for curve in self._curves.values():
                    curve.add(point)


class Reading(_Reader):
    """Of a run that is under way. One thread at a time may use it, but any may `settle` it.

    Args:
        hasty: Whether a first run gives steps before it is plain that they are the right ones.
    """

    def __init__(
        self, wanted: Wanted, choice: Choice | None, folder: Path, hasty: bool = False
    ) -> None:
        super().__init__(wanted, choice)
        self._transcript, self._files = Transcript(folder), Files(folder)
        self._steps, self._is_hasty = Steps(wanted), hasty
        self._offered, self._next_look = choice, 0.0

    @property
    def last_lines(self) -> list[str]:
        lines = last_lines(self._transcript.log)[-_LAST_LINES:]
        return [hide_passwords(line)[-_SHOWN_WIDTH:] for line in lines]

    def settle(self, choice: Choice | None) -> None:
        """Another run may have made the study's choice since this one began."""
        self._offered = choice or self._offered

    def add_output(self, stream: int, data: bytes) -> None:
        self._take(self._transcript.add_output(stream, data))

    def add_logged(self, message: Mapping[str, Any]) -> None:
        self._transcript.add_logged(message)
        self._take(message)

    def hide_secrets(self, texts: Mapping[str, str]) -> None:
        """Given the program's settings, of which one may be a secret that it has as a default."""
        if hidden_value("", dict(texts)) != texts:
            self._transcript.hide_anew()

    def replay(self, events: Iterable[Event]) -> None:
        """Take in another's record. Its files are read again, so their rows are left out."""
        for event in events:
            if isinstance(event, bytes):
                self.add_output(0, event)
            elif not names.is_file(event["source"]):
                self.add_logged(event)

    def steps(self) -> list[Step]:
        """Those that are new."""
        for row in self._files.new_rows():
            self.add_logged(row)
        self._take_the_offer()
        if self.choice is None and self._parser.found > self._next_look:
            self._look()
        return self._steps.new(self._curves)

    def close(self) -> None:
        """Once the run's processes are gone."""
        if self._transcript.is_open:
            self._take(self._transcript.end_output())
            for row in self._files.new_rows(has_ended=True):
                self.add_logged(row)
            self._transcript.close()

    def end(self, is_whole: bool) -> Result:
        self.close()
        self._take_the_offer()
        result = self.result(last_lines(self._transcript.log), is_whole)
        return result._replace(steps=self._steps.new(self._curves, has_ended=True))

    def _take(self, event: Event) -> None:
        if event and self._wanted.metrics:
            self._add(self._parser.read(event))

    def _take_the_offer(self) -> None:
        if self.choice is None and (choice := self._offered) is not None:
            self.choice, self._curves = choice, self._following(choice)

    def _look(self) -> None:
        """At a first run's curves so far."""
        found, fits = self._parser.found, self._parser.is_sought
        self._next_look = found * (_NEW_LOOK if found < _MANY_POINTS else _RARE_LOOK)
        sought = (points for points in self._points.values() if fits(points[0].field.name))
        curves = curves_in(sought, self._wanted.sign, has_ended=False)
        self._curves = decision.choose_early(self._wanted, curves, self._is_hasty)


def suggest_metric(folder: Path, metric: str | None, direction: str | None) -> tuple[str, str]:
    """Complete a task from the record of its first run. Raises ``UnclearScoreError``."""
    reader = _Reader(Wanted([metric] if metric else []), None, recorded(folder))
    return decision.suggest(reader.all_curves(), metric, direction)


def read_again(wanted: Wanted, folders: Iterable[Path]) -> Iterator[Result | None]:
    """Recorded runs, as one study would read them. None for one that has no record."""
    choice = None
    for folder in folders:
        lines, reader = last_lines(folder / LOG), _Reader(wanted, choice, recorded(folder))
        yield reader.result(lines) if lines else None
        choice = reader.choice
