"""One run, epoch by epoch."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from optuna_caboil.analysis.records import StudyRecord, TrialRecord, as_number

DEFAULT_PATIENCE = 3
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
_DIRECTION_WORDS = {
    "minimize": "loss error err perplexity ppl mse rmse mae mape nll wer cer ece fid entropy",
    "maximize": "accuracy acc f1 auc auroc precision recall r2 iou miou dice bleu psnr ssim reward",
}


@dataclass(frozen=True)
class TrialSummary:
    study: StudyRecord
    trial: TrialRecord
    patience: int

    @cached_property
    def epochs(self) -> pd.DataFrame:
        """The stored rows, or else the reported curve. The first column counts epochs or steps."""
        rows = self.trial.epochs or [
            {"step": step, self.score_column: value} for step, value in self.trial.curve.items()
        ]
        table = pd.DataFrame([{key: as_number(v) for key, v in row.items()} for row in rows])
        table = table.dropna(axis="columns", how="all")
        known = [column for column in COLUMN_TITLES if column in table]
        table = table[known + [column for column in table if column not in known]]
        return table.astype({counter: int for counter in ("epoch", "step") if counter in table})

    @property
    def counter(self) -> str:
        return "epoch" if self.trial.epochs else "step"

    @property
    def rows_miss_validations(self) -> bool:
        return len(self.trial.curve) > len(self.trial.epochs) > 0

    @property
    def score_column(self) -> str:
        from_rows = bool(self.trial.epochs)
        return self.study.metric if from_rows or self.study.curve_is_score else "reported value"

    @cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The best and the last value of each metric. Without a direction there is no best."""
        metrics = []
        for name in self.epochs:
            if name in COLUMN_TITLES and name != "train_loss":
                continue
            values, direction = self.epochs[name].dropna(), self._direction(name)
            best = values.idxmax() if direction == "maximize" else values.idxmin()
            metrics.append(
                {
                    "metric": name,
                    "direction": direction,
                    "best": float(values[best]) if direction else None,
                    "best_at": int(self.epochs[self.counter][best]) if direction else None,
                    "final": float(values.iloc[-1]),
                }
            )
        return metrics

    def _direction(self, metric: str) -> str | None:
        if metric in (self.study.metric, self._column_of_scores):
            return self.study.direction
        words = set(re.findall(r"[a-z]+[12]?", metric.lower()))
        words |= set(re.findall(r"[a-z]+", metric.lower()))
        return next(
            (d for d, known in _DIRECTION_WORDS.items() if words & set(known.split())), None
        )

    @cached_property
    def _reported_scores(self) -> pd.Series:
        curve = self.trial.curve if self.study.curve_is_score else {}
        return pd.Series({step: as_number(y) for step, y in curve.items()}, dtype=float).dropna()

    @cached_property
    def _column_of_scores(self) -> str | None:
        """The column that holds every score. Rows miss the validations within an epoch."""
        reported, metric = self._reported_scores, self.study.metric
        if metric in self.epochs:
            return metric if self.epochs[metric].count() >= len(reported) else None
        # The study does not name its metric as the module does, so the values must tell.
        for name in self.epochs.columns.drop(self.counter, errors="ignore"):
            values = self.epochs[name].dropna()
            if len(values) == len(reported) and np.allclose(values, reported, rtol=1e-6, atol=0):
                return str(name)
        return None

    @property
    def has_scores(self) -> bool:
        return not self._gains.empty

    @cached_property
    def converged(self) -> dict[str, Any] | None:
        """When the best score was first reached."""
        return self._moment(self._gains.idxmax()) if self.has_scores else None

    @cached_property
    def plateaued(self) -> dict[str, Any] | None:
        """When ``patience`` validations in a row had first brought no improvement."""
        if not self.has_scores:
            return None
        best, waited = -np.inf, 0
        for row, gain in self._gains.items():
            best, waited = (gain, 0) if gain > best else (best, waited + 1)
            if waited == self.patience:
                return self._moment(row)
        return None

    @property
    def _gains(self) -> pd.Series:
        """The scores, higher being better: by row if a column holds them, else by step."""
        column = self._column_of_scores
        scores = self._reported_scores if column is None else self.epochs[column].dropna()
        return self.study.sign * scores

    def _moment(self, row: int) -> dict[str, Any]:
        if self._column_of_scores is None:
            return {"step": int(row), "seconds": None}
        timed = "epoch_seconds" in self.epochs
        seconds = float(self.epochs["epoch_seconds"].loc[:row].sum()) if timed else None
        return {self.counter: int(self.epochs[self.counter][row]), "seconds": seconds}


def summarise_trial(
    study: StudyRecord, number: int | None = None, patience: int = DEFAULT_PATIENCE
) -> TrialSummary:
    """Summarise the run of the trial with this number, or else the winner's."""
    if patience < 1:
        raise ValueError(f"The patience must be at least 1, not {patience}.")
    if number is None:
        trial = study.winner and study.run_of(study.winner.number)
        problem = "no trial with a score, so name one by its number"
    else:
        trial = study.run_of(number)
        last = max((trial.number for trial in study.trials), default="none")
        problem = f"no trial {number}; its last is {last}"
    if trial is None:
        raise ValueError(f"Study {study.name!r} has {problem}.")
    return TrialSummary(study, trial, patience)
