"""The one progress bar of a search."""

import optuna
from optuna.trial import TrialState
from tqdm import tqdm

from optuna_caboil.study import costs, storage
from optuna_caboil.tune.retries import counted_trials
from optuna_caboil.tune.settings import Settings

_FORMAT = "{desc} {percentage:3.0f}%|{bar}| [{elapsed}<{remaining}{postfix}]"


class Progress:
    """Counts cost where there is a budget, and trials otherwise."""

    def __init__(self, settings: Settings, study: optuna.Study, *, shown: bool = True) -> None:
        self._settings = settings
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
        status = f"trials {count}" + (f"/{n_trials}" if n_trials else "")
        status += f", cost {cost:.1f}" + (f"/{budget:g} s" if budget else " s")
        if scores := [t.values[0] for t in trials if t.state == TrialState.COMPLETE]:
            best = max(scores) if task.direction == "maximize" else min(scores)
            status += f", best {task.metric} {best:.4g}"
        return min(done, 1.0), status
