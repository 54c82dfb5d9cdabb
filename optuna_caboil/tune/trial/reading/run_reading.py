"""One run's steps and its score, from what it prints and logs.

A study reads the same series in every run. Its first run is surveyed whole before they are chosen.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from optuna_caboil.study.passwords import hide_passwords
from optuna_caboil.tune.config.secret_values import hidden_value
from optuna_caboil.tune.trial.reading import choosing, names, telling
from optuna_caboil.tune.trial.reading.breakage import breakage, errors_in, has_crashed
from optuna_caboil.tune.trial.reading.files import Files
from optuna_caboil.tune.trial.reading.points import BAR, PATTERN, PRINTED
from optuna_caboil.tune.trial.reading.series import LINES, Candidate, Series
from optuna_caboil.tune.trial.reading.steps import STAND_IN, Curves, Step, Steps
from optuna_caboil.tune.trial.reading.survey import Survey
from optuna_caboil.tune.trial.reading.telling import UnclearScoreError
from optuna_caboil.tune.trial.reading.transcript import LOG, Event, Transcript, last_lines, recorded
from optuna_caboil.tune.trial.reading.wanted import Wanted

Choice = Mapping[str, Any]  # As JSON: each metric's series, and how the first run ended.

_NEW_LOOK = 1.05  # The growth of a first run's record after which its series are judged anew.
_LAST_LINES, _SHOWN_WIDTH = 12, 300


class Result(NamedTuple):
    values: dict[str, float]  # Those that count, of all the metrics that the run gave.
    failure: str | None = None  # Why a run that exited with 0 has no score.
    choice: Choice | None = None  # If this run has made it.
    notice: Sequence[str] = ()  # What to tell the user of that choice.
    remark: str = ""  # If the score is not one step's.
    steps: Sequence[Step] = ()  # That `Reading.steps` has not given.


class Reading:
    """One thread at a time may use it, but any may `settle` it.

    Args:
        choice: The study's. None in its first run.
        hasty: Whether a first run gives steps before it is plain that they are the right ones.
    """

    def __init__(
        self, wanted: Wanted, choice: Choice | None, folder: Path, hasty: bool = False
    ) -> None:
        self._wanted, self._is_hasty = wanted, hasty
        self._transcript, self._files = Transcript(folder), Files(folder)
        self.choice: Choice | None = None
        self._offered = choice
        self._survey, self._surveyed = Survey(wanted), 0
        self._curves, self._steps = Curves(wanted, {}), Steps(wanted)
        self._follow_the_offer()

    @property
    def last_lines(self) -> list[str]:
        lines = self._transcript.last_lines()[-_LAST_LINES:]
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
        self._follow_the_offer()
        for row in self._files.new_rows():
            self.add_logged(row)
        if self.choice is None and self._survey.size > _NEW_LOOK * self._surveyed:
            self._surveyed = self._survey.size
            self._curves = Curves.of(self._wanted, self._plain_candidates())
        return self._steps.new(self._curves)

    def close(self) -> None:
        """Once the run's processes are gone."""
        if self._transcript.is_open:
            self._take(self._transcript.end_output())
            for row in self._files.new_rows(has_ended=True):
                self.add_logged(row)
            self._transcript.close()

    def end(self, is_whole: bool) -> Result:
        """Raises ``UnclearScoreError`` only if the run is whole: it exited with 0 by itself."""
        self.close()
        self._follow_the_offer()
        curves, lines, notice = self._curves, self._transcript.last_lines(), list[str]()
        if self.choice is None:
            try:
                curves, notice = _first_run(self._wanted, self._survey, self._transcript.events)
            except UnclearScoreError as error:
                if is_whole and not (error.is_missing and has_crashed(lines)):
                    raise
                curves = Curves.of(self._wanted, self._plain_candidates())
        if is_whole:
            result = _verdict(self._wanted, curves, self.choice, lines)
            self.choice = self.choice or result.choice
        else:
            result = Result(curves.counting())
        return result._replace(notice=notice, steps=self._steps.new(curves, has_ended=True))

    def _follow_the_offer(self) -> None:
        if self.choice is None and (choice := self._offered) is not None:
            self.choice, self._curves = choice, _following(self._wanted, choice)
            _feed(self._curves, self._transcript.events())

    def _take(self, event: Event) -> None:
        if event and self._wanted.metrics:
            _feed(self._survey if self.choice is None else self._curves, [event])

    def _plain_candidates(self) -> dict[str, Candidate]:
        """Those that the rest of the run is unlikely to overturn, as steps cannot be taken back."""
        candidates, chosen = self._survey.candidates(has_ended=False), dict[str, Candidate]()
        for name in self._wanted.metrics:
            meant = self._survey.meant_by(name, candidates)
            if meant and (chosen or self._is_hasty or (len(meant) == 1 and _is_plain(meant[0]))):
                chosen[name] = meant[0]
            elif not chosen:
                break
        return chosen


