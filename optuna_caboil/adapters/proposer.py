"""Turns the policy's plans into one trial's parameters."""

import itertools
from collections.abc import Mapping

import numpy as np
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.adapters.search import Search
from optuna_caboil.models.run import Role
from optuna_caboil.models.sobol import sobol_coordinate
from optuna_caboil.models.space import Axis
from optuna_caboil.policy import next as policy
from optuna_caboil.policy import published
from optuna_caboil.policy.plans import Plan, Request
from optuna_caboil.study import keys, ledger, resumption, storage
from optuna_caboil.study.trials import role_of, to_config

_REPLANS = 3


class Proposer:
    """Plans one trial."""

    def __init__(self, search: Search, study: Study, trial: FrozenTrial, seed: int) -> None:
        self._search, self._study, self._trial, self._seed = search, study, trial, seed
        self._setup, self._forecast = search.setup, search.forecast(study, trial)
        self._may_resume = self._setup.resumable and not resumption.is_enqueued(trial)

    def whole_config(self) -> dict[str, float]:
        """Values for all known parameters, stored at once so that other workers avoid them."""
        if not self._forecast.runs.space.names:
            ledger.announce(self._study, self._trial, Role.START)
            return {}
        for attempt in itertools.count(1):
            plan, predictions = self._plan({})
            config = plan.candidate.config
            ledger.announce(self._study, self._trial, plan.role, config, plan.repeats)
            if plan.repeats is not None:
                if self._has_claimed(plan):
                    break
            elif attempt >= _REPLANS or not self._overtaken():
                break
        for name, number in predictions.items():
            storage.set_user_attr(self._study, self._trial, name, number)
        self._search.store_fits(self._study, self._trial)
        return config

    def single_value(self, name: str, axis: Axis) -> float:
        """A value for a parameter that is new, or whose range excludes the planned value."""
        names = self._forecast.runs.space.names
        if name in names:
            if name == self._setup.fidelity and role_of(self._trial) is Role.LEADER:
                return axis.high
            plan, _ = self._plan({name: axis})
            self._search.store_fits(self._study, self._trial)
            return plan.candidate.config[name]
        self.note_order(name)
        dimension = list(dict.fromkeys([*names, *self._trial.params, name])).index(name)
        return float(axis.from_unit(np.array(self._first_draw(name, axis, dimension))))

    def note_order(self, name: str) -> None:
        if name not in self._forecast.runs.space.names:
            order = [*self._trial.system_attrs.get(keys.ORDER, ()), name]
            storage.set_system_attr(self._study, self._trial, keys.ORDER, order)

    def _plan(self, limits: Mapping[str, Axis]) -> tuple[Plan, dict[str, float]]:
        setup, forecast, number = self._setup, self._forecast, self._trial.number
        rng = np.random.default_rng([self._seed, number, len(self._trial.params)])
        may_resume = self._may_resume and not limits
        request = Request(
            number, self._seed, forecast, {**limits, **self._fixed()}, rng, may_resume
        )
        try:
            if setup.chooses_lengths:
                plan = published.next_run(request, setup.n_startup_trials)
            else:
                plan = policy.next_run(
                    request, setup.settings, setup.n_startup_trials, setup.stops_runs
                )
            if plan.role is Role.START or len(forecast.runs.informative) < 2:
                return plan, {}
            return plan, ledger.predictions(forecast, plan.candidate.units)
        except Exception as error:  # Whatever it is, it must not end a study of days.
            self._search.notices.warn_once(
                "no model",
                f"No model could be used for trial {number} ({error!r}), so it gets a "
                "space-filling point. Later trials try again, and those that fare the same have no "
                f"{keys.ACQUISITION_VALUE!r}. Please report this.",
            )
            return Plan(Role.START, request.candidates().at(request.sobol_point())), {}

    def _fixed(self) -> dict[str, Axis]:
        """What is settled already: asked for, enqueued or held by ``PartialFixedSampler``."""
        _, held = storage.unwrap_sampler(self._study)
        enqueued = self._trial.system_attrs.get(keys.FIXED_PARAMS, {})
        distributions = {**self._search.reader.distributions(), **self._trial.distributions}
        config = to_config({**held, **enqueued, **self._trial.params}, distributions)
        return {name: Axis(value, value) for name, value in config.items()}

    def _first_draw(self, name: str, axis: Axis, dimension: int) -> float:
        """The unit coordinate of a parameter that no earlier trial has asked for."""
        setup, runs, number = self._setup, self._forecast.runs, self._trial.number
        draw = sobol_coordinate(self._seed, number, dimension)
        is_default = setup.n_startup_trials is None
        if name == setup.fidelity and not axis.categorical:
            if not setup.chooses_lengths:
                return 1.0
            return draw * published.START_LENGTHS if is_default else draw
        # Workers that start at once all see an empty study, so only the earliest goes by that.
        earlier = storage.all_trials(self._study)[:number]
        is_earliest = all(trial.state.is_finished() for trial in earlier)
        is_first = (is_earliest or bool(runs.space.names)) and not runs.pending
        return axis.named(name, list(self._trial.params)).start if is_default and is_first else draw

    def _has_claimed(self, plan: Plan) -> bool:
        """Whether no other worker takes the run. Each announces first, so one of two must yield."""
        self._forecast = self._search.forecast(self._study, self._trial)
        stopped = next(
            (r for r in self._forecast.runs.informative if r.number == plan.repeats), None
        )
        # A run is resumed only with the very values that it had. Else it is trained again.
        if (
            stopped
            and self._may_resume
            and stopped.is_paused
            and plan.candidate.is_at(stopped.config)
        ):
            resumption.offer(self._study, self._trial, stopped.number)
        return stopped is not None

    def _overtaken(self) -> bool:
        """Whether another worker announced a plan, from the same data, while this one was made."""
        before, self._forecast = self._forecast, self._search.forecast(self._study, self._trial)
        if self._forecast is before:
            return False
        return bool(
            {r.number for r in self._forecast.runs.all} - {r.number for r in before.runs.all}
        )
