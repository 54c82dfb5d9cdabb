"""The callback that gives Optuna a fit's learning curve and cost, and obeys the pruner."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import optuna
from lightning.pytorch import Callback, LightningModule, Trainer
from optuna.trial import BaseTrial

from optuna_caboil.adapters.reporting import report, should_prune
from optuna_caboil.lightning import internals
from optuna_caboil.lightning._stopwatch import Stopwatch
from optuna_caboil.lightning.distributed.rank_trial import is_retry, real_trial
from optuna_caboil.lightning.steps import StepCallback
from optuna_caboil.lightning.trial_callback import OwnRun
from optuna_caboil.study import clock, keys
from optuna_caboil.study.costs import as_cost

_MISSES_BEFORE_WARNING = 3  # A metric may be measured at only some validations.
# Set on a trial object: the time up to which its fits have been charged.
_CHARGED_UNTIL = "_caboil_charged_until"
# Set on a trial object: the last step that any of its fits has reported.
_LAST_STEP = "_caboil_last_step"


class CABOILCallback(StepCallback):
    """Reports a metric and the cost so far to a trial, and stops the fit if the pruner says so.

    It works with any sampler and pruner. A pruned ``fit`` ends as usual, with its checkpoints,
    hooks and loggers, and then raises ``optuna.TrialPruned``. The pruner overrides ``min_epochs``
    and ``min_steps``. It is not asked about a run that has reached its length or stopped early.

    A step is the number of completed epochs or, if the Trainer validates within epochs, of training
    batches. The user attribute ``cost`` is in seconds times devices. It runs from our sampler's
    last suggestion, or under another sampler from the callback's creation: create it before the
    model. It leaves out the pruner's time, and adds to the trial's earlier fits.

    With a fit for each fold, the first fold gives the curve and only it can be stopped.

    ``fit(ckpt_path=...)`` carries on with the curve and the best score if this trial saved the
    checkpoint, or one that it goes on with, as `optuna_caboil.resumed_from` tells.

    Args:
        trial: The objective's trial.
        monitor: The name of a metric that the module logs. It is reported whenever it is measured.
            For several objectives, a list in their order: the others are reported with the first,
            as last logged. Leave out those at the list's end that you measure after the fit.
    """

    def __init__(self, trial: BaseTrial, monitor: str | Sequence[str]) -> None:
        super().__init__(trial)
        names = list(monitor) if isinstance(monitor, list | tuple) else [monitor]
        if not names or not all(isinstance(name, str) for name in names):
            raise TypeError(
                f"monitor must be the name of a logged metric, or a list of them, not {monitor!r}."
            )
        if 0 < len(self._directions) < len(names):
            raise ValueError(
                f"monitor names {len(names)} metrics, but the study has {len(self._directions)} "
                "directions. Give create_study(directions=[...]) one for each."
            )
        self._monitor: str = str(names[0])
        self._other_names, self._is_list = list(map(str, names[1:])), not isinstance(monitor, str)
        # The other metrics as last logged, and at the best score. None until they are logged.
        self._others: list[float | None] = [None] * len(self._other_names)
        self._best_others = self._others
        self._best_score = math.nan
        self._repeats_steps = False
        self._stored: list[dict[int, float]] = [{}]  # A resumed run's curves, until it is measured.
        self._created = clock.now()
        self._params_at_creation = len(trial.params)
        self._pruned: optuna.TrialPruned | None = None

    @property
    def best_score(self) -> Any:
        """The best score since training last began, in the study's direction, or else NaN.

        If ``monitor`` is a list, this is a tuple: all its metrics at the first one's best.
        """
        others = (math.nan if other is None else other for other in self._best_others)
        return (self._best_score, *others) if self._is_list else self._best_score

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {
            "best_score": self._best_score,
            "others": (self._others, self._best_others),
            "done": self._last_step,
            "step": getattr(self._trial, _LAST_STEP, 0),
            "reported": self._reported,
            "repeats_steps": self._repeats_steps,
            "validated": self._validated,
        }

    def _resume(self, state: dict[str, Any], run: OwnRun) -> None:
        self._best_score, self._last_step = state["best_score"], state["done"]
        self._reported, self._repeats_steps = state["reported"], state["repeats_steps"]
        self._validated = state["validated"]
        if self._other_names:
            self._others, self._best_others = state["others"]
        self._stored = [{}] if self._repeats_steps else run.reports
        setattr(self._trial, _LAST_STEP, max(state["step"], getattr(self._trial, _LAST_STEP, 0)))
        if self._validated is not None:
            # Lightning may not end that epoch again.
            self._keep_if_best(self._validated[1], self._others)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._require_a_validation(trainer)
        if not self._reported:
            raise ValueError(self._not_logged(trainer, self._monitor))
        self._read_others(trainer)
        if None in self._others and self._pruned is None:
            raise ValueError(self._not_logged(trainer, self._other_names[self._others.index(None)]))

    def _begin_fit(self, trainer: Trainer) -> None:
        super()._begin_fit(trainer)
        internals.append_callback(trainer, _LastHooks(self))
        self._stopwatch = Stopwatch(trainer.strategy.root_device)
        self._devices = trainer.world_size
        self._pruned = None
        self._repeats_steps, self._stored = False, [{}]

        if (real := real_trial(self._trial)) and "cost_unit" not in real.study.user_attrs:
            real.study.set_user_attr("cost_unit", "s")  # Or reports take it for the user's own.
        charged_until = getattr(self._trial, _CHARGED_UNTIL, None)
        # A retry inherits the cost of the trial that died.
        inherited = charged_until is None and is_retry(self._trial)
        self._cost = 0.0 if inherited else as_cost(self._trial.user_attrs.get(keys.COST)) or 0.0
        # No hook precedes the building of the model and the data, so the clock is turned back, but
        # not over the sampler's thinking or over what has been charged.
        began = clock.take_suggestion_time(self._trial)
        if began is None or self._cost:
            sampled_since = len(self._trial.params) != self._params_at_creation
            began = None if sampled_since else self._created
        if began is not None and (charged_until is None or charged_until <= began):
            self._cost += max(clock.now() - began, 0.0) * self._devices

    def _after_validation(self, trainer: Trainer) -> None:
        super()._after_validation(trainer)
        if self._validated is not None:  # A checkpoint may be saved before the epoch's step.
            self._read_others(trainer)
        is_missed = not self._reported and self._monitor not in trainer.callback_metrics
        if is_missed and self._validations == _MISSES_BEFORE_WARNING:
            message = self._not_logged(trainer, self._monitor)
            warnings.warn(f"{message} If it never is, the fit ends in an error.", stacklevel=1)

    def _read_others(self, trainer: Trainer) -> None:
        self._others = [self._value_of(trainer, name) for name in self._other_names]
        # One that is first logged after the best score has no value nearer to it.
        pairs = zip(self._best_others, self._others, strict=True)
        self._best_others = [latest if best is None else best for best, latest in pairs]

    def _keep_if_best(self, score: float, others: list[float | None]) -> None:
        if self._improves(score, self._best_score):
            self._best_score, self._best_others = score, others

    def _catch_up(self, step: int, score: float) -> None:
        """Take in what a resumed run reported after its checkpoint, for training that it holds."""
        (stored, *others), self._stored = self._stored, [{}]
        for earlier in sorted(stored):
            if earlier < step:
                curves = others[: len(self._other_names)]
                self._keep_if_best(stored[earlier], [curve.get(earlier) for curve in curves])
        if stored.get(step) == score:
            # If that was the run's first step, a second report would make this a run of its own.
            self._reported = True
            setattr(self._trial, _LAST_STEP, max(step, getattr(self._trial, _LAST_STEP)))

    def _on_step(self, trainer: Trainer, score: float, step: int, *, is_last: bool) -> None:
        if step <= self._last_step:
            self._best_score = math.nan  # Training has begun anew, as for another fold.
        self._catch_up(step, score)
        self._read_others(trainer)
        self._keep_if_best(score, self._others)
        self._store_cost()
        is_taken = step <= getattr(self._trial, _LAST_STEP, 0)
        self._repeats_steps |= is_taken and not self._reported
        self._reported, self._last_step = True, step
        if is_taken or self._repeats_steps:
            return  # Optuna keeps a step's first report, and the pruner has judged that.
        scores = [score, *self._others]
        report(self._trial, scores + [None] * (len(self._directions) - len(scores)), step)
        setattr(self._trial, _LAST_STEP, step)
        if is_last:
            return

        self._cost += self._stopwatch.lap() * self._devices
        try:
            prune = should_prune(self._trial)
        finally:
            self._stopwatch.lap()
        if prune:
            self._pruned = optuna.TrialPruned(f"Stopped at step {step}.")
            self._minimums = trainer.min_epochs, trainer.min_steps
            internals.set_minimums(trainer, None, None)
            trainer.should_stop = True

    def _store_cost(self) -> None:
        self._cost += self._stopwatch.lap() * self._devices
        self._trial.set_user_attr(keys.COST, self._cost)
        setattr(self._trial, _CHARGED_UNTIL, clock.now())


class _LastHooks(Callback):
    """They follow every other callback's, so that a pruned fit has ended before it raises."""

    def __init__(self, owner: CABOILCallback) -> None:
        self._owner = owner

    def on_fit_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._owner._store_cost()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        if (pruned := self._owner._pruned) is not None:
            internals.set_minimums(trainer, *self._owner._minimums)
            internals.finish_teardown(trainer)
            raise pruned
        internals.remove_callbacks(trainer, self)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        internals.remove_callbacks(trainer, self)
        self._owner._store_cost()
        if exception is self._owner._pruned:
            internals.count_as_finished(trainer)
        elif isinstance(exception, KeyboardInterrupt):
            # Lightning would go on to sys.exit, after which Optuna leaves the trial running.
            if datamodule := getattr(trainer, "datamodule", None):
                datamodule.on_exception(exception)
            for logger in trainer.loggers:
                logger.finalize("failed")
            internals.release_model(trainer)
            raise exception
