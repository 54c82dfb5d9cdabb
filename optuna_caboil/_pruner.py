"""The model-based pruner."""

import math
from dataclasses import dataclass

from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil._arguments import optional_count
from optuna_caboil._engine import Engine, EngineSlot, Settings
from optuna_caboil.models.cost import RiskAdjustedCost
from optuna_caboil.models.kernel import EARLY_POSITION
from optuna_caboil.policy import stopping
from optuna_caboil.policy.hedging import hedge_is_due
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Role
from optuna_caboil.study import costs, keys, ledger, storage
from optuna_caboil.study.trials import role_of, to_run

_BLOW_UP = 1e3
_WATCHES_KEPT = 1024


class SharesEngine:
    """A sampler whose models the pruner can use."""

    def _engine(self, study: Study) -> Engine:
        raise NotImplementedError


@dataclass
class _Watch:
    """What is remembered of a running trial, so that most calls return at once."""

    role: Role | None = None
    next_check: float = 0.0
    magnitude: float = 0.0
    stopped: bool = False


class CABOILPruner(BasePruner):
    """Stops a run when going on buys less expected improvement per cost than starting another.

    With `CABOILSampler` or `BOILSampler` it shares their models, and the study begins by screening
    a few runs for their first steps. It also works beside any other sampler. The trial's user
    attribute ``stop_reason`` says why it was stopped.

    Args:
        max_steps: The length of a full run, in the steps given to ``trial.report``. By default it
            is learnt from the runs that finish.
    """

    def __init__(self, *, max_steps: int | None = None) -> None:
        self._max_steps = optional_count("max_steps", max_steps, minimum=1)
        self._slot = EngineSlot()
        self._watches: dict[object, _Watch] = {}

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not trial.intermediate_values:
            return False
        engine, watch = self._engine(study), self._watch(study, trial)
        if watch.stopped:
            return True
        step, value = next(reversed(trial.intermediate_values.items()))
        steps_done = step + (0 in trial.intermediate_values)
        reason = _divergence(engine, study, trial, watch, engine.reader.sign * value)
        if reason is None and steps_done >= watch.next_check:
            with engine.thinking(trial):
                reason = self._judge(engine, study, trial, watch, steps_done)
        if reason is not None:
            watch.stopped = True
            storage.set_user_attr(study, trial, keys.STOP_REASON, f"{reason} (step {step})")
        return watch.stopped

    def _engine(self, study: Study) -> Engine:
        sampler, _ = storage.unwrap_sampler(study)
        if isinstance(sampler, SharesEngine) and study.pruner is self:
            return sampler._engine(study)
        settings = Settings(RiskAdjustedCost(1.0), stops_runs=True, max_steps=self._max_steps)
        return self._slot.get(study, settings)

    def _watch(self, study: Study, trial: FrozenTrial) -> _Watch:
        key = (study.study_name, trial.number, trial.datetime_start)
        if key not in self._watches:
            for old in list(self._watches)[:-_WATCHES_KEPT]:
                self._watches.pop(old, None)
            self._watches[key] = _Watch()
        return self._watches[key]

    def _judge(
        self, engine: Engine, study: Study, trial: FrozenTrial, watch: _Watch, steps_done: int
    ) -> str | None:
        history = engine.history(study, trial)
        full_steps = history.full_steps
        watch.role = watch.role or _role(study, trial, history)
        if watch.role in (Role.LEADER, Role.HEDGE) or steps_done >= (full_steps or math.inf):
            watch.next_check = math.inf
            return None
        watch.next_check = stopping.next_check(steps_done, full_steps or 0)
        if steps_done < EARLY_POSITION * (full_steps or 0) or not history.trusts_curves:
            return None
        if watch.role is Role.SCREEN:
            return "screening: only the first steps are run"
        if not history.finished or full_steps is None:
            return None
        try:
            return _poor_rate(engine, study, trial, history)
        except Exception as error:  # Whatever it is, it must not end a study of days.
            engine.warn_once(
                "no verdict",
                f"The pruner could not judge trial {trial.number} ({error!r}), so it runs on. "
                "Please report this.",
            )
            return None


def _role(study: Study, trial: FrozenTrial, history: History) -> Role:
    role = role_of(trial)
    if role is None:
        # Somebody else chose this run, so the hedge against late learners falls to the pruner.
        role = Role.HEDGE if hedge_is_due(history, blind_share=1.0) else Role.SEARCH
        storage.set_system_attr(study, trial, keys.PLAN, {"role": role.value, "config": {}})
    return role


def _divergence(
    engine: Engine, study: Study, trial: FrozenTrial, watch: _Watch, score: float
) -> str | None:
    if not math.isfinite(score):
        return "diverged: the score is not finite"
    if watch.magnitude and score < -_BLOW_UP * watch.magnitude:
        # A curve may begin close to zero by chance, so other runs have to bear it out.
        with engine.thinking(trial):
            usual = engine.history(study, trial).usual_magnitude
        if score < -_BLOW_UP * (usual or _BLOW_UP * watch.magnitude):
            return "diverged: the score has blown up"
    watch.magnitude = max(watch.magnitude, abs(score))
    return None


def _poor_rate(engine: Engine, study: Study, trial: FrozenTrial, history: History) -> str | None:
    run = to_run(trial, engine.reader.sign)
    if run.curve is None or history.reached(run) >= history.planned(run):
        return None
    if stopping.holds_best(history, run) or history.reached(run) < history.late_takeoff:
        return None
    spent = costs.supplied_cost(trial)
    if spent is None and not any(map(costs.supplies_cost, storage.all_trials(study))):
        spent = max(ledger.seconds_running(trial) - engine.think_seconds[trial.number], 0.0)
    ours = isinstance(storage.unwrap_sampler(study)[0], SharesEngine)
    share = stopping.relative_rate(engine.belief(history), run, spent, ours)
    if share >= stopping.threshold(history):
        return None
    return f"unpromising: going on buys {share:.2g} times a new run's improvement per cost"
