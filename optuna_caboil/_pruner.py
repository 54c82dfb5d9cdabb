"""The pruner: it asks `policy.stopping` at each rung."""

import math
from dataclasses import dataclass, replace

from optuna.pruners import BasePruner
from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil._arguments import optional_count
from optuna_caboil._engine import Engine, EngineSlot, Setup
from optuna_caboil.models.cost import RiskAdjustedCost
from optuna_caboil.policy import choice, stopping
from optuna_caboil.policy.history import History
from optuna_caboil.policy.runs import Role
from optuna_caboil.study import keys, ledger, storage
from optuna_caboil.study.notices import Notices
from optuna_caboil.study.trials import role_of, span_in, to_run

_WATCHES_KEPT = 1024


class SharesEngine:
    """A sampler whose reading of the study the pruner can use."""

    def _engine(self, study: Study) -> Engine:
        raise NotImplementedError


@dataclass
class _Watch:
    """What is remembered of a running trial, so that most calls return at once."""

    role: Role | None = None
    judged_rung: int = 0
    next_check: float = 0.0
    magnitude: float = 0.0
    stopped: bool = False
    counts_from_zero: bool = False
    earlier_steps: float = 0.0  # How far the run that it goes on with had come.
    first_check: tuple[int, float, bool] | None = None  # The step, and `ledger.spent_so_far`.


class CABOILPruner(BasePruner):
    """Stops a run that ranks low among the runs at its step, or that cannot catch the best run.

    Runs are judged after 1/16, 1/8, 1/4 and 1/2 of a full run. It works best with `CABOILSampler`,
    and also beside any other sampler. The trial's user attribute ``stop_reason`` says why it was
    stopped.

    Args:
        max_steps: The length of a full run, in the steps given to ``trial.report``. By default it
            is learnt from the runs that finish.
        min_steps: No run is stopped before it reports this step, unless it diverges.
        resumable: Whether the objective can go on with a stopped run, as `resumed_from` asks. Each
            stop is then a pause. It needs `CABOILSampler` or `BOILSampler`.
    """

    def __init__(
        self, *, max_steps: int | None = None, min_steps: int | None = None, resumable: bool = False
    ) -> None:
        if not isinstance(resumable, bool):
            raise TypeError(f"resumable must be True or False, but is {resumable!r}.")
        self._resumable = resumable
        self._max_steps = optional_count("max_steps", max_steps, minimum=1)
        self._min_steps = optional_count("min_steps", min_steps, minimum=0) or 0
        if self._min_steps > (self._max_steps or math.inf):
            raise ValueError(f"min_steps must be at most max_steps={max_steps}, not {min_steps}.")
        self._slot = EngineSlot()
        self._watches: dict[object, _Watch] = {}

    def __setstate__(self, state: dict[str, object]) -> None:
        # A pruner that an earlier release pickled lacks arguments, and has other watches.
        vars(self).update({"_min_steps": 0, "_resumable": False, **state, "_watches": {}})

    def prune(self, study: Study, trial: FrozenTrial) -> bool:
        if not trial.intermediate_values:
            return False
        engine, watch = self._engine(study), self._watch(study, trial)
        if watch.stopped:
            return True
        step, value = next(reversed(trial.intermediate_values.items()))
        if engine.resumable and watch.first_check is None:
            _begin_watch(engine, study, trial, watch, step)
        steps_done = step + (watch.counts_from_zero or 0 in trial.intermediate_values)
        reason = _divergence(engine, study, trial, watch, engine.reader.sign * value)
        if reason is None and step >= self._min_steps and steps_done >= watch.next_check:
            with engine.thinking(trial):
                try:
                    reason = self._judge(engine, study, trial, watch, steps_done)
                except (ArithmeticError, LookupError, TypeError, ValueError) as error:
                    # A fault of ours must not end a study of days. The storage's faults pass.
                    engine.notices.warn_once(
                        "no verdict",
                        f"The pruner could not judge trial {trial.number} ({error!r}), so it runs "
                        "on. Please report this.",
                    )
            if reason is not None and engine.resumable:
                _mark_paused(engine, study, trial, watch, step)
        if reason is not None:
            watch.stopped = True
            storage.set_user_attr(study, trial, keys.STOP_REASON, f"{reason} (step {step})")
        return watch.stopped

    def _engine(self, study: Study) -> Engine:
        sampler, _ = storage.unwrap_sampler(study)
        if pruner_of(study) is self and isinstance(sampler, SharesEngine):
            return sampler._engine(study)
        if self._resumable:
            Notices(study).warn_once(
                "other sampler",
                "resumable=True needs CABOILSampler or BOILSampler, which choose the run to go on "
                f"with. Under {type(sampler).__name__}, a stopped run stays stopped.",
            )
        setup = Setup(RiskAdjustedCost(1.0), stops_runs=True, max_steps=self._max_steps)
        return self._slot.get(study, setup)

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
        watch.role = watch.role or _role(engine, study, trial, history)
        if history.full_steps is None:
            watch.next_check = 2 * steps_done  # Another worker's run may finish meanwhile.
            return None
        rungs = stopping.rungs(history.full_steps, self._min_steps, engine.settings)
        # Past the last rung it looks again now and then, as the length may turn out longer.
        watch.next_check = min((r for r in rungs if r > steps_done), default=2 * steps_done)
        rung = max((r for r in rungs if r <= steps_done), default=0)
        if rung <= max(watch.judged_rung, watch.earlier_steps):
            return None
        watch.judged_rung = rung
        run = replace(to_run(span_in(study, trial), engine.reader.sign), role=watch.role)
        return stopping.reason_to_stop(
            history, run, rung, engine.settings, engine.shortlist.sources
        )


