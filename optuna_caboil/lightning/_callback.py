"""The callback that gives Optuna a fit's learning curve and cost, and obeys the pruner."""

import math
import time
from collections.abc import Callable

import optuna
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.trainer.states import TrainerStatus
from optuna.trial import BaseTrial

from optuna_caboil.lightning._rank_trial import is_retry
from optuna_caboil.lightning._stopwatch import Stopwatch
from optuna_caboil.lightning._trial_callback import TrialCallback
from optuna_caboil.study import keys
from optuna_caboil.study.costs import as_cost

# Set on a trial object: the monotonic time up to which its fits have been charged.
_CHARGED_UNTIL = "_caboil_charged_until"
# Set on a trial object: the last step that any of its fits has reported.
_LAST_STEP = "_caboil_last_step"


class CABOILCallback(TrialCallback):
    """Reports a metric and the cost so far to a trial, and stops the fit if the pruner says so.

    It works with any sampler and pruner. A pruned ``fit`` ends as usual, with its checkpoints,
    hooks and loggers, and then raises ``optuna.TrialPruned``. The pruner overrides ``min_epochs``
    and ``min_steps``. It is not asked about a run that has reached its length or stopped early.

    A step is the number of completed epochs or, if the Trainer validates within epochs, of training
    batches. The user attribute ``cost`` is in seconds times devices. It runs from the callback's
    creation, leaves out the pruner's time, and adds to the trial's earlier fits.

    With a fit for each fold, the first fold gives the curve and only it can be stopped.

    Args:
        trial: The objective's trial.
        monitor: The name of a metric that the module logs.
    """

    def __init__(self, trial: BaseTrial, monitor: str) -> None:
        super().__init__(trial)
        if not isinstance(monitor, str):
            raise TypeError(f"monitor must be the name of a logged metric, not {monitor!r}.")
        if len(self._directions) > 1:
            raise ValueError(
                "CABOILCallback needs a study with one objective: Optuna neither stores the curves "
                "of a multi-objective study nor prunes it."
            )
        self._monitor = monitor
        self._best_score = math.nan
        self._last_step = 0
        self._created = time.monotonic()
        self._params_at_creation = len(trial.params)
        self._pruned: optuna.TrialPruned | None = None

    @property
    def best_score(self) -> float:
        """The best score since training last began, in the study's direction, or else NaN."""
        return self._best_score

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self._reported:
            self._score(trainer, self._monitor)  # Raises: no validation ever came round.

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        super().on_exception(trainer, pl_module, exception)
        if exception is self._pruned:
            _replace_failure_handling(trainer, lambda: _finish_successfully(trainer))
        elif isinstance(exception, KeyboardInterrupt):
            _replace_failure_handling(trainer, lambda: _pass_on_interrupt(trainer, exception))

    def _begin_fit(self, trainer: Trainer) -> None:
        self._stopwatch = Stopwatch(trainer.strategy.root_device)
        self._devices = trainer.world_size
        self._pruned = None
        self._reported = self._is_training_metric = self._repeats_steps = False
        self._validated_epoch: int | None = None

        charged_until = getattr(self._trial, _CHARGED_UNTIL, None)
        # A retry inherits the cost of the trial that died.
        inherited = charged_until is None and is_retry(self._trial)
        self._cost = 0.0 if inherited else as_cost(self._trial.user_attrs.get(keys.COST)) or 0.0
        # No hook precedes the DataModule's set-up, so the clock is turned back to our creation,
        # unless the sampler's thinking or another fit lies in between.
        sampled_since = len(self._trial.params) != self._params_at_creation
        if not sampled_since and (charged_until is None or charged_until <= self._created):
            self._cost += (time.monotonic() - self._created) * self._devices

    def _after_validation(self, trainer: Trainer) -> None:
        self._validated_epoch = trainer.current_epoch
        if _validates_within_epochs(trainer):
            batches = trainer.fit_loop.epoch_loop.total_batch_idx + 1
            self._report(trainer, batches, is_last=_is_last_validation(trainer))

    def _after_epoch(self, trainer: Trainer) -> None:
        if _validates_within_epochs(trainer):
            return
        if self._validated_epoch is None and self._monitor in trainer.callback_metrics:
            self._is_training_metric = True
        every_epoch = self._is_training_metric or not trainer.enable_validation
        if every_epoch or self._validated_epoch == trainer.current_epoch:
            epochs = trainer.current_epoch + 1
            gap = 1 if every_epoch else trainer.check_val_every_n_epoch or 1
            self._report(trainer, epochs, is_last=epochs + gap > _limit(trainer.max_epochs))

    def _report(self, trainer: Trainer, step: int, *, is_last: bool) -> None:
        score = self._score(trainer, self._monitor)
        if step <= self._last_step:
            self._best_score = math.nan  # Training has begun anew, as for another fold.
        if self._improves(score, self._best_score):
            self._best_score = score
        self._store_cost()
        self._repeats_steps |= step <= getattr(self._trial, _LAST_STEP, 0)
        self._reported, self._last_step = True, step
        if self._repeats_steps:
            return  # Optuna keeps a step's first report, and the pruner has judged that.
        self._trial.report(score, step)
        setattr(self._trial, _LAST_STEP, step)
        if is_last or _is_stopping(trainer):
            return

        self._cost += self._stopwatch.lap() * self._devices
        try:
            prune = self._trial.should_prune()
        finally:
            self._stopwatch.lap()
        if prune:
            self._pruned = optuna.TrialPruned(f"Stopped at step {step}.")
            self._minimums = trainer.min_epochs, trainer.min_steps
            trainer.fit_loop.min_epochs = trainer.fit_loop.epoch_loop.min_steps = None
            trainer.should_stop = True

    def _store_cost(self) -> None:
        self._cost += self._stopwatch.lap() * self._devices
        self._trial.set_user_attr(keys.COST, self._cost)
        setattr(self._trial, _CHARGED_UNTIL, time.monotonic())

    def _end_fit(self) -> None:
        self._store_cost()

    def _after_teardown(self, trainer: Trainer) -> None:
        if self._pruned is None:
            return
        trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = self._minimums
        # This is the last hook that a callback gets, so the rest of a fit's end is done here.
        trainer.lightning_module.teardown("fit")
        trainer.profiler.describe()  # type: ignore[attr-defined]
        raise self._pruned


