"""Writing the report's files."""

import base64
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas, _display
from optuna_caboil.analysis._comparison import Comparison, compare
from optuna_caboil.analysis._comparison_figures import draw_measures, draw_progress
from optuna_caboil.analysis._effect_figure import draw_effect
from optuna_caboil.analysis._front_figure import draw_front
from optuna_caboil.analysis._sources import UNFINISHED, Reading
from optuna_caboil.analysis._study_figure import draw_study
from optuna_caboil.analysis._study_summary import summarise_study
from optuna_caboil.analysis._table import tabulate_effects, tabulate_trials, write_csv
from optuna_caboil.analysis._trial_figure import can_draw_trial, draw_trial
from optuna_caboil.analysis._trial_summary import TrialSummary, summarise_trial
from optuna_caboil.analysis.answer import Answer, answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import file_stem, printable, show

_JSON_FORMAT = 1
_MOST_EPOCHS_IN_PAGE = 200
# An answer and its figures take a second or two, which would double a report of many studies.
_MOST_ANSWERS = 4
_MOST_EFFECTS_DRAWN = 12


@dataclass
class Report:
    """What a report says. Every choice is checked here, before any file is written."""

    reading: Reading
    comparisons: list[Comparison]
    trials: dict[str, TrialSummary]
    answers: list[tuple[StudyRecord, Answer]]
    fronts: list[FrontAnswer]  # The answers of studies with several objectives.
    written: list[Path] = field(default_factory=list)

    @classmethod
    def plan(
        cls,
        reading: Reading,
        targets: Sequence[float],
        baseline: str | None,
        trial: int | None,
        patience: int,
    ) -> "Report":
        if trial is not None and reading.table is not None:
            raise ValueError("A trials.csv holds no epochs: name the storage to report on a trial.")
        if trial is not None and len(reading.studies) > 1:
            raise ValueError("The source holds several studies: name the one that has the trial.")
        trials = {
            study.name: summarise_trial(study, trial, patience)
            for study in reading.studies
            if reading.table is None and (study.scored or trial is not None)
        }
        comparisons = compare(reading.studies, targets, baseline)
        chosen = _to_answer(reading, comparisons)
        answers = [(s, answer(reading.stored[s.name])) for s in chosen if not s.metrics]
        fronts = [FrontAnswer(reading.stored[s.name]) for s in chosen if s.metrics]
        return cls(reading, comparisons, trials, answers, fronts)

    @property
    def notes(self) -> list[str]:
        if (count := len(self.answers) + len(self.fronts)) in (0, len(self.reading.studies)):
            return self.reading.notes
        share = f"{count} of the {len(self.reading.studies)} studies"
        note = f"There is an answer for {share}. Ask for another with --study."
        return [*self.reading.notes, note]

    def _is_shown(self, comparison: Comparison) -> bool:
        """One run is compared with nothing. From a trials.csv, its curve is all there is."""
        return len(comparison.runs) > 1 or self.reading.table is not None

    def summary(self) -> str:
        """A few lines for the terminal."""
        parts = []
        for front in self.fronts:
            parts.append(printable(f"{front.record.name}: {_front_headline(front)}"))
            parts.append(_display.front_table(front).as_text() if front.rows else "")
            parts.append("\n".join(front.sentences()))
        for study, found in self.answers:
            parts.append(printable(f"{study.name}: {_headline(study, found)}"))
            if found.params:
                parts.append(_display.configuration_table(found).as_text())
            parts.append("\n".join(found.sentences()))
        for comparison in self.comparisons:
            if not self._is_shown(comparison):
                tables = [
                    _display.targets_table(comparison),
                    _display.picks_table(comparison.sample),
                ]
                parts += [table.as_text() for table in tables if table.rows]
                continue
            tables = [_display.comparison_table(comparison), _display.spending_table(comparison)]
            if len(comparison.runs) == 1:
                tables.append(_display.picks_table(comparison.sample))
            parts += [printable(comparison.title), *(table.as_text() for table in tables)]
            parts.append(_note_lines(comparison.notes))
        return "\n\n".join(filter(None, [*parts, _note_lines(self.notes)]))

    def write(self, out: Path) -> list[Path]:
        """Write every file, and return their paths with the page's last."""
        reading = self.reading
        if reading.table is None:
            write_csv(tabulate_trials(reading.studies), self._new(out / "trials.csv"))
        if rows := [row for comparison in self.comparisons for row in comparison.rows]:
            write_csv(pd.DataFrame(rows), self._new(out / "comparison.csv"))
        if self.answers:
            tables = {study.name: tabulate_effects(found.effects) for study, found in self.answers}
            table = pd.concat(tables, names=["study"]).reset_index("study")
            table["good_choices"] = table["good_choices"].map(_choices_as_text)
            write_csv(table, self._new(out / "parameters.csv"))
        self._write_text(out / "report.json", json.dumps(_strict(self._numbers()), indent=1))

        several = len(self.comparisons) > 1
        comparisons = [
            self._comparison_section(comparison, out, f"-{number}" if several else "")
            for number, comparison in enumerate(self.comparisons, start=1)
        ]
        detailed = reading.studies if reading.table is None else []
        page = _template().render(
            answers=[
                *(self._front_section(front, out / "studies") for front in self.fronts),
                *(self._answer_section(*each, out / "studies") for each in self.answers),
            ],
            notes=self.notes,
            comparisons=[each for each in comparisons if self._is_shown(each["comparison"])],
            overview=_display.studies_table(reading.studies),
            studies=[self._study_section(study, out / "studies") for study in detailed],
        )
        self._write_text(out / "report.html", page)
        return self.written

    def _numbers(self) -> dict[str, Any]:
        trials = {name: summary.as_dict() for name, summary in self.trials.items()}
        answers = {study.name: _answer_numbers(found) for study, found in self.answers}
        answers |= {front.record.name: _front_numbers(front) for front in self.fronts}
        return {
            "format": _JSON_FORMAT,
            "notes": self.reading.notes,
            "comparisons": list(map(_comparison_numbers, self.comparisons)),
            "studies": [
                summarise_study(study)
                | {"trial": trials.get(study.name), "answer": answers.get(study.name)}
                for study in self.reading.studies
            ],
        }

    def _answer_section(self, study: StudyRecord, found: Answer, folder: Path) -> dict[str, Any]:
        drawn = [row for row in found.effects.rows if row.line][:_MOST_EFFECTS_DRAWN]
        images = []
        if drawn:
            pdf = self._new(folder / f"study-{file_stem(study.name)}.parameters.pdf")
            images = _canvas.save_pages([draw_effect(row, study) for row in drawn], pdf)
        return {
            "name": study.name,
            "headline": _headline(study, found),
            "configuration": _display.configuration_table(found),
            "sentences": found.sentences(),
            "effects": _display.effects_table(found),
            "figures": [
                (row.parameter, _inline(png)) for row, png in zip(drawn, images, strict=True)
            ],
        }

    def _front_section(self, found: FrontAnswer, folder: Path) -> dict[str, Any]:
        pdf = folder / f"study-{file_stem(found.record.name)}.front.pdf"
        return {
            "name": found.record.name,
            "headline": _front_headline(found),
            "configuration": _display.front_table(found),
            "sentences": found.sentences(),
            "front": self._figure(draw_front(found), pdf),
        }

    def _comparison_section(self, comparison: Comparison, out: Path, tag: str) -> dict[str, Any]:
        section = {
            "comparison": comparison,
            "table": _display.comparison_table(comparison),
            "progress": self._figure(
                draw_progress(comparison), out / f"best-against-cost{tag}.pdf"
            ),
        }
        if len(comparison.runs) > 1:
            section["spending"] = _display.spending_table(comparison)
            section["measures"] = self._figure(
                draw_measures(comparison), out / f"measures{tag}.pdf"
            )
        return section

    def _study_section(self, study: StudyRecord, folder: Path) -> dict[str, Any]:
        stem = f"study-{file_stem(study.name)}"
        section: dict[str, Any] = {
            "name": study.name,
            "figure": self._figure(draw_study(study), folder / f"{stem}.pdf"),
            "picks": _display.picks_table(study),
            "targets": [
                _display.targets_table(c)
                for c in self.comparisons
                if c.sample is study and not self._is_shown(c)
            ],
            "stops": _display.stops_table(study),
        }
        if summary := self.trials.get(study.name):
            stem += f".trial-{summary.trial.number}"
            self._write_text(folder / f"{stem}.md", _display.trial_as_markdown(summary))
            section["trial"] = summary.trial.number
            section["trial_tables"] = _display.trial_tables(summary, _MOST_EPOCHS_IN_PAGE)
            if can_draw_trial(summary):
                section["trial_figure"] = self._figure(draw_trial(summary), folder / f"{stem}.pdf")
        return section

    def _new(self, path: Path) -> Path:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.written.append(path)
        return path

    def _write_text(self, path: Path, text: str) -> None:
        self._new(path).write_text(text, encoding="utf-8", errors="backslashreplace")

    def _figure(self, figure: Figure, pdf: Path) -> str:
        return _inline(_canvas.save(figure, self._new(pdf)))


