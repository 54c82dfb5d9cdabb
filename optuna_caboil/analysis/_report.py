"""What a report says, and its files: the tables, the figures and the page."""

import base64
import hashlib
import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas, _figures
from optuna_caboil.analysis._comparison import compare
from optuna_caboil.analysis._display import Table, how_to_get, stops_table, studies_table
from optuna_caboil.analysis._effects import COLUMNS
from optuna_caboil.analysis._run import RunSummary
from optuna_caboil.analysis._sources import UNFINISHED, Reading
from optuna_caboil.analysis._table import tabulate_trials, write_csv
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import DEFAULT_PATIENCE, FINISHED, StudyRecord
from optuna_caboil.analysis.text import printable, show

_JSON_FORMAT = 1
_MOST_ANSWERS = 4  # An answer and its figures take a few seconds.
_MOST_EPOCHS, _MOST_EFFECTS = 200, 12  # On the page.


class _Folder:
    def __init__(self, path: Path) -> None:
        self.path, self.written = path, list[Path]()

    def new(self, name: str) -> Path:
        self.written.append(path := self.path / name)
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name: str, text: str) -> None:
        self.new(name).write_text(text, encoding="utf-8", errors="backslashreplace")

    def draw(self, name: str, *figures: Figure) -> list[str]:
        """Write the figures as a PDF file, and return them as images for the page."""
        images = _canvas.save(figures, self.new(f"{name}.pdf")) if figures else []
        return [f"data:image/png;base64,{base64.b64encode(png).decode()}" for png in images]


class _Search:
    """A study's answer, and the run that is shown epoch by epoch."""

    def __init__(self, study: StudyRecord, trial: int | None, patience: int) -> None:
        assert study.stored is not None
        self.found = found = FrontAnswer(study.stored) if study.metrics else Answer(study.stored)
        self.run = RunSummary(study, trial, patience) if study.scored or trial is not None else None
        self.study, self.stops = study, stops_table(study)
        self.winner = [how_to_get(study.stored, found.trial)] if found.trial else []
        self.front, self.others = list[Table](), list[Table]()
        if isinstance(found, FrontAnswer) and found.rows:
            header, *rows = found.table()
            self.front = [Table(f"The front: {found.extent}", header, rows)]
            # A baseline that is beaten is a row, but has no files to get.
            others = (row.trial for row in found.rows if row.trial in found.members)
            self.others = [how_to_get(study.stored, t) for t in others if t != found.trial]

    @property
    def headline(self) -> str:
        found, state = self.found, UNFINISHED.get(self.study.activity)
        unfinished = f"The search {state}. " if state else ""
        if found.trial is None:
            return f"{unfinished}There is no configuration to recommend."
        rank = "is the best so far" if state else "is the best"
        return f"{unfinished}Trial {found.trial.number} {rank}, with {found.result}."

    def write(self, folder: _Folder) -> dict[str, Any]:
        """Write its files, and return its figures and its epochs for the page."""
        found, study = self.found, self.study
        stem = f"studies/study-{_file_stem(study.name)}"
        panels = {name: _figures.draw_study(study, [name]) for name in _figures.study_panels(study)}
        shown: dict[str, Any] = dict(zip(panels, folder.draw(stem, *panels.values()), strict=True))
        if isinstance(found, FrontAnswer):
            (shown["main"],) = folder.draw(f"{stem}.front", _figures.draw_front(found))
        else:
            rows = [row for row in found.effects.rows if row.line][:_MOST_EFFECTS]
            figures = (_figures.draw_effect(row, study) for row in rows)
            images = folder.draw(f"{stem}.parameters", *figures)
            shown["effects"] = list(zip(rows, images, strict=True))
            # Of a single score, there is no progress to draw.
            shown["main"] = shown["progress"] if len(study.scored) > 1 else None
        if summary := self.run:
            stem += f".trial-{summary.run.number}"
            folder.write(f"{stem}.md", summary.as_markdown())
            shown["epochs"] = summary.epochs_table(_MOST_EPOCHS)
            shown["run"] = folder.draw(stem, _figures.draw_run(summary)) if summary.metrics else []
        return shown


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
        self.studies, self.notes = reading
        stored = [study for study in self.studies if study.stored]
        if trial is not None and not stored:
            raise ValueError("A trials.csv holds no epochs. For --trial, give the results folder.")
        if trial is not None and len(stored) > 1:
            raise ValueError("The source holds several studies. Name the trial's with --study.")
        self.trial, self.comparisons = trial, compare(self.studies, targets, baseline)
        self.shown = [each for each in self.comparisons if each.has_rivals or not stored]
        self.overview = studies_table(self.studies, targets)
        self.searches = [_Search(study, trial, patience) for study in _to_answer(stored)]

    def summary(self) -> str:
        """A few lines for the terminal."""
        parts = []
        for search in self.searches[:1]:
            parts.append(printable(f"{search.study.name}: {search.headline}"))
            parts += [table.as_text() for table in (*search.front, *search.winner)]
            parts.append("\n".join(search.found.sentences()))
        for each in self.shown:
            parts += [
                printable(each.title),
                each.table().as_text(),
                each.spending_table().as_text(),
            ]
            parts.append(_note_lines(each.notes))
        parts += ["" if self.shown else self.overview.as_text(), _note_lines(self.notes)]
        return "\n\n".join(filter(None, parts))

    def write(self, out: Path) -> list[Path]:
        """Write every file, and return their paths with the page's last."""
        folder = _Folder(out)
        self._write_numbers(folder)
        compared = []
        for number, each in enumerate(self.comparisons, start=1):
            tag = f"-{number}" if len(self.comparisons) > 1 else ""
            images = folder.draw(f"best-against-cost{tag}", _figures.draw_medians(each))
            if each in self.shown:
                images += folder.draw(f"measures{tag}", _figures.draw_measures(each))
                compared.append((each, *images))
        loader = jinja2.PackageLoader("optuna_caboil.analysis", ".")
        environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
        environment.filters["show"] = show
        searches = [(search, search.write(folder)) for search in self.searches]
        rivals = [
            s for first in self.searches[:1] for s in self.studies if s.goal == first.study.goal
        ]
        page = environment.get_template("report.html.j2")
        text = page.render(report=self, searches=searches, compared=compared, rivals=rivals)
        folder.write("report.html", text)
        return folder.written

    def _write_numbers(self, folder: _Folder) -> None:
        answers = {search.study.name: search.found.as_dict() for search in self.searches}
        if self.searches:
            write_csv(tabulate_trials(self.studies), folder.new("trials.csv"))
        if rows := [row for comparison in self.comparisons for row in comparison.rows]:
            write_csv(pd.DataFrame(rows), folder.new("comparison.csv"))
        if any("parameters" in answer for answer in answers.values()):
            rows = [{"study": n, **r} for n, a in answers.items() for r in a.get("parameters", ())]
            table = pd.DataFrame(rows, columns=["study", *COLUMNS])
            table["good_choices"] = [", ".join(map(str, r["good_choices"] or ())) for r in rows]
            write_csv(table, folder.new("parameters.csv"))
        numbers = {
            "format": _JSON_FORMAT,
            "notes": self.notes,
            "comparisons": [comparison.as_dict() for comparison in self.comparisons],
            "studies": [_numbers(s) | {"answer": answers.get(s.name)} for s in self.studies],
        }
        # Strict JSON has no NaN or infinity, so both become null.
        strict = json.loads(json.dumps(numbers, default=str), parse_constant=lambda name: None)
        folder.write("report.json", json.dumps(strict, indent=1))


