"""The state that a sampler and a pruner share for one study. All of it can be rebuilt."""

import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.models import host
from optuna_caboil.models.cost import CostModel
from optuna_caboil.policy.belief import Belief, Learner
from optuna_caboil.policy.history import History
from optuna_caboil.policy.strategies import ChosenLengths, FullRuns, StoppedRuns
from optuna_caboil.study import keys, storage
from optuna_caboil.study.reader import Reader
from optuna_caboil.study.trials import sign_of


@dataclass(frozen=True)
class Settings:
    cost_model: CostModel
    n_startup_trials: int | None = None
    fidelity: str | None = None
    stops_runs: bool = False
    max_steps: int | None = None


def require_single_objective(study: Study) -> None:
    if len(study.directions) > 1:
        raise ValueError(
            "optuna-caboil optimises a single objective, but this study has "
            f"{len(study.directions)}. Return one value, and give cost through "
            "trial.set_user_attr('cost', ...) and limits through trial.set_constraint()."
        )


class Engine:
    def __init__(self, study: Study, settings: Settings) -> None:
        self.key = (storage.study_key(study), settings)
        self._settings = settings
        self._warned: set[str] = set()
        self._lock = threading.RLock()
        self.think_seconds: defaultdict[int, float] = defaultdict(float)
        self.reader = Reader(sign_of(study), settings.fidelity, self.warn_once)
        kind = (
            StoppedRuns if settings.stops_runs else ChosenLengths if settings.fidelity else FullRuns
        )
        self.strategy = kind(settings.n_startup_trials)
        self._learner = Learner(
            self.strategy.summary(), self.strategy.gain(), settings.cost_model, self.fit_failed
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
            self._history = state, self.reader.read(others, self._settings.max_steps, budget)
        return self._history[1]

    def belief(self, history: History) -> Belief:
        if self._belief is None or self._belief.history is not history:
            try:
                self._belief = Belief(history, self._learner)
            except (RuntimeError, ValueError, ArithmeticError) as error:
                if self._belief is None or self._belief.history.space.axes != history.space.axes:
                    raise
                self.fit_failed(error)
        return self._belief

    def fit_failed(self, error: Exception) -> None:
        self.warn_once(
            "fit",
            f"A model could not be fitted ({error!r}). The search goes on with the last good one, "
            "and fits again as trials come in.",
        )

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self._warned:
            self._warned.add(topic)
            warnings.warn(f"optuna-caboil: {message}", UserWarning, stacklevel=2)


def _progress(trials: list[FrozenTrial], own_number: int) -> list[tuple[Any, ...]]:
    return [
        (t.number, t.state, len(t.params), len(t.intermediate_values), len(t.system_attrs))
        for t in trials
        if t.state in (TrialState.RUNNING, TrialState.WAITING) and t.number != own_number
    ]


class EngineSlot:
    """Holds the engine of the study in use. It pickles as empty, since the engine is a cache."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._engine: Engine | None = None

    def __reduce__(self) -> tuple[type["EngineSlot"], tuple[()]]:
        return EngineSlot, ()

    def get(self, study: Study, settings: Settings) -> Engine:
        with self._lock:
            if self._engine is None or self._engine.key != (storage.study_key(study), settings):
                require_single_objective(study)
                storage.claim_format(study)
                self._engine = Engine(study, settings)
            return self._engine