def _limit(maximum: int | None) -> float:
    return math.inf if maximum is None or maximum < 0 else maximum


def _validates_within_epochs(trainer: Trainer) -> bool:
    if not trainer.enable_validation:
        return False
    if trainer.check_val_every_n_epoch is None:
        return True
    return trainer.val_check_batch not in (trainer.num_training_batches, math.inf)


def _is_last_validation(trainer: Trainer) -> bool:
    """Whether training ends before another validation is due."""
    progress = trainer.fit_loop.epoch_loop.batch_progress
    epoch_size = trainer.num_training_batches
    batches_left = 0 if progress.is_last_batch else epoch_size - progress.current.ready
    if (epochs_left := _limit(trainer.max_epochs) - trainer.current_epoch - 1) > 0:
        batches_left += epochs_left * epoch_size
    steps_left = _limit(trainer.max_steps) - trainer.global_step
    batches_left = min(batches_left, steps_left * trainer.accumulate_grad_batches)
    return batches_left < (trainer.val_check_batch or 1)


def _is_stopping(trainer: Trainer) -> bool:
    stops_early = trainer.should_stop and trainer.fit_loop._can_stop_early
    return stops_early or trainer.global_step >= _limit(trainer.max_steps)


def _replace_failure_handling(trainer: Trainer, replacement: Callable[[], None]) -> None:
    """Run this in place of Lightning's last answer to an exception: failing every logger."""
    loggers = trainer.loggers

    class StandIn(DummyLogger):
        def finalize(self, status: str) -> None:
            trainer.loggers = loggers
            replacement()

    trainer.loggers = [StandIn()]


def _finish_successfully(trainer: Trainer) -> None:
    for logger in trainer.loggers:
        logger.finalize("success")
    trainer.state.status = TrainerStatus.FINISHED


def _pass_on_interrupt(trainer: Trainer, interrupt: BaseException) -> None:
    # Lightning would turn it into sys.exit, after which Optuna leaves the trial running for ever.
    for logger in trainer.loggers:
        logger.finalize("failed")
    trainer._teardown()
    raise interrupt