def _to_answer(studies: Sequence[StudyRecord]) -> list[StudyRecord]:
    """Each task's best search, the newest task first, and then the newest other searches."""

    def best_finished(study: StudyRecord) -> float:
        """Not a confirmed mean, which another search's lucky run would beat."""
        scores = (study.sign * run.score for run in study.scored if run.state == FINISHED)
        return max(scores, default=-math.inf)

    searches = [study for study in studies if any(trial.params for trial in study.trials)]
    newest = (searches or list(studies))[::-1]
    goals = dict.fromkeys(study.goal for study in newest)
    bests = [max((s for s in newest if s.goal == goal), key=best_finished) for goal in goals]
    return list({study.name: study for study in [*bests, *newest]}.values())[:_MOST_ANSWERS]


def _note_lines(notes: Sequence[str]) -> str:
    return "\n".join(f"Note: {printable(note)}" for note in notes)


def _numbers(study: StudyRecord) -> dict[str, Any]:
    labels = ("task", "method", "seed", "metric", "direction", "cost_unit", "activity")
    best = study.winner
    return {
        "study": study.name,
        **{name: getattr(study, name) for name in (*labels, "total_cost", "think_seconds")},
        "trials": len(study.trials),
        "runs": len(study.runs),
        "best": best and {"trial": best.number, "score": best.score, "params": best.params},
    }


def _file_stem(name: str) -> str:
    """A name for a file on any system; different names get different ones."""
    stem = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-")[:60]
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return stem if stem == name else f"{stem}-{digest}".lstrip("-")
