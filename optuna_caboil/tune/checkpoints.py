"""Keep the checkpoint of the best trial, at its best epoch, and no other."""

import math
from pathlib import Path

import optuna
from lightning.pytorch import Trainer
from optuna.trial import BaseTrial

from optuna_caboil.lightning import CABOILCallback
from optuna_caboil.lightning._trial_callback import TrialCallback
from optuna_caboil.study import storage
from optuna_caboil.study.trials import best_trial


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"trial-{number}.ckpt"


def remove_beaten(study: optuna.Study, folder: Path) -> None:
    trials = storage.all_trials(study)
    best = best_trial(study, trials)
    beaten = {trial.number for trial in trials if trial.state.is_finished() and trial is not best}
    for path in folder.glob("trial-*.ckpt"):
        number = path.stem.removeprefix("trial-")
        if number.isdecimal() and int(number) in beaten:
            path.unlink(missing_ok=True)


class SaveIfBest(TrialCallback):
    """Saves whenever the run beats ``to_beat`` and itself, so that most trials write nothing.

    It must follow ``reporter`` in the Trainer's callbacks.
    """

    def __init__(
        self, trial: BaseTrial, reporter: CABOILCallback, path: Path, to_beat: float | None
    ) -> None:
        super().__init__(trial)
        self._reporter = reporter
        self._path = path
        self._to_beat = math.nan if to_beat is None else to_beat

    def _after_validation(self, trainer: Trainer) -> None:
        score = self._reporter.best_score
        # Saving is collective, and only rank 0 knows the study's best.
        if trainer.strategy.broadcast(self._improves(score, self._to_beat)):
            self._to_beat = score
            trainer.save_checkpoint(self._path)

    _after_epoch = _after_validation
