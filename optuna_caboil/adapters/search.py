"""The state that a sampler and a pruner share for one study. All of it can be rebuilt."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models import host
from optuna_caboil.models.agreement import Likeness
from optuna_caboil.models.cost import CostModel
from optuna_caboil.models.fits import Fits
from optuna_caboil.models.forecast import Forecast, Models
from optuna_caboil.models.front import MOST_OBJECTIVES
from optuna_caboil.models.transfer import Source
from optuna_caboil.policy.settings import Settings
from optuna_caboil.study import keys, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.table import Reader, Table
from optuna_caboil.study.trials import signs_of

# By what factor the data must grow before a model is fitted again. Fits are most of think time.
_REFIT_GROWTH, _PUBLISHED_REFIT_GROWTH = 1.4, 1.12
_LENGTH_TOLERANCE = 1.1


@dataclass(frozen=True)
class Setup:
    """The arguments of a study's sampler and pruner."""

    cost_model: CostModel
    n_startup_trials: int | None = None
    fidelity: str | None = None
    stops_runs: bool = False
    max_steps: int | None = None
    resumable: bool = False
    settings: Settings = field(default_factory=Settings)
    sources: tuple[Source, ...] = ()

    @property
    def chooses_lengths(self) -> bool:
        """Whether it is the published method."""
        return bool(self.fidelity) and not self.stops_runs


def check_objectives(study: Study, setup: Setup) -> None:
    count = len(study.directions)
    if count > MOST_OBJECTIVES:
        raise ValueError(
            f"optuna-caboil takes at most {MOST_OBJECTIVES} objectives, but this study has "
            f"{count}. With more, nearly every run is on the front. Make some of them constraints."
        )
    if count > 1 and setup.chooses_lengths:
        raise ValueError(
            f"fidelity={setup.fidelity!r} is the published method, which has one objective, but "
            f"this study has {count}. Leave it out, and let CABOILPruner shorten the runs."
        )


class Search:
    def __init__(self, study: Study, setup: Setup) -> None:
        self.key, self.setup = (storage.study_key(study), setup), setup
        self.notices, self.reader = Notices(study), Reader(*signs_of(study))
        self.think_seconds: defaultdict[int, float] = defaultdict(float)
        self._lock = threading.RLock()
        self._stored_fits: dict[str, Any] = {}
        for trial in storage.all_trials(study):
            self._stored_fits |= trial.system_attrs.get(keys.FITS, {})
        growth = _PUBLISHED_REFIT_GROWTH if setup.chooses_lengths else _REFIT_GROWTH
        self._fits = Fits(self._fit_failed, dict(self._stored_fits), growth)
        self._models = Models(
            setup.cost_model, setup.settings.prior, setup.sources, setup.chooses_lengths
        )
        self._latest: tuple[object, Forecast] | None = None
        self._settled = 0  # This many of the first trials have ended, and cannot change.

    @contextmanager
    def thinking(self, trial: FrozenTrial) -> Iterator[None]:
        """Work on the models, one thread at a time, on the trial's think time."""
        began = time.perf_counter()
        with self._lock, host.isolated():
            try:
                yield
            finally:
                self.think_seconds[trial.number] += time.perf_counter() - began

    def forecast(self, study: Study, trial: FrozenTrial) -> Forecast:
        """From every trial but this one. It is the same object for as long as nothing changes."""
        trials = storage.all_trials(study)
        while self._settled < len(trials) and trials[self._settled].state.is_finished():
            self._settled += 1
        state = (trial.number, len(trials), _progress(trials[self._settled :], trial.number))
        if self._latest is None or self._latest[0] != state:
            table = self.reader.read([other for other in trials if other.number != trial.number])
            budget = storage.study_attrs(study).get(keys.STUDY_BUDGET)
            runs = table.objectives(self.setup.fidelity, self.setup.max_steps, budget)
            self._latest = state, Forecast(runs, self._models, self._fits)
            self._warn_of_misuse(table, self._latest[1])
        return self._latest[1]

    def store_fits(self, study: Study, trial: FrozenTrial) -> None:
        """Leave with the trial what the models have learnt that cannot be read from the runs."""
        state = self._fits.state
        if new := {key: fit for key, fit in state.items() if self._stored_fits.get(key) != fit}:
            self._stored_fits |= new
            storage.set_system_attr(
                study, trial, keys.FITS, trial.system_attrs.get(keys.FITS, {}) | new
            )

    def _fit_failed(self, error: Exception) -> None:
        self.notices.warn_once(
            "fit",
            f"A model could not be fitted ({error!r}). The search goes on with the last good one, "
            "and fits again as trials come in.",
        )

    def _warn_of_misuse(self, table: Table, forecast: Forecast) -> None:
        runs, fidelity, max_steps = forecast.runs, self.setup.fidelity, self.setup.max_steps
        for trial in table.with_bad_costs:
            self.notices.cost_is_bad(trial)
        if table.tally.has_estimates:
            self.notices.costs_are_estimated()
        if fidelity is not None and runs.finished and runs.space.fidelity is None:
            self.notices.warn_once(
                "fidelity",
                f"fidelity={fidelity!r}, but the objective asks for no such numeric "
                f"parameter (it asks for {runs.space.names}), so the sampler cannot choose run "
                f"lengths. Call trial.suggest_int({fidelity!r}, low, high) or suggest_float, "
                "or leave fidelity out.",
            )
        steps = forecast.lengths.most_steps
        if max_steps and steps and steps > _LENGTH_TOLERANCE * max_steps + 1:
            self.notices.warn_once(
                "max_steps",
                f"CABOILPruner has max_steps={max_steps}, but runs report up to step {steps:g}, "
                "so it goes by that. Give max_steps in the steps of trial.report(), or leave it "
                "out.",
            )
        if runs.agreement.likeness is Likeness.OTHER_METRIC:
            self.notices.warn_once(
                "curves",
                "The values given to trial.report() do not agree with those that the objective "
                "returns, so the curves are ignored and CABOILPruner stops only diverged runs. "
                "Report the metric that you return.",
            )


def _progress(trials: list[FrozenTrial], own_number: int) -> list[tuple[Any, ...]]:
    return [
        (t.number, t.state, len(t.params), len(t.intermediate_values), _notes(t))
        for t in trials
        if t.state in (TrialState.RUNNING, TrialState.WAITING) and t.number != own_number
    ]


def _notes(trial: FrozenTrial) -> tuple[Any, ...]:
    attrs = trial.system_attrs.copy()  # It may grow in another thread.
    return len(attrs), attrs.get(keys.PLAN), attrs.get(keys.CONTINUES)


class SearchCache:
    """Holds the search of the study in use. It pickles as empty."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._search: Search | None = None

    def __reduce__(self) -> tuple[type["SearchCache"], tuple[()]]:
        return SearchCache, ()

    def get(self, study: Study, setup: Setup) -> Search:
        with self._lock:
            if self._search is None or self._search.key != (storage.study_key(study), setup):
                check_objectives(study, setup)
                storage.claim_format(study)
                self._search = Search(study, setup)
            return self._search
