"""``best.json`` and ``best.yaml``, which describe the best trial at every moment of a search."""

import json
import sys
import uuid
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial

from optuna_caboil.study import keys
from optuna_caboil.study.table import best_trial
from optuna_caboil.study.trials import params_of
from optuna_caboil.tune.execution.checkpoints import checkpoint_path, trial_folder
from optuna_caboil.tune.execution.failures import describe
from optuna_caboil.tune.execution.training import Training
from optuna_caboil.tune.output.quiet import is_news
from optuna_caboil.tune.projects.project import CONSTRAINED, Export

CONFIG = "best.yaml"
_TEST = "test"  # A study user attribute.


class Winner(NamedTuple):
    """A trial, and the one run of it that the seed, checkpoint and test metrics all describe."""

    trial: FrozenTrial
    run: FrozenTrial  # The trial itself, or one of its confirming runs.
    training: Training  # Of that run.

    @property
    def seed(self) -> int:
        return self.training.seed_of(self.run)

    @property
    def checkpoint(self) -> Path:
        return checkpoint_path(self.training.folder, self.run.number)

    @property
    def files(self) -> Path:
        """A command leaves no checkpoint of ours, but its output and whatever it saved."""
        if self.training.settings.task.is_command:
            return trial_folder(self.training.folder, self.run.number)
        return self.checkpoint

    def test_metrics(self, study: optuna.Study) -> dict[str, float] | None:
        """The study keeps them for other machines and later commands. None if it is untested."""
        known = dict(study.user_attrs.get(_TEST, {}))
        metrics = known.pop("metrics", None)
        return metrics if known == self._identity() else None

    def store_test(self, study: optuna.Study, metrics: dict[str, float]) -> None:
        study.set_user_attr(_TEST, self._identity() | {"metrics": metrics})

    def _identity(self) -> dict[str, int]:
        rerun = {} if self.run is self.trial else {"rerun": self.run.number}
        return {"trial": self.trial.number} | rerun


def keep_current(study: optuna.Study, training: Training, written: int | None) -> int | None:
    """Write the files unless they describe the trial ``written``. Return the one that they do."""
    # Asked again after writing, or a slow worker could replace a better trial's files.
    while (best := best_trial(study)) is not None and best.number != written:
        written = best.number
        try:
            write_best(study, training, Winner(best, best, training))
        except Exception as error:  # The search is worth more, and its end tries again.
            if is_news(training.shown_warnings, CONFIG):
                print(f"{CONFIG} could not be written ({describe(error)}).", file=sys.stderr)
    return written


def write_best(
    study: optuna.Study, training: Training, winner: Winner, confirmed: dict[str, Any] | None = None
) -> Export:
    settings, task, folder = training.settings, training.settings.task, training.folder
    params, checkpoint = params_of(winner.trial), winner.checkpoint
    folder.mkdir(parents=True, exist_ok=True)
    export = training.project.export(params, winner.seed, folder, settings.devices)
    name = f"{task.name}-best" if task.space.parameters else task.name
    _write(folder / CONFIG, OmegaConf.to_yaml(export.task | {"name": name, "seed": winner.seed}))
    for path, content in export.files.items():
        _write(path, content)
    record = {
        "trial": winner.trial.number,
        "params": params,
        "metric": task.metric,
        "value": confirmed["mean"] if confirmed else winner.trial.value,
        "checkpoint": checkpoint.relative_to(folder).as_posix() if checkpoint.exists() else None,
        "checkpoint_value": winner.run.value,
        "test": winner.test_metrics(study) or {},
        **({CONSTRAINED: winner.run.user_attrs.get(CONSTRAINED)} if task.constraints else {}),
        **({keys.CONFIRMED: confirmed} if confirmed else {}),
        **({"command": export.command} if export.command else {}),
    }
    _write(folder / "best.json", json.dumps(record, indent=2) + "\n")
    return export


def _write(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(content, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
