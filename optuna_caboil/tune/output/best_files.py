"""``best.json`` and ``best.yaml``, which describe the answer at every moment of a search."""

import json
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial

from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.study import keys
from optuna_caboil.study.trials import params_of
from optuna_caboil.study.winner import front_trials
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.search.checkpoints import checkpoint_path, trial_folder
from optuna_caboil.tune.search.failures import describe
from optuna_caboil.tune.search.training import Training

CONFIG = "best.yaml"


class Winner(NamedTuple):
    """A trial, and the one run of it that the seed, checkpoint and test metrics all describe.

    Each member of a front is one.
    """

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
        """For a command, the folder with its output and whatever it saved."""
        if self.training.settings.task.is_command:
            return trial_folder(self.training.folder, self.run.number)
        return self.checkpoint

    def test_metrics(self, study: optuna.Study) -> dict[str, float] | None:
        """The study keeps them for other machines and later commands. None if it is untested."""
        known = dict(study.user_attrs.get(self._test_key, {}))
        metrics = known.pop("metrics", None)
        return metrics if known == self._identity() else None

    def store_test(self, study: optuna.Study, metrics: dict[str, float]) -> None:
        study.set_user_attr(self._test_key, self._identity() | {"metrics": metrics})

    @property
    def _test_key(self) -> str:
        has_front = self.training.settings.task.has_front
        return f"{keys.TEST}:{self.trial.number}" if has_front else keys.TEST

    def _identity(self) -> dict[str, int]:
        run = {} if self.run is self.trial else {"rerun": self.run.number}
        return {"trial": self.trial.number} | run


class CurrentFiles:
    """Keeps the files up with a running search. Each trial is exported once."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._described: list[int] = []
        self._records: dict[int, dict[str, Any]] = {}

    def update(self, study: optuna.Study) -> None:
        # Asked again after writing, or a slow worker could replace a better trial's files.
        while (numbers := [t.number for t in front_trials(study)]) != self._described:
            self._described = numbers
            try:
                self._write(study)
            except Exception as error:  # The search is worth more, and its end tries again.
                say_once(f"{CONFIG} could not be written ({describe(error)}).", topic=CONFIG)

    def _write(self, study: optuna.Study) -> None:
        training = self._training
        if not training.settings.task.has_front:
            (best,) = front_trials(study)
            write_best(study, training, Winner(best, best, training))
            return
        found = FrontAnswer(study)
        for trial in found.members:
            if trial.number not in self._records:
                winner = Winner(trial, trial, training)
                self._records[trial.number] = write_member(study, training, winner)
        write_front(training, found, self._records)


def write_best(
    study: optuna.Study, training: Training, winner: Winner, confirmed: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Returns what ``best.json`` holds."""
    task = training.settings.task
    record = {
        "trial": winner.trial.number,
        "params": params_of(winner.trial),
        "metric": task.metric,
        "value": confirmed["mean"] if confirmed else winner.trial.value,
        "checkpoint": _checkpoint(training, winner),
        "checkpoint_value": winner.run.value,
        **_other_metrics(study, winner),
        **({keys.CONFIRMED: confirmed} if confirmed else {}),
        **_export(training, winner, training.folder, "best"),
    }
    _write_json(training, record)
    return record


def write_member(study: optuna.Study, training: Training, winner: Winner) -> dict[str, Any]:
    """Write the files of a front's member, and return what ``best.json`` says of its run."""
    number, metrics = winner.trial.number, training.settings.task.metrics
    # Among the trial's files, so that it goes with them once the trial is beaten.
    folder = trial_folder(training.folder, number) / "export"
    return {
        "checkpoint": _checkpoint(training, winner),
        "checkpoint_values": dict(zip(metrics, winner.run.values, strict=True)),
        **_other_metrics(study, winner),
        "task": (folder / CONFIG).relative_to(training.folder).as_posix(),
        **_export(training, winner, folder, f"trial-{number}"),
    }


def write_front(
    training: Training, found: FrontAnswer, members: Mapping[int, dict[str, Any]]
) -> None:
    task = training.settings.task
    record = {
        "metric": task.metrics,
        "direction": task.directions,
        "trade": found.trade,
        "front": [found.described(trial) | members[trial.number] for trial in found.members],
        **({keys.CONFIRMED: found.confirmed} if found.confirmed else {}),
    }
    _write_json(training, record)


def _checkpoint(training: Training, winner: Winner) -> str | None:
    path = winner.checkpoint
    return path.relative_to(training.folder).as_posix() if path.exists() else None


def _other_metrics(study: optuna.Study, winner: Winner) -> dict[str, Any]:
    has_limits = bool(winner.training.settings.task.constraints)
    limited = {keys.CONSTRAINED: winner.run.user_attrs.get(keys.CONSTRAINED)} if has_limits else {}
    return {"test": winner.test_metrics(study) or {}, **limited}


def _export(training: Training, winner: Winner, folder: Path, suffix: str) -> dict[str, str]:
    """Write what trains it again. Returns the project's own command, if it has one."""
    settings, task = training.settings, training.settings.task
    folder.mkdir(parents=True, exist_ok=True)
    export = training.project.export(params_of(winner.trial), winner.seed, folder, settings.devices)
    name = f"{task.name}-{suffix}" if task.space.parameters else task.name
    _write(folder / CONFIG, OmegaConf.to_yaml(export.task | {"name": name, "seed": winner.seed}))
    for path, content in export.files.items():
        _write(path, content)
    return {"command": export.command} if export.command else {}


def _write_json(training: Training, record: dict[str, Any]) -> None:
    _write(training.folder / "best.json", json.dumps(record, indent=2) + "\n")


def _write(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(content, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
