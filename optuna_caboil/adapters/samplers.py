"""BOIL and CA-BOIL as Optuna samplers: one sampler, two cost models."""

import math
import numbers
import secrets
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.study import Study
from optuna.trial import FrozenTrial, TrialState

from optuna_caboil.adapters.arguments import optional_count, optional_params, optional_studies
from optuna_caboil.adapters.first_trials import FirstTrials
from optuna_caboil.adapters.proposer import Proposer
from optuna_caboil.adapters.pruner import SharesSearch, pruner_of
from optuna_caboil.adapters.search import Search, SearchCache, Setup, check_objectives
from optuna_caboil.models.cost import CostModel, LinearCost, RiskAdjustedCost
from optuna_caboil.models.transfer import Guess, Source
from optuna_caboil.policy.settings import Settings
from optuna_caboil.study import clock, costs, keys, ledger, resumption, storage
from optuna_caboil.study.distributions import to_axis, to_param
from optuna_caboil.study.earlier import matched, read_earlier
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.trials import history_of


class _HeadStart(NamedTuple):
    """What the user knew beforehand, as it serves one study."""

    study_key: object
    sources: tuple[Source, ...]
    first_trials: FirstTrials | None


class _CostAwareSampler(BaseSampler, SharesSearch):
    _settings = Settings()  # Not public: the ablations give a sampler others.

    def __init__(
        self,
        cost_model: CostModel,
        seed: int | None,
        n_startup_trials: int | None,
        fidelity: str | None,
        default_params: Mapping[str, Any] | None,
        warm_start: Study | Sequence[Study] | None,
    ) -> None:
        if fidelity is not None and not isinstance(fidelity, str):
            raise TypeError(
                f"fidelity must name the parameter that sets a run's length, such as 'epochs', "
                f"but is {fidelity!r}."
            )
        seed = optional_count("seed", seed, minimum=0)
        self._seed = secrets.randbits(64) if seed is None else seed
        self._n_startup_trials = optional_count("n_startup_trials", n_startup_trials, minimum=0)
        self._cost_model, self._fidelity = cost_model, fidelity
        self._cache = SearchCache()
        self._default = optional_params("default_params", default_params)
        self._earlier = read_earlier(optional_studies("warm_start", warm_start))
        self._head_start: _HeadStart | None = None

    def reseed_rng(self) -> None:
        """Do nothing: each trial draws from a stream of its own, keyed by its number."""

    def before_trial(self, study: Study, trial: FrozenTrial) -> None:
        try:
            storage.check_format(study)
            check_objectives(study, self._setup(study))
        except ValueError:
            storage.abandon(study, trial)
            raise
        ledger.reset_inherited(study, trial)
        if trial.params or keys.FIXED_PARAMS in trial.system_attrs:
            # It may never reach the sampler, and this marks it as begun by us.
            storage.set_user_attr(study, trial, keys.THINK_SECONDS, 0.0)
            clock.note_suggestion(trial)
        elif first_trials := self._known(study).first_trials:
            first_trials.claim(study, trial)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        search = self._search(study)
        with search.thinking(trial):
            search.forecast(study, trial)
            return search.reader.distributions()

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        search = self._search(study)
        with search.thinking(trial):
            # The trial that Optuna passes here was copied before it claimed a first trial.
            first_trials = self._known(study).first_trials
            is_first = first_trials and first_trials.holds(storage.stored_trial(study, trial))
            config = {} if is_first else Proposer(search, study, trial, self._seed).whole_config()
        # Stored now as well, since another process may be the one to end the trial.
        storage.set_user_attr(study, trial, keys.THINK_SECONDS, search.think_seconds[trial.number])
        clock.note_suggestion(trial)
        if search.setup.resumable:
            # Not clipped to the latest ranges, which may have depended on another trial's values.
            number = resumption.continued(storage.stored_trial(study, trial))
            if number is not None:
                params = storage.all_trials(study)[number].params
                return {name: params[name] for name in search_space if name in params}
        return {
            name: to_param(config[name], distribution)
            for name, distribution in search_space.items()
            if name in config
        }

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        search = self._search(study)
        with search.thinking(trial):
            proposer = Proposer(search, study, trial, self._seed)
            if param_name in (kept := _values_to_keep(study, trial)):
                param = kept[param_name]
            elif (first_trials := self._known(study).first_trials) and first_trials.holds(trial):
                proposer.note_order(param_name)
                param = first_trials.value(trial, param_name, param_distribution)
            else:
                value = proposer.single_value(param_name, to_axis(param_distribution))
                param = to_param(value, param_distribution)
        clock.note_suggestion(trial)
        return param

    def after_trial(
        self, study: Study, trial: FrozenTrial, state: TrialState, values: Sequence[float] | None
    ) -> None:
        search = self._search(study)
        stored = trial.user_attrs.get(keys.THINK_SECONDS, 0.0)
        ledger.settle_cost(study, trial, max(stored, search.think_seconds.pop(trial.number, 0.0)))
        if costs.supplies_cost(trial) and costs.supplied_cost(trial) is None:
            search.notices.cost_is_bad(trial)
        if state == TrialState.FAIL and storage.is_ending_on_ctrl_c():
            storage.set_system_attr(study, trial, keys.INTERRUPTED, True)
        _check_resumed(study, trial, search.notices)
        if first_trials := self._known(study).first_trials:
            first_trials.check(study, trial, state)

    def _known(self, study: Study) -> _HeadStart:
        key = storage.study_key(study)
        if self._head_start is None or self._head_start.study_key != key:
            default, studies = self._default, matched(self._earlier, study)
            sources: tuple[Source, ...] = (*([Guess(default)] if default else []), *studies)
            bests, has_start = (
                [s for s in studies if not s.objective],
                self._n_startup_trials is None,
            )
            first_trials = (
                FirstTrials(default, bests, self._fidelity, has_start) if sources else None
            )
            self._head_start = _HeadStart(key, sources, first_trials)
        return self._head_start

    def _search(self, study: Study) -> Search:
        return self._cache.get(study, self._setup(study))

    def _setup(self, study: Study) -> Setup:
        pruner = pruner_of(study)
        return Setup(
            self._cost_model,
            self._n_startup_trials,
            self._fidelity,
            stops_runs=pruner is not None,
            max_steps=pruner._max_steps if pruner else None,
            resumable=pruner is not None and pruner._resumable,
            settings=self._settings,
            sources=self._known(study).sources,
        )


