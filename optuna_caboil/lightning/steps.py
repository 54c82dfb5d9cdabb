"""A fit's steps: the moments at which the monitored metric has a new value, and the last one."""

import math

from lightning.pytorch import Trainer

from optuna_caboil.lightning import internals
from optuna_caboil.lightning.trial_callback import TrialCallback, mean_over_ranks


class StepCallback(TrialCallback):
    _monitor: str
    _last_step = 0  # These two are for ``_on_step`` to set.
    _reported = False
    _validated: tuple[int, float] | None = None  # Epochs and score, until the epoch ends.

    def _on_step(self, trainer: Trainer, score: float, step: int, *, is_last: bool) -> None:
        """The step counts epochs or, if the Trainer validates within them, batches."""
        raise NotImplementedError

    def _begin_fit(self, trainer: Trainer) -> None:
        self._reported, self._validated, self._validations = False, None, 0

    def _after_validation(self, trainer: Trainer) -> None:
        self._validations += 1
        if (score := self._new_score(trainer)) is None:
            return
        if _validates_within_epochs(trainer):
            is_last = _is_last_validation(trainer) or _is_stopping(trainer)
            self._on_step(trainer, score, internals.batches_done(trainer), is_last=is_last)
        else:
            self._validated = trainer.current_epoch + 1, score

    def _after_epoch(self, trainer: Trainer) -> None:
        if _validates_within_epochs(trainer):
            return
        epochs, score = trainer.current_epoch + 1, self._new_score(trainer)
        if score is None and self._validated is not None and self._validated[0] == epochs:
            score = self._validated[1]
        if score is not None:
            gap = epochs - self._last_step if epochs > self._last_step else epochs
            is_last = gap > _epochs_left(trainer) or _is_stopping(trainer)
            self._on_step(trainer, score, epochs, is_last=is_last)
        self._validated = None

    def _new_score(self, trainer: Trainer) -> float | None:
        is_new = self._monitor in self._new_metrics(trainer)
        return self._value_of(trainer, self._monitor) if is_new else None

    def _value_of(self, trainer: Trainer, name: str) -> float | None:
        metric = trainer.callback_metrics.get(name)
        return None if metric is None else mean_over_ranks(trainer, metric)

    def _require_a_validation(self, trainer: Trainer) -> None:
        if trainer.enable_validation and not self._reported and not self._validations:
            raise ValueError(
                f"Training ended after {trainer.global_step} steps, before its first validation, "
                f"so there is no {self._monitor!r}. Train for longer, or validate sooner with the "
                "Trainer's val_check_interval or check_val_every_n_epoch."
            )


def counts_updates(trainer: Trainer) -> bool:
    """Whether only a number of optimiser steps ends the fit."""
    return trainer.max_epochs in (None, -1) and trainer.max_steps != -1


def last_step(trainer: Trainer) -> int | None:
    """Of a fit that has just begun, if it has a known end. In optimiser steps if they end it."""
    size, accumulated = trainer.num_training_batches, trainer.accumulate_grad_batches
    unknown = trainer.max_steps if counts_updates(trainer) else None
    if not 0 < size < math.inf:
        return unknown
    size, updates_in_epoch = int(size), math.ceil(size / accumulated)
    end = _limit(trainer.max_epochs) * size
    if trainer.max_steps >= 0:
        epochs, updates = divmod(trainer.max_steps, updates_in_epoch)
        end = min(end, epochs * size + updates * accumulated)
    if end == math.inf or (batches := _last_validated_batch(trainer, size, int(end))) <= 0:
        return unknown
    epochs, rest = divmod(batches, size)
    if counts_updates(trainer):
        return epochs * updates_in_epoch + rest // accumulated
    return batches if _validates_within_epochs(trainer) else epochs + bool(rest)


def _validates_within_epochs(trainer: Trainer) -> bool:
    if not trainer.enable_validation:
        return False
    if trainer.check_val_every_n_epoch is None:
        return True
    return trainer.val_check_batch not in (trainer.num_training_batches, math.inf)


def _epochs_left(trainer: Trainer) -> float:
    """After the one that is under way."""
    return _limit(trainer.max_epochs) - trainer.current_epoch - 1


def _is_last_validation(trainer: Trainer) -> bool:
    """Whether training ends before another validation within an epoch is due."""
    batches_left = internals.batches_left_in_epoch(trainer)
    if _epochs_left(trainer) > 0:
        batches_left += _epochs_left(trainer) * trainer.num_training_batches
    steps_left = _limit(trainer.max_steps) - trainer.global_step
    batches_left = min(batches_left, steps_left * trainer.accumulate_grad_batches)
    return batches_left < (trainer.val_check_batch or 1)


def _is_stopping(trainer: Trainer) -> bool:
    stops_early = trainer.should_stop and internals.has_met_minimums(trainer)
    return stops_early or trainer.global_step >= _limit(trainer.max_steps)


def _last_validated_batch(trainer: Trainer, size: int, end: int) -> int:
    if not trainer.enable_validation or trainer.val_check_batch in (None, math.inf):
        return end  # A training metric, or validation by the clock.
    interval, every = int(trainer.val_check_batch or 1), trainer.check_val_every_n_epoch
    if every is None:
        return end - end % interval
    epochs, rest = divmod(end, size)
    if (epochs + 1) % every == 0 and rest >= interval:
        return end - rest % interval
    return (epochs - epochs % every) * size - size % interval


def _limit(maximum: int | None) -> float:
    return math.inf if maximum is None or maximum < 0 else maximum
