"""Keep the files of the best trial and of running ones, and no secrets in them."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import optuna
from lightning.pytorch import Callback, LightningModule, Trainer

from optuna_caboil.study import storage
from optuna_caboil.study.trials import best_trial
from optuna_caboil.tune.config.environment import unresolved


def trial_folder(folder: Path, number: int) -> Path:
    """For whatever the user's project writes in that trial."""
    return folder / f"trial-{number}"


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"trial-{number}.ckpt"


def remove_beaten(study: optuna.Study, folder: Path) -> None:
    trials = storage.all_trials(study)
    best = best_trial(study, trials)
    beaten = {trial.number for trial in trials if trial.state.is_finished() and trial is not best}
    remove_files(folder, beaten)


def remove_files(folder: Path, numbers: Collection[int]) -> None:
    for path in folder.glob("trial-*"):
        number = path.name.removeprefix("trial-").removesuffix(".ckpt")
        if number.isdecimal() and int(number) in numbers:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)


class SaveNoSecrets(Callback):
    """``save_hyperparameters()`` puts a constructor's arguments into every checkpoint."""

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        for key in checkpoint.keys() & {"hyper_parameters", "datamodule_hyper_parameters"}:
            checkpoint[key] = unresolved(checkpoint[key])
