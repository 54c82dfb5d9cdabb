"""What a report says, and its files of numbers."""

import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from optuna_caboil.analysis import _display
from optuna_caboil.analysis._comparison import Comparison, compare
from optuna_caboil.analysis._page import Folder, Search, write_page
from optuna_caboil.analysis._sources import Reading
from optuna_caboil.analysis._table import tabulate_effects, tabulate_trials, write_csv
from optuna_caboil.analysis._trial_summary import DEFAULT_PATIENCE, summarise_trial
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import FINISHED, StudyRecord
from optuna_caboil.analysis.text import printable

_JSON_FORMAT = 1
_MOST_ANSWERS = 4  # An answer and its figures take a few seconds.


class Report:
    """Every choice is checked when it is made, before any file is written.

    Attributes:
        searches: The studies that get an answer. The first one's is the report's headline.
        shown: The comparisons that say more than the table of studies does.
    """

    def __init__(
        self,
        reading: Reading,
        targets: Sequence[float] = (),
        baseline: str | None = None,
        trial: int | None = None,
        patience: int = DEFAULT_PATIENCE,
    ) -> None:
        if trial is not None and not reading.stored:
            raise ValueError("A trials.csv holds no epochs: name the storage to report on a trial.")
        if trial is not None and len(reading.studies) > 1:
            raise ValueError("The source holds several studies: name the one that has the trial.")
        self.reading, self.comparisons = reading, compare(reading.studies, targets, baseline)
        self.shown = [c for c in self.comparisons if c.has_rivals or not reading.stored]
        self.overview = _display.studies_table(reading.studies, targets)
        self.searches = []
        for study in _to_answer(reading.studies) if reading.stored else ():
            found = (FrontAnswer if study.metrics else Answer)(reading.stored[study.name])
            has_run = study.scored or trial is not None
            run = summarise_trial(study, trial, patience) if has_run else None
            alike = sum(other.goal == study.goal for other in reading.studies)
            self.searches.append(Search(found, run, trial is not None, alike))

    def summary(self) -> str:
        """A few lines for the terminal."""
        parts = []
        for search in self.searches[:1]:
            parts.append(printable(f"{search.found.record.name}: {search.headline}"))
            parts += [table.as_text() for table in (search.front, search.winner) if table.rows]
            parts.append("\n".join(search.found.sentences()))
        for comparison in self.shown:
            tables = _display.comparison_table(comparison), _display.spending_table(comparison)
            parts += [printable(comparison.title), *(table.as_text() for table in tables)]
            parts.append(_note_lines(comparison.notes))
        if not self.shown:
            parts.append(self.overview.as_text())
        return "\n\n".join(filter(None, [*parts, _note_lines(self.reading.notes)]))

    def write(self, out: Path) -> list[Path]:
        """Write every file, and return their paths with the page's last."""
        folder = Folder(out)
        if self.reading.stored:
            write_csv(tabulate_trials(self.reading.studies), folder.new("trials.csv"))
        if rows := [row for comparison in self.comparisons for row in comparison.rows]:
            write_csv(pd.DataFrame(rows), folder.new("comparison.csv"))
        if answers := [s.found for s in self.searches if isinstance(s.found, Answer)]:
            tables = {found.record.name: tabulate_effects(found.effects) for found in answers}
            table = pd.concat(tables, names=["study"]).reset_index("study")
            table["good_choices"] = [", ".join(map(str, c or ())) for c in table["good_choices"]]
            write_csv(table, folder.new("parameters.csv"))
        folder.write("report.json", json.dumps(_strict(self._numbers()), indent=1))
        notes = self.reading.notes
        write_page(folder, self.searches, self.comparisons, self.shown, self.overview, notes)
        return folder.written

    def _numbers(self) -> dict[str, Any]:
        answers = {search.found.record.name: search.found.as_dict() for search in self.searches}
        return {
            "format": _JSON_FORMAT,
            "notes": self.reading.notes,
            "comparisons": list(map(_comparison_numbers, self.comparisons)),
            "studies": [
                _study_numbers(study) | {"answer": answers.get(study.name)}
                for study in self.reading.studies
            ],
        }


def _to_answer(studies: Sequence[StudyRecord]) -> list[StudyRecord]:
    """Each task's best search, the newest task first, and then the newest other searches."""
    searches = [study for study in studies if any(trial.params for trial in study.trials)]
    newest_first = (searches or list(studies))[::-1]
    tasks: dict[tuple[Any, ...], list[StudyRecord]] = {}
    for study in newest_first:
        tasks.setdefault(study.goal, []).append(study)
    bests = [max(rivals, key=_best_finished) for rivals in tasks.values()]
    return list({study.name: study for study in [*bests, *newest_first]}.values())[:_MOST_ANSWERS]


def _best_finished(study: StudyRecord) -> float:
    """Not a confirmed mean, which another search's lucky run would beat."""
    scores = (study.sign * run.score for run in study.scored if run.state == FINISHED)
    return max(scores, default=-math.inf)


def _note_lines(notes: Sequence[str]) -> str:
    return "\n".join(f"Note: {printable(note)}" for note in notes)


def _study_numbers(study: StudyRecord) -> dict[str, Any]:
    labels = ("task", "method", "seed", "metric", "direction", "cost_unit", "activity")
    best = study.winner
    return {
        "study": study.name,
        **{name: getattr(study, name) for name in (*labels, "total_cost", "think_seconds")},
        "trials": len(study.trials),
        "runs": len(study.runs),
        "best": best and {"trial": best.number, "score": best.score, "params": best.params},
    }


def _comparison_numbers(comparison: Comparison) -> dict[str, Any]:
    runs = [
        {"study": run.name, "method": run.method, "seed": run.seed, "measure": measure.key}
        | {"target": measure.target, "value": measure.read(run)}
        for measure in comparison.measures
        for run in comparison.runs
    ]
    parts = ("title", "horizon", "floor", "notes", "spending")
    return {p: getattr(comparison, p) for p in parts} | {
        "statistics": comparison.rows,
        "runs": runs,
    }


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity: both become null."""
    if isinstance(value, dict):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_strict, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)