def _inline(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def _to_answer(reading: Reading, comparisons: Sequence[Comparison]) -> list[StudyRecord]:
    """The searches, the newest first. Of many, only the newest and each task's best."""
    if reading.table is not None:
        return []
    searches = [study for study in reading.studies if any(trial.params for trial in study.trials)]
    studies = (searches or reading.studies)[::-1]
    if len(studies) <= _MOST_ANSWERS:
        return studies
    names, chosen = {study.name for study in studies}, {studies[0].name}
    for comparison in comparisons:
        if runs := [run for run in comparison.runs if run.scored and run.name in names]:
            chosen.add(max(runs, key=lambda run: run.sign * run.final_best).name)
    return [study for study in studies if study.name in chosen][:_MOST_ANSWERS]


def _choices_as_text(choices: tuple[Any, ...] | None) -> str:
    return ", ".join(map(str, choices or ()))


def _headline(study: StudyRecord, found: Answer) -> str:
    state = UNFINISHED.get(study.activity)
    unfinished = f"The search {state}. " if state else ""
    if found.trial is None:
        return f"{unfinished}There is no configuration to recommend."
    advice = f"{unfinished}The best so far is" if state else "Use"
    score = f"{study.metric} {show(found.score)} {found.score_source or 'in the search'}"
    return f"{advice} the configuration of trial {found.trial.number}, which reached {score}."


def _front_headline(found: FrontAnswer) -> str:
    state = UNFINISHED.get(found.record.activity)
    unfinished = f"The search {state}. " if state else ""
    if not found.rows:
        return f"{unfinished}There is no configuration to recommend."
    return f"{unfinished}Choose from the front{' so far' * bool(state)}: {found.extent}."


def _front_numbers(found: FrontAnswer) -> dict[str, Any]:
    return {"front": list(map(found.described, found.members)), "sentences": found.sentences()}


def _answer_numbers(found: Answer) -> dict[str, Any]:
    return {
        "trial": None if found.trial is None else found.trial.number,
        "params": found.params,
        "score": found.score,
        "sentences": found.sentences(),
        "parameters": [row.as_dict() for row in found.effects.rows],
    }


def _note_lines(notes: Sequence[str]) -> str:
    return "\n".join(f"Note: {printable(note)}" for note in notes)


def _comparison_numbers(comparison: Comparison) -> dict[str, Any]:
    runs = [
        {"study": run.name, "method": run.method, "seed": run.seed, "measure": measure.key}
        | {"target": measure.target, "value": measure.read(run)}
        for measure in comparison.measures
        for run in comparison.runs
    ]
    return {
        "title": comparison.title,
        "horizon": comparison.horizon,
        "floor": comparison.floor,
        "notes": comparison.notes,
        "statistics": comparison.rows,
        "spending": comparison.spending,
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


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("optuna_caboil.analysis", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["show"] = show
    return environment.get_template("report.html.j2")
