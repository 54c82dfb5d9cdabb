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
from optuna_caboil.models.cost import CostModel
from optuna_caboil.policy.belief import Belief, Learner
from optuna_caboil.policy.choice import Policy
from optuna_caboil.policy.history import History
from optuna_caboil.policy.plans import Strategy
from optuna_caboil.policy.prior import Shortlist
from optuna_caboil.policy.published import ChosenLengths
from optuna_caboil.policy.settings import Settings
from optuna_caboil.policy.sources import Source
from optuna_caboil.study import keys, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.reader import Reader
from optuna_caboil.study.trials import sign_of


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

    def strategy(self) -> Strategy:
        if self.fidelity and not self.stops_runs:
            return ChosenLengths(self.n_startup_trials)
        return Policy(self.settings, self.n_startup_trials, self.stops_runs)


def require_single_objective(study: Study) -> None:
    if len(study.directions) > 1:
        raise ValueError(
            "optuna-caboil optimises a single objective, but this study has "
            f"{len(study.directions)}. Return one value, and give cost through "
            "trial.set_user_attr('cost', ...) and limits through trial.set_constraint()."
        )


class Engine:
    def __init__(self, study: Study, setup: Setup) -> None:
        self.key = (storage.study_key(study), setup)
        self.settings, self.strategy = setup.settings, setup.strategy()
        self.shortlist = Shortlist(setup.sources)
        self.notices = Notices(study)
        self._lock = threading.RLock()
        self.think_seconds: defaultdict[int, float] = defaultdict(float)
        self.resumable = setup.resumable
        self.reader = Reader(
            sign_of(study), setup.fidelity, setup.max_steps, self.notices, setup.resumable
        )
        self._stored_fits: dict[str, Any] = {}
        for trial in storage.all_trials(study):
            self._stored_fits |= trial.system_attrs.get(keys.FITS, {})
        self._learner = Learner(
            setup.cost_model, self._fit_failed, dict(self._stored_fits), self.strategy.refit_growth
        )
        self._history: tuple[object, History] | None = None
        self._belief: Belief | None = None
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

    def history(self, study: Study, trial: FrozenTrial) -> History:
        """Every trial but the given one. It is the same object for as long as nothing changes."""
        trials = storage.all_trials(study)
        while self._settled < len(trials) and trials[self._settled].state.is_finished():
            self._settled += 1
        state = (trial.number, len(trials), _progress(trials[self._settled :], trial.number))
        if self._history is None or self._history[0] != state:
            others = [other for other in trials if other.number != trial.number]
            budget = storage.study_attrs(study).get(keys.STUDY_BUDGET)
            self._history = state, self.reader.read(others, budget)
        return self._history[1]

    def belief(self, history: History) -> Belief:
        if self._belief is None or self._belief.history is not history:
            try:
                self._belief = Belief(history, self._learner, self.strategy, self.shortlist)
            except (RuntimeError, ValueError, ArithmeticError) as error:
                if self._belief is None or self._belief.history.space.axes != history.space.axes:
                    raise
                self._fit_failed(error)
        return self._belief

    def store_fits(self, study: Study, trial: FrozenTrial) -> None:
        """Leave with the trial what the models have learnt that cannot be read from the runs."""
        state = self._learner.state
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


def _progress(trials: list[FrozenTrial], own_number: int) -> list[tuple[Any, ...]]:
    return [
        (t.number, t.state, len(t.params), len(t.intermediate_values), _notes(t))
        for t in trials
        if t.state in (TrialState.RUNNING, TrialState.WAITING) and t.number != own_number
    ]


def _notes(trial: FrozenTrial) -> tuple[Any, ...]:
    attrs = trial.system_attrs.copy()  # It may grow in another thread.
    return len(attrs), attrs.get(keys.PLAN), attrs.get(keys.CONTINUES)


class EngineSlot:
    """Holds the engine of the study in use. It pickles as empty, since the engine is a cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._engine: Engine | None = None

    def __reduce__(self) -> tuple[type["EngineSlot"], tuple[()]]:
        return EngineSlot, ()

    def get(self, study: Study, setup: Setup) -> Engine:
        with self._lock:
            if self._engine is None or self._engine.key != (storage.study_key(study), setup):
                require_single_objective(study)
                storage.claim_format(study)
                self._engine = Engine(study, setup)
            return self._engine
