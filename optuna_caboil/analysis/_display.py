"""Tables for the page, Markdown and the terminal to lay out."""

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.analysis.records import StudyRecord
from optuna_caboil.analysis.text import aligned, printable, show, show_parameter
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import params_of


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]

    @property
    def cells(self) -> list[list[str]]:
        return [list(map(show, row)) for row in (self.header, *self.rows) if row]

    def as_markdown(self) -> str:
        lines = [" | ".join(map(markdown, row)) for row in self.cells]
        lines.insert(1, " | ".join("---" for _ in self.header))
        return f"## {markdown(self.title)}\n\n" + "".join(f"| {line} |\n" for line in lines)

    def as_text(self) -> str:
        return aligned(self.cells)


def markdown(text: str) -> str:
    # An underscore between two letters or digits is never emphasis.
    return re.sub(r"[\\`*\[\]<>|&#~$!]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(text))


def studies_table(studies: Sequence[StudyRecord], targets: Sequence[float]) -> Table:
    def cost(study: StudyRecord, amount: float) -> str:
        return f"{show(amount)} {study.cost_unit}" if amount < math.inf else "never"

    rows = []
    for study in studies:
        reached = (
            f"{t:.6g}: {cost(study, study.cost_to_reach(t))}" for t in targets or study.targets
        )
        best = f"{show(study.winner and study.winner.score)} {study.metric}"
        spent = cost(study, study.total_cost)
        rows.append([study.name, len(study.trials), best, spent, ", ".join(reached)])
    header = ["Study", "Trials", "Best", "Cost", "Cost to reach" * any(row[-1] for row in rows)]
    return Table("What it cost" if len(rows) == 1 else f"All {len(rows)} studies", header, rows)


def how_to_get(study: Study, trial: FrozenTrial) -> Table:
    """A trial's parameters, and the test metrics, files and commands that caboil-tune has noted."""
    rows = [(name, show_parameter(value)) for name, value in params_of(trial).items()]
    # The attribute's name is an ordinary word, which a user's own study may use too.
    test = study.user_attrs.get(f"{keys.TEST}:{trial.number}", study.user_attrs.get(keys.TEST))
    if isinstance(test, dict) and test.get("trial") == trial.number:
        rows += test.get("metrics", {}).items()
    if handover := storage.study_attrs(study).get(keys.STUDY_HANDOVER, {}).get(str(trial.number)):
        rows += handover.items()
    elif keys.TRAINING_SEED in trial.user_attrs:  # The command keeps that file current.
        rows.append(("Its files", "see best.json in the study's folder"))
    else:
        rows.append(("In Python", f"study.trials[{trial.number}].params"))
    return Table(f"How to get trial {trial.number}", [], rows)


def stops_table(study: StudyRecord) -> Table:
    rows = []
    for run in filter(lambda run: run.stop_reason, study.runs):
        params = ", ".join(f"{name}={show_parameter(value)}" for name, value in run.params.items())
        step = max(run.curve, default=None)
        rows.append([str(run.number), step, run.score, run.stop_reason, params])
    header = ["Trial", "Step", study.metric, "Reason", "Parameters"]
    return Table("Why runs were stopped", header, rows)
