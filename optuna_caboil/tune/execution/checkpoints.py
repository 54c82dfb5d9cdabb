"""Keep the files of the best trial and of running ones, and no others."""

import shutil
from pathlib import Path

import optuna

from optuna_caboil.study import storage
from optuna_caboil.study.trials import best_trial


def trial_folder(folder: Path, number: int) -> Path:
    """For whatever the user's project writes in that trial."""
    return folder / f"trial-{number}"


def checkpoint_path(folder: Path, number: int) -> Path:
    return folder / f"trial-{number}.ckpt"


def remove_beaten(study: optuna.Study, folder: Path) -> None:
    trials = storage.all_trials(study)
    best = best_trial(study, trials)
    beaten = {trial.number for trial in trials if trial.state.is_finished() and trial is not best}
    for path in folder.glob("trial-*"):
        number = path.name.removeprefix("trial-").removesuffix(".ckpt")
        if number.isdecimal() and int(number) in beaten:
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
