"""One run, epoch by epoch."""

import re
from math import isnan, nan
from typing import NamedTuple

import numpy as np
import pandas as pd

from optuna_caboil.analysis._display import Table, markdown
from optuna_caboil.analysis.records import DEFAULT_PATIENCE, StudyRecord, as_number, evenly_spaced
from optuna_caboil.analysis.text import show, show_parameter

COLUMN_TITLES = {
    "epoch": "Epoch",
    "step": "Step",
    "train_loss": "Training loss",
    "learning_rate": "Learning rate",
    "grad_norm": "Gradient norm",
    "epoch_seconds": "Epoch time (s)",
    "peak_gpu_memory_mb": "Peak GPU memory (MB)",
}
# Only the study's own metric comes with a direction. The words in a name tell the others'.
_BETTER = {
    "lower": "loss error err perplexity ppl mse rmse mae mape nll wer cer ece fid entropy",
    "higher": "accuracy acc f1 auc auroc precision recall r2 iou miou dice bleu psnr ssim reward",
}


class Metric(NamedTuple):
    name: str
    better: str  # Where that is unknown, the best is NaN.
    best: float
    best_at: float
    final: float


class RunSummary:
    """Of the run of the trial with this number, or else the winner's.

    Attributes:
        epochs: The stored rows, or else the reported curve. The first column is `counter`.
    """

    def __init__(
        self, study: StudyRecord, number: int | None = None, patience: int = DEFAULT_PATIENCE
    ) -> None:
        if patience < 1:
            raise ValueError(f"The patience must be at least 1, not {patience}.")
        if number is None and study.winner is None:
            raise ValueError(f"Study {study.name!r} has no winner, so name a trial by its number.")
        number = study.winner.number if number is None and study.winner else number
        if (run := study.run_of(number)) is None:
            last = max((trial.number for trial in study.trials), default="none")
            raise ValueError(f"Study {study.name!r} has no trial {number}; its last is {last}.")
        self.study, self.run, self.patience = study, run, patience
        self.title = f"Trial {run.number} of {study.name}"
        self.counter = "epoch" if run.epochs else "step"
        self.rows_miss_validations = len(run.curve) > len(run.epochs) > 0

        name = study.metric if study.curve_is_score else "reported value"
        rows = run.epochs or [{"step": step, name: value} for step, value in run.curve.items()]
        table = pd.DataFrame(rows, dtype=object).map(as_number).dropna(axis="columns", how="all")
        table = table.filter(dict.fromkeys([*COLUMN_TITLES, *table]))
        self.epochs = table.astype({name: int for name in ("epoch", "step") if name in table})

        reported = pd.Series(run.curve if study.curve_is_score else {}, dtype=float)
        self._reported = reported[np.isfinite(reported)]
        names = [name for name in table if name not in COLUMN_TITLES or name == "train_loss"]
        self._column = next(filter(self._holds_the_scores, names), None)
        self.metrics = list(map(self._metric, names))

    def _holds_the_scores(self, name: str) -> bool:
        """A study may not name its metric as the module does, and then the values must tell."""
        values, reported = self.epochs[name].dropna(), self._reported
        if self.study.metric in self.epochs:
            return name == self.study.metric and len(values) >= len(reported)
        return len(values) == len(reported) and np.allclose(values, reported, rtol=1e-6, atol=0)

    def _metric(self, name: str) -> Metric:
        words = {*re.findall(r"[a-z]+[12]?", name.lower()), *re.findall(r"[a-z]+", name.lower())}
        better = next((way for way, own in _BETTER.items() if words & {*own.split()}), "unknown")
        if name in (self.study.metric, self._column):
            better = "higher" if self.study.sign > 0 else "lower"
        values = self.epochs[name].dropna()
        row = values.idxmax() if better == "higher" else values.idxmin()
        best, at = (
            (values[row], self.epochs[self.counter][row]) if better in _BETTER else (nan, nan)
        )
        return Metric(name, better, best, at, values.iloc[-1])

    def outcome(self) -> Table:
        run, study = self.run, self.study
        rows = [["State", f"{run.state}: {run.stop_reason}" if run.stop_reason else run.state]]
        if len(run.parts) > 1:
            rows.append(["Trained in trials", ", ".join(map(str, run.parts))])
        score = f"{study.metric} of this one run" if study.chosen else study.metric
        numbers = {score: run.score, f"Cost ({study.cost_unit})": run.cost}
        rows += [[name, show(value)] for name, value in numbers.items() if not isnan(value)]
        # Rows miss the validations within an epoch, and then the reported steps count.
        gains = study.sign * (
            self.epochs[self._column].dropna() if self._column else self._reported
        )
        if len(gains):
            is_idle = gains <= gains.cummax().shift()
            plateau = is_idle.rolling(self.patience).sum() == self.patience
            when = self._moment(plateau.idxmax()) if plateau.any() else "never"
            rows.append(["Converged (its best score)", self._moment(gains.idxmax())])
            rows.append([f"First plateau (patience {self.patience})", when])
        return Table("Outcome", ["Quantity", "Value"], rows)

    def _moment(self, row: int) -> str:
        if self._column is None:
            return f"at step {row}"
        seconds = self.epochs.get("epoch_seconds")
        after = "" if seconds is None else f", after {show(seconds.loc[:row].sum())} s"
        return f"at {self.counter} {self.epochs[self.counter][row]}{after}"

    def epochs_table(self, most: int) -> Table:
        epochs, title = self.epochs, f"{self.counter.capitalize()}s"
        title += f" ({most} of {len(epochs):,}, evenly spaced)" * (len(epochs) > most)
        rows = epochs.iloc[evenly_spaced(len(epochs), most)].itertuples(index=False)
        return Table(title, [COLUMN_TITLES.get(name, name) for name in epochs], list(rows))

    def as_markdown(self) -> str:
        parameters = [[name, show_parameter(value)] for name, value in self.run.params.items()]
        title = "Metrics" + " at each epoch's last validation" * self.rows_miss_validations
        tables = [
            self.outcome(),
            Table("Configuration", ["Parameter", "Value"], parameters),
            Table(title, ["Metric", "Better", "Best", f"At {self.counter}", "Final"], self.metrics),
            self.epochs_table(len(self.epochs)),
        ]
        if confusion := self.run.confusion:
            rows = [[index, *row] for index, row in enumerate(confusion["matrix"])]
            header = ["True class", *(f"As {index}" for index in range(len(rows)))]
            tables.append(Table(f"Confusion matrix at epoch {confusion['epoch']}", header, rows))
        return "\n".join(
            [f"# {markdown(self.title)}\n", *(t.as_markdown() for t in tables if t.rows)]
        )
