"""The one progress bar of a search."""

import time

import optuna
from tqdm import tqdm

from optuna_caboil.study import costs, storage
from optuna_caboil.study.table import best_trial
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.storage.retries import counted_trials

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"


class Progress:
    """Shows how near the nearest limit is."""

    def __init__(self, training: Training, study: optuna.Study, *, shown: bool = True) -> None:
        settings = self._settings = training.settings
        self._deadline = training.deadline
        self._study = study
        done, self._status = self._measure()
        self._bar = tqdm(
            desc=f"{settings.task.name} {settings.method.label} seed={settings.seed}",
            total=1.0,
            initial=done,
            postfix=self._status,
            bar_format=_FORMAT,
            dynamic_ncols=True,
            smoothing=0,
            disable=not shown,
        )

    def update(self) -> None:
        if self._bar.disable:
            return
        done, status = self._measure()
        if status != self._status:
            self._bar.n, self._status = done, status
            self._bar.set_postfix_str(status)

    def close(self) -> None:
        self._bar.close()

    def _measure(self) -> tuple[float, str]:
        n_trials, budget, task = self._settings.n_trials, self._settings.budget, self._settings.task
        trials = storage.all_trials(self._study)
        count = sum(trial.state.is_finished() for trial in counted_trials(trials))
        cost = costs.total_cost(trials)
        done = max(count / n_trials if n_trials else 0, cost / budget if budget else 0)
        if timeout := self._settings.timeout:
            done = max(done, 1 - (self._deadline - time.time()) / timeout)
        status = f"trials {count}" + (f"/{n_trials}" if n_trials else "")
        status += f", cost {cost:.1f}" + (f"/{budget:g} s" if budget else " s")
        if best := best_trial(self._study, trials):
            status += f", best {task.metric} {best.value:.4g}"
        return min(done, 1.0), status