def _values_to_keep(study: Study, trial: FrozenTrial) -> dict[str, Any]:
    """Those of the run that is resumed, if the objective may have loaded it. Else it is let go.

    The objective asks for another range or parameter than that run had, so its code has changed.
    """
    if (number := resumption.continued(trial)) is None:
        return {}
    if resumption.is_declared(study, trial):
        return storage.all_trials(study)[number].params
    resumption.offer(study, trial, None)
    return {}


def _check_resumed(study: Study, trial: FrozenTrial, notices: Notices) -> None:
    if (number := resumption.continued(trial)) is None or resumption.is_enqueued(trial):
        return
    if len(history_of(study, trial).trials) < 2:
        notices.warn_once(
            "resuming",
            f"Trial {trial.number} was to go on with trial {number}, but started from the first "
            "step. The results are right, but those steps were paid for twice. Load the checkpoint "
            "of optuna_caboil.resumed_from(trial) and report from its next step, or leave out "
            "resumable=True.",
        )


class BOILSampler(_CostAwareSampler):
    """Bayesian optimisation for iterative learning (Nguyen, Schulze and Osborne, NeurIPS 2020).

    It learns from the curves given to ``trial.report`` and maximises expected improvement over a
    linear model of cost. Cost is the trial's user attribute ``cost``, or else its seconds.

    Args:
        seed: Fixes the sequence of proposals, given one worker and the same costs.
        n_startup_trials: How many scrambled Sobol points come before the model. By default the
            search starts at usual values or the middle of each range, and first moves the rate.
        fidelity: The parameter that sets a run's length, such as ``"epochs"``, if the sampler is
            to choose it by what it costs.
        default_params: Your guess for some or all parameters. It is tried first and in full, and
            the search moves out from it.
        warm_start: Earlier studies, which are read now and never changed. Their best trials are
            tried first, and each is trusted as far as it predicts the new trials.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        n_startup_trials: int | None = None,
        fidelity: str | None = None,
        default_params: Mapping[str, Any] | None = None,
        warm_start: Study | Sequence[Study] | None = None,
    ) -> None:
        super().__init__(LinearCost(), seed, n_startup_trials, fidelity, default_params, warm_start)


class CABOILSampler(_CostAwareSampler):
    """Cost-aware BOIL: expected improvement over a risk-adjusted cost from a GP on log cost.

    It learns from the curves given to ``trial.report``, and works best with `CABOILPruner`. Cost
    is the trial's user attribute ``cost``, or else its seconds.

    Args:
        seed: Fixes the sequence of proposals, given one worker and the same costs.
        n_startup_trials: How many scrambled Sobol points come before the model. By default the
            search starts at usual values or the middle of each range, and first moves the rate.
        fidelity: The parameter that sets a run's length, such as ``"epochs"``, if the sampler is
            to choose it by what it costs.
        kappa: How many standard deviations are added to the predicted log cost. Higher values
            avoid runs whose cost is uncertain.
        default_params: Your guess for some or all parameters. It is tried first and in full, and
            the search moves out from it.
        warm_start: Earlier studies, which are read now and never changed. Their best trials are
            tried first, and each is trusted as far as it predicts the new trials.
    """

    def __init__(
        self,
        *,
        seed: int | None = None,
        n_startup_trials: int | None = None,
        fidelity: str | None = None,
        kappa: float = 1.0,
        default_params: Mapping[str, Any] | None = None,
        warm_start: Study | Sequence[Study] | None = None,
    ) -> None:
        if not isinstance(kappa, numbers.Real) or not 0 <= float(kappa) < math.inf:
            raise ValueError(
                f"kappa must be a finite number of at least 0, but is {kappa!r}. Use 0 to ignore "
                "how uncertain a cost is, or the default of 1."
            )
        cost_model = RiskAdjustedCost(float(kappa))
        super().__init__(cost_model, seed, n_startup_trials, fidelity, default_params, warm_start)