def suggest_metric(folder: Path, metric: str | None, direction: str | None) -> tuple[str, str]:
    """Complete a task from the record of its first run. Raises ``UnclearScoreError``."""
    found = Survey(Wanted([metric] if metric else []))
    _feed(found, recorded(folder))
    return found.suggest(direction)


def read_again(wanted: Wanted, folders: Iterable[Path]) -> Iterator[Result | None]:
    """Recorded runs, as one study would read them. None for one that has no record."""
    choice = None
    for folder in folders:
        if not (lines := last_lines(folder / LOG)):
            yield None
            continue
        if choice is None:
            _feed(found := Survey(wanted), recorded(folder))
            curves = _first_run(wanted, found, partial(recorded, folder))[0]
        else:
            _feed(curves := _following(wanted, choice), recorded(folder))
        yield (result := _verdict(wanted, curves, choice, lines))
        choice = choice or result.choice


def _following(wanted: Wanted, choice: Choice) -> Curves:
    return Curves(wanted, {name: Series.from_json(one) for name, one in choice["series"].items()})


def _first_run(
    wanted: Wanted, found: Survey, events: Callable[[], Iterable[Event]]
) -> tuple[Curves, list[str]]:
    """Its curves, which a survey may have only in part, and what to tell the user of them."""
    candidates = found.candidates()
    chosen = found.choose(candidates)
    curves = Curves(wanted, _series_of(chosen, wanted, candidates))
    _feed(curves, events())
    return curves, telling.notice(wanted, chosen, candidates)


def _verdict(wanted: Wanted, curves: Curves, choice: Choice | None, lines: list[str]) -> Result:
    """On a run that has exited with 0."""
    curves.end()
    values = curves.counting()
    if missing := [name for name in wanted.metrics if name not in values]:
        return Result(values, f"the command did not give {' or '.join(missing)}")
    full, usual = (choice["steps"], choice["errors"]) if choice else (None, ())
    if failure := breakage(wanted.metrics[0], curves.first, lines, full, usual):
        return Result(values, hide_passwords(failure))
    series = {name: curve.series._asdict() for name, curve in curves.by_name.items()}
    made = {"series": series, "steps": len(curves.first.values), "errors": errors_in(lines)}
    return Result(values, None, None if choice else made, remark=curves.remark())


def _feed(reader: Survey | Curves, events: Iterable[Event]) -> None:
    for event in events:
        reader.add(reader.parser.read(event))


def _is_plain(candidate: Candidate) -> bool:
    series, point = candidate.series, candidate.point
    if series.key.source == PATTERN:
        return not series.key.marks
    if series.key.marks or series.key.source == BAR or "fold" in dict(point.fold):
        return False
    if series.made_of == LINES and point.may_be_of_a_batch:
        return False
    if len(candidate.values) > 1:
        return choosing.is_held_out(candidate) or choosing.is_return(candidate)
    # A first line may be an echo of the settings, or of one batch.
    is_step = not point.is_blank and (
        point.is_counted or (len(point.shape) <= 2 and names.SETTINGS.isdisjoint(point.shape))
    )
    is_named = names.role_in(names.tokens(point.field.name)) == names.VALIDATION
    return is_named and is_step and series.made_of == LINES


def _series_of(
    chosen: Mapping[str, Candidate], wanted: Wanted, candidates: Sequence[Candidate]
) -> dict[str, Series]:
    series = {name: candidate.series for name, candidate in chosen.items()}
    first = chosen[name := wanted.metrics[0]]
    if wanted.takes_last and first.series.key.source == "wandb":  # Whatever data it is of.
        series[name] = Series(first.series.key, first.series.shape)
    if first.series.key.is_logged and len(first.values) > 1:
        printed = (
            c for c in candidates if c.series.key.source == PRINTED and len(set(c.values)) > 1
        )
        if twin := next((c for c in printed if choosing.are_twins(c, first)), None):
            series[STAND_IN] = twin.series
    return series
