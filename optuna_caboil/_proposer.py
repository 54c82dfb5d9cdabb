"""Turns the search's plans into one trial's parameters."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil._engine import Engine
from optuna_caboil.models.space import Axis
from optuna_caboil.policy.history import History
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.policy.runs import Role
from optuna_caboil.policy.start import sobol_coordinate
from optuna_caboil.study import keys, ledger, spans, storage
from optuna_caboil.study.distributions import fixed_axis
from optuna_caboil.study.trials import role_of, to_config

_REPLANS = 3
_LOT = 2**31  # Keeps its stream apart from those of the candidates.


class Proposer:
    """Plans one trial.

    Args:
        centred: Whether the study's first trial takes the centre of the space.
    """

    def __init__(
        self,
        engine: Engine,
        study: Study,
        trial: FrozenTrial,
        seed: int,
        fidelity: str | None,
        centred: bool,
    ) -> None:
        self._engine, self._study, self._trial = engine, study, trial
        self._seed, self._fidelity, self._centred = seed, fidelity, centred
        self._history = engine.history(study, trial)
        self._may_resume = engine.resumable and not spans.is_enqueued(trial)

    def whole_config(self) -> dict[str, float]:
        """Values for all known parameters, stored at once so that other workers avoid them."""
        if not self._history.space.names:
            self._announce(self._engine.strategy.blind_role(self._trial.number), {})
            return {}
        for attempt in itertools.count(1):
            plan, predictions = self._plan({})
            self._announce(plan.role, plan.candidate.config, plan.repeats, plan.is_challenger)
            if plan.repeats is not None:
                if self._has_claimed(plan.repeats):
                    self._offer(plan)
                    break
            elif attempt >= _REPLANS or not self._overtaken():
                break
        for name, number in predictions.items():
            storage.set_user_attr(self._study, self._trial, name, number)
        self._engine.store_fits(self._study, self._trial)
        return plan.candidate.config

    def single_value(self, name: str, axis: Axis) -> float:
        """A value for a parameter that is new, or whose range excludes the planned value."""
        names = self._history.space.names
        if name in names and role_of(self._trial) not in (Role.START, Role.SCREEN, Role.HEDGE):
            if name == self._fidelity and role_of(self._trial) is Role.LEADER:
                return axis.high
            plan, _ = self._plan({name: axis})
            self._engine.store_fits(self._study, self._trial)
            return plan.candidate.config[name]
        self.note_order(name)
        dimension = list(dict.fromkeys([*names, *self._trial.params, name])).index(name)
        return float(axis.from_unit(np.array(self._start_draw(name, axis, dimension))))

    def note_order(self, name: str) -> None:
        if name not in self._history.space.names:
            order = [*self._trial.system_attrs.get(keys.ORDER, ()), name]
            storage.set_system_attr(self._study, self._trial, keys.ORDER, order)

    def _plan(self, limits: Mapping[str, Axis]) -> tuple[Plan, dict[str, float]]:
        history, engine = self._history, self._engine
        request = Request(
            number=self._trial.number,
            history=history,
            belief=lambda: engine.belief(history),
            limits={**limits, **self._fixed()},
            start=self._start_point,
            rng=np.random.default_rng([self._seed, self._trial.number, len(self._trial.params)]),
            lot=np.random.default_rng([self._trial.number, self._seed, _LOT]).random(),
            has_sources=bool(engine.shortlist.sources),
            may_resume=self._may_resume and not limits,
        )
        try:
            plan = engine.strategy.plan(request)
            if plan.role is Role.START or len(history.informative) < 2:
                return plan, {}
            return plan, ledger.predictions(request.belief(), plan.candidate.units)
        except Exception as error:  # Whatever it is, it must not end a study of days.
            engine.notices.warn_once(
                "no model",
                f"No model could be used for trial {self._trial.number} ({error!r}), so it gets a "
                "space-filling point. Later trials try again, and those that fare the same have no "
                f"{keys.ACQUISITION_VALUE!r}. Please report this.",
            )
            request = replace(request, limits={**limits})
            return Plan(Role.START, request.candidates().at(self._start_point())), {}

    def _fixed(self) -> dict[str, Axis]:
        """What is settled already: asked for, enqueued or held by ``PartialFixedSampler``."""
        _, held = storage.unwrap_sampler(self._study)
        enqueued = self._trial.system_attrs.get(keys.FIXED_PARAMS, {})
        distributions = {**self._engine.reader.distributions(), **self._trial.distributions}
        config = to_config({**held, **enqueued, **self._trial.params}, distributions)
        return {name: fixed_axis(value) for name, value in config.items()}

    def _start_point(self) -> np.ndarray:
        axes = self._history.space.axes.items()
        return np.array([self._start_draw(*named, index) for index, named in enumerate(axes)])

    def _start_draw(self, name: str, axis: Axis, dimension: int) -> float:
        draw = sobol_coordinate(self._seed, self._trial.number, dimension)
        if name == self._fidelity and not axis.categorical:
            return self._engine.strategy.start_length(draw)
        # Ranges are usually drawn around a sensible value.
        # Workers that start at once all see an empty study, so only trial 0 goes by that.
        known = self._history.space.axes
        first_sight = self._trial.number == 0 or (bool(known) and name not in known)
        hedging = role_of(self._trial) is Role.HEDGE
        if self._centred and first_sight and not self._history.pending and not hedging:
            return 0.5
        return draw

    def _announce(
        self,
        role: Role,
        config: dict[str, float],
        repeats: int | None = None,
        challenger: bool = False,
    ) -> None:
        plan = {"role": role.value, "config": config, "repeats": repeats, "challenger": challenger}
        storage.set_system_attr(self._study, self._trial, keys.PLAN, plan)

    def _has_claimed(self, stopped: int) -> bool:
        """Whether no other worker reruns it. Each announces first, so one of two must yield."""
        self._history = self._engine.history(self._study, self._trial)
        return any(run.number == stopped for run in self._history.informative)

    def _offer(self, plan: Plan) -> None:
        """A run is resumed only with the very values that it had. Else it is trained again."""
        stopped = next(run for run in self._history.informative if run.number == plan.repeats)
        if self._may_resume and stopped.is_paused and plan.candidate.is_at(stopped.config):
            spans.offer(self._study, self._trial, stopped.number)

    def _overtaken(self) -> bool:
        """Whether another worker announced a plan, from the same data, while this one was made."""
        before, self._history = self._history, self._engine.history(self._study, self._trial)
        return self._history is not before and bool(_planned(self._history) - _planned(before))


def _planned(history: History) -> set[int]:
    return {run.number for run in history.runs}
