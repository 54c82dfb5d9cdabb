"""Whether ``n_trials``, ``budget``, ``timeout`` and ``tolerance`` leave room for more trials."""

import math
import statistics
import time
from collections.abc import Sequence

import optuna
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.analysis.confirmation import CONTENDERS
from optuna_caboil.analysis.front import MOST_SHOWN
from optuna_caboil.models.lengths import Lengths
from optuna_caboil.study import budget, outlook, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.tune.search.grid import Grid
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import counted_trials
from optuna_caboil.tune.storage.studies import full_steps

_MOST_FOR_CONFIRMING = 0.5  # Of a timeout.


class Limits:
    def __init__(self, training: Training, study: optuna.Study) -> None:
        self._training, self._settings, self._study = training, training.settings, study
        self._judged, self._is_settled = 0, False
        self.grid = Grid(training, study)

    def have_room(self, trials: Sequence[FrozenTrial]) -> bool:
        has_time = self.have_time(trials, 1 + self._runs_kept_for_confirming(trials))
        return self.have_means(trials) and has_time and not self.is_settled(trials)

    def why_it_ended(self, was_over: bool) -> str | None:
        """Where that is not plain. ``was_over`` says that this command has run no trial."""
        settings, trials = self._settings, storage.all_trials(self._study)
        if self.grid.is_used_up(trials):
            count = len(self.grid.points)
            return f"The search space is used up: all {count} points have been tried."
        if self.is_settled(trials):
            advice = "" if settings.confirm else " Lower it to go on."
            return f"The search has settled within tolerance={settings.tolerance:g}.{advice}"
        if not was_over or not settings.task.space.parameters:
            return None
        if settings.confirm:
            return "The search is over. Its best trials are now confirmed, unless they have been."
        return (
            "Nothing is left to train: the study has reached its n_trials or budget, or no run "
            "would end within the timeout. Raise that limit to go on."
        )

    def is_settled(self, trials: Sequence[FrozenTrial]) -> bool:
        """By ``tolerance``. A waiting worker asks often, so it is judged once a trial."""
        tolerance, ended = self._settings.tolerance, sum(t.state.is_finished() for t in trials)
        if tolerance is not None and ended != self._judged:
            self._judged, self._is_settled = ended, outlook.is_settled(self._study, tolerance)
        return self._is_settled

    def have_means(self, trials: Sequence[FrozenTrial], for_trials: int = 1) -> bool:
        """By ``n_trials``, ``budget`` and the points that are left."""
        total = self._settings.budget
        if total is not None and budget.is_spent(self._study, trials, total, more=for_trials - 1):
            return False
        return self.have_count(trials, for_trials) and not self.grid.is_used_up(trials)

    def have_count(self, trials: Sequence[FrozenTrial], for_trials: int = 1) -> bool:
        n_trials = self._settings.n_trials
        return n_trials is None or len(counted_trials(trials)) + for_trials <= n_trials

    def have_time(
        self, trials: Sequence[FrozenTrial], for_runs: float = 1, *, then: FrozenTrial | None = None
    ) -> bool:
        """Whether so many full runs like these, and then that one, should end by the deadline."""
        if self._settings.timeout is None:
            return True
        seconds = for_runs * self.seconds_of_a_full_run(trials)
        seconds += self.seconds_of_a_full_run([then]) if then else 0
        return time.time() + seconds < self._training.deadline

    def seconds_of_a_full_run(self, trials: Sequence[FrozenTrial]) -> float:
        """The median of the finished runs, or else of what stopped ones would have taken, or 0."""
        table, numbers = read_table(self._study), {trial.number for trial in trials}
        lengths = Lengths(table.runs(max_steps=full_steps(self._study)))
        paid = [(r, r.run_cost) for r in table.rows if r.trial.number in numbers and r.run_cost]
        seconds = [cost for row, cost in paid if row.trial.state == TrialState.COMPLETE] or [
            cost / lengths.reached(row.run)
            for row, cost in paid
            if row.trial.state == TrialState.PRUNED and row.run.curve
        ]
        return statistics.median(seconds or [0]) / self._settings.devices

    def _runs_kept_for_confirming(self, trials: Sequence[FrozenTrial]) -> float:
        """Of each worker. Or a search with only a timeout would never get to ``confirm``."""
        settings = self._settings
        if settings.timeout is None or not any(t.state == TrialState.COMPLETE for t in trials):
            return 0
        contenders = MOST_SHOWN if settings.task.has_front else CONTENDERS
        runs = math.ceil(settings.confirm * (contenders + settings.baseline) / settings.workers)
        seconds = self.seconds_of_a_full_run(trials)
        return min(runs, _MOST_FOR_CONFIRMING * settings.timeout / seconds) if seconds else 0