def pruner_of(study: Study) -> CABOILPruner | None:
    """The study's pruner if it is ours, also behind a ``PatientPruner``."""
    pruner = storage.unwrap_pruner(study)
    if not isinstance(pruner, CABOILPruner):
        return None
    if pruner is not study.pruner:
        Notices(study).warn_once(
            "patience",
            "PatientPruner asks CABOILPruner only about a run that has stopped improving, so poor "
            "runs that still improve are trained in full. Use CABOILPruner(min_steps=...) alone to "
            "give every run time.",
        )
    return pruner


def _begin_watch(
    engine: Engine, study: Study, trial: FrozenTrial, watch: _Watch, step: int
) -> None:
    watch.first_check = step, *ledger.spent_so_far(trial, engine.think_seconds[trial.number])
    if (number := trial.system_attrs.get(keys.PLAN, {}).get("repeats")) is not None:
        # Even if it must start afresh, it is not paused again where it was before.
        earlier = span_in(study, storage.all_trials(study)[number]).reports
        watch.counts_from_zero = 0 in earlier
        watch.earlier_steps = max(earlier, default=0) + watch.counts_from_zero


def _mark_paused(
    engine: Engine, study: Study, trial: FrozenTrial, watch: _Watch, step: int
) -> None:
    assert watch.first_check is not None
    first_step, at_first, was_supplied = watch.first_check
    spent, supplied = ledger.spent_so_far(trial, engine.think_seconds[trial.number])
    is_measured = step > first_step and spent > at_first and supplied == was_supplied
    price = (spent - at_first) / (step - first_step) if is_measured else None
    storage.set_system_attr(study, trial, keys.PAUSED, {"price": price, "supplied": supplied})


def _role(engine: Engine, study: Study, trial: FrozenTrial, history: History) -> Role:
    role = role_of(trial)
    if role is None:
        # Somebody else chose this run, so the hedging falls to the pruner.
        role = Role.HEDGE if choice.hedge_is_due(history, engine.settings) else Role.SEARCH
        storage.set_system_attr(study, trial, keys.PLAN, {"role": role.value, "config": {}})
    return role


def _divergence(
    engine: Engine, study: Study, trial: FrozenTrial, watch: _Watch, score: float
) -> str | None:
    own, watch.magnitude = watch.magnitude, max(watch.magnitude, abs(score))
    # Other runs can only acquit this one, so they are read only if it stands accused.
    if stopping.divergence(score, own, own) is None:
        return None
    with engine.thinking(trial):
        return stopping.divergence(score, own, engine.history(study, trial).usual_magnitude)
