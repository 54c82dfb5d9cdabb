"""Finding a fit's steps: the moments at which the monitored metric has a new value."""

from lightning.pytorch import Trainer

from optuna_caboil.lightning import internals, steps
from optuna_caboil.lightning.trial_callback import TrialCallback, mean_over_ranks


class StepCallback(TrialCallback):
    _monitor: str
    _last_step = 0  # These two are for ``_measure`` to set.
    _reported = False
    _validated: tuple[int, float] | None = None  # Epochs and score, until the epoch ends.

    def _measure(self, trainer: Trainer, score: float, step: int, *, is_last: bool) -> None:
        """The step counts epochs or, if the Trainer validates within them, batches."""
        raise NotImplementedError

    def _begin_fit(self, trainer: Trainer) -> None:
        self._reported, self._validated, self._validations = False, None, 0

    def _after_validation(self, trainer: Trainer) -> None:
        self._validations += 1
        score = self._new_score(trainer)
        if steps.validates_within_epochs(trainer):
            if score is not None:
                batches = internals.batches_done(trainer)
                self._measure(trainer, score, batches, is_last=steps.is_last_validation(trainer))
        elif score is not None:
            self._validated = trainer.current_epoch + 1, score

    def _after_epoch(self, trainer: Trainer) -> None:
        if steps.validates_within_epochs(trainer):
            return
        epochs, score = trainer.current_epoch + 1, self._new_score(trainer)
        if score is None and self._validated is not None and self._validated[0] == epochs:
            score = self._validated[1]
        if score is not None:
            gap = epochs - self._last_step if epochs > self._last_step else epochs
            self._measure(trainer, score, epochs, is_last=gap > steps.epochs_left(trainer))
        self._validated = None

    def _new_score(self, trainer: Trainer) -> float | None:
        metric = self._new_metrics(trainer).get(self._monitor)
        return None if metric is None else mean_over_ranks(trainer, metric)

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
