"""The report's page, and the figures that it shows."""

import base64
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from optuna_caboil.analysis import _canvas, _display
from optuna_caboil.analysis._comparison import Comparison
from optuna_caboil.analysis._comparison_figures import draw_measures, draw_progress
from optuna_caboil.analysis._display import Table
from optuna_caboil.analysis._effect_figure import draw_effect
from optuna_caboil.analysis._front_figure import draw_front
from optuna_caboil.analysis._sources import UNFINISHED
from optuna_caboil.analysis._study_figure import draw_panels
from optuna_caboil.analysis._trial_figure import can_draw_trial, draw_trial
from optuna_caboil.analysis._trial_summary import TrialSummary
from optuna_caboil.analysis.answer import Answer
from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.analysis.text import file_stem, show

_MOST_EPOCHS = 200
_MOST_EFFECTS = 12


@dataclass
class Search:
    """A study's answer, and the run that is shown epoch by epoch."""

    found: Answer | FrontAnswer
    run: TrialSummary | None
    is_run_asked_for: bool
    searches_of_its_task: int

    @property
    def headline(self) -> str:
        found, state = self.found, UNFINISHED.get(self.found.record.activity)
        unfinished = f"The search {state}. " if state else ""
        if found.trial is None:
            return f"{unfinished}There is no configuration to recommend."
        rank = "is the best so far" if state else "is the best"
        return f"{unfinished}Trial {found.trial.number} {rank}, with {found.result}."

    @property
    def winner(self) -> Table:
        return _display.winner_table(self.found.study, self.found.trial)

    @property
    def front(self) -> Table:
        if not isinstance(self.found, FrontAnswer):
            return Table("", [], [])
        header, *rows = self.found.table()
        return Table(f"The front: {self.found.extent}", header, rows)

    @property
    def others(self) -> list[Table]:
        """How to get each row of a front but the winner."""
        found = self.found
        rows = found.rows if isinstance(found, FrontAnswer) else ()
        return [_display.winner_table(found.study, r.trial) for r in rows if r.trial != found.trial]


@dataclass
class Folder:
    path: Path
    written: list[Path] = field(default_factory=list)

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


def write_page(
    folder: Folder,
    searches: Sequence[Search],
    comparisons: Sequence[Comparison],
    shown: Sequence[Comparison],
    overview: Table,
    notes: Sequence[str],
) -> None:
    compared = []
    for number, comparison in enumerate(comparisons, start=1):
        tag = f"-{number}" if len(comparisons) > 1 else ""
        progress = folder.draw(f"best-against-cost{tag}", draw_progress(comparison))
        if any(comparison is each for each in shown):
            compared.append(
                (comparison, progress, folder.draw(f"measures{tag}", draw_measures(comparison)))
            )
    loader = jinja2.PackageLoader("optuna_caboil.analysis", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    environment.filters["show"] = show
    page = environment.get_template("report.html.j2").render(
        searches=[(search, _details(search, folder)) for search in searches],
        compared=compared,
        overview=overview,
        notes=notes,
        display=_display,
    )
    folder.write("report.html", page)


def _details(search: Search, folder: Folder) -> dict[str, Any]:
    found, study = search.found, search.found.record
    stem = f"studies/study-{file_stem(study.name)}"
    panels = draw_panels(study)
    details: dict[str, Any] = dict(zip(panels, folder.draw(stem, *panels.values()), strict=True))
    if isinstance(found, FrontAnswer):
        (details["main"],) = folder.draw(f"{stem}.front", draw_front(found))
    else:
        rows = [row for row in found.effects.rows if row.line][:_MOST_EFFECTS]
        images = folder.draw(f"{stem}.parameters", *(draw_effect(row, study) for row in rows))
        details["effects"] = list(zip(rows, images, strict=True))
        # Of a single score, there is no progress to draw.
        details["main"] = details.get("progress") if len(study.scored) > 1 else None
    if run := search.run:
        stem += f".trial-{run.trial.number}"
        folder.write(f"{stem}.md", _display.trial_as_markdown(run))
        details["epochs"] = _display.epochs_table(run, _MOST_EPOCHS)
        details["run"] = folder.draw(stem, draw_trial(run)) if can_draw_trial(run) else []
    return details
