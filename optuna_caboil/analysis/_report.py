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
from optuna_caboil.analysis._sources import Reading
from optuna_caboil.analysis._study_figure import draw_study
from optuna_caboil.analysis._study_summary import summarise_study
from optuna_caboil.analysis._table import tabulate_trials, write_csv
from optuna_caboil.analysis._text import file_stem, printable, show
from optuna_caboil.analysis._trial_figure import can_draw_trial, draw_trial
from optuna_caboil.analysis._trial_summary import TrialSummary, summarise_trial
from optuna_caboil.analysis.records import StudyRecord

_JSON_FORMAT = 1
_MOST_EPOCHS_IN_PAGE = 200


@dataclass
class Report:
    """What a report says. Every choice is checked here, before any file is written."""

    reading: Reading
    comparisons: list[Comparison]
    trials: dict[str, TrialSummary]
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
        return cls(reading, compare(reading.studies, targets, baseline), trials)

    def summary(self) -> str:
        """A few lines for the terminal."""
        parts = []
        for comparison in self.comparisons:
            tables = [_display.comparison_table(comparison), _display.spending_table(comparison)]
            if len(comparison.runs) == 1:
                tables.append(_display.picks_table(comparison.sample))
            parts += [printable(comparison.title), *(table.as_text() for table in tables)]
            parts.append(_note_lines(comparison.notes))
        return "\n\n".join(filter(None, [*parts, _note_lines(self.reading.notes)]))

    def write(self, out: Path) -> list[Path]:
        """Write every file, and return their paths with the page's last."""
        reading = self.reading
        if reading.table is None:
            write_csv(tabulate_trials(reading.studies), self._new(out / "trials.csv"))
        if rows := [row for comparison in self.comparisons for row in comparison.rows]:
            write_csv(pd.DataFrame(rows), self._new(out / "comparison.csv"))
        self._write_text(out / "report.json", json.dumps(_strict(self._numbers()), indent=1))

        several = len(self.comparisons) > 1
        comparisons = [
            self._comparison_section(comparison, out, f"-{number}" if several else "")
            for number, comparison in enumerate(self.comparisons, start=1)
        ]
        detailed = reading.studies if reading.table is None else []
        page = _template().render(
            notes=reading.notes,
            comparisons=comparisons,
            overview=_display.studies_table(reading.studies),
            studies=[self._study_section(study, out / "studies") for study in detailed],
        )
        self._write_text(out / "report.html", page)
        return self.written

    def _numbers(self) -> dict[str, Any]:
        trials = {name: summary.as_dict() for name, summary in self.trials.items()}
        return {
            "format": _JSON_FORMAT,
            "notes": self.reading.notes,
            "comparisons": list(map(_comparison_numbers, self.comparisons)),
            "studies": [
                summarise_study(study) | {"trial": trials.get(study.name)}
                for study in self.reading.studies
            ],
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
        png = _canvas.save(figure, self._new(pdf))
        return f"data:image/png;base64,{base64.b64encode(png).decode()}"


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
    if isinstance(value, list):
        return list(map(_strict, value))
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader("optuna_caboil.analysis", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["show"] = show
    return environment.get_template("report.html.j2")
