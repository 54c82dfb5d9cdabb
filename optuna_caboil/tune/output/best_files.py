"""``best.json`` and ``best.yaml``, which describe the answer at every moment of a search."""

import functools
import json
import uuid
from pathlib import Path
from typing import Any

import optuna
from omegaconf import OmegaConf
from optuna.trial import FrozenTrial

from optuna_caboil.analysis.front_answer import FrontAnswer
from optuna_caboil.study import keys, storage
from optuna_caboil.study.trials import params_of
from optuna_caboil.study.winner import front_trials, winner_of
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.search.checkpoints import checkpoint_path, trial_folder
from optuna_caboil.tune.search.failures import describe
from optuna_caboil.tune.search.training import Training


class Winner:
    """A trial, and the one run of it that the seed, checkpoint and test metrics all describe.

    Each member of a front is one. That run is the trial's own, unless a confirming one is given.
    """

    def __init__(
        self,
        study: optuna.Study,
        training: Training,
        trial: FrozenTrial,
        rerun: FrozenTrial | None = None,
    ) -> None:
        self._study, self._training, self._task = study, training, training.settings.task
        self.trial, self.run = trial, rerun or trial
        self._of_run = training.for_confirming() if rerun else training
        self._identity = {"trial": trial.number} | ({"rerun": rerun.number} if rerun else {})
        self._seed = self._of_run.seed_of(self.run)
        self.checkpoint = checkpoint_path(self._of_run.folder, self.run.number)
        # A command's folder has its output, and whatever it saved.
        folder = trial_folder(self._of_run.folder, self.run.number)
        self.files = folder if self._task.is_command else self.checkpoint
        self.task_file, self._test_key = training.folder / "best.yaml", keys.TEST
        if self._task.has_front:  # Among the trial's files, so that it goes with them.
            self.task_file = trial_folder(training.folder, trial.number) / "export" / "best.yaml"
            self._test_key = f"{keys.TEST}:{trial.number}"

    @property
    def test_metrics(self) -> dict[str, float] | None:
        """The study keeps them for other machines and later commands. None if it is untested."""
        known = dict(self._study.user_attrs.get(self._test_key, {}))
        metrics = known.pop("metrics", None)
        return metrics if known == self._identity else None

    def test(self) -> None:
        if self.test_metrics is None and self.checkpoint.exists():
            try:
                metrics = self._of_run.test(params_of(self.trial), self.run.number, self._seed)
            except Exception as error:
                say_once(f"Testing trial {self.trial.number} failed: {describe(error)}")
            else:
                self._study.set_user_attr(self._test_key, self._identity | {"metrics": metrics})

    @functools.cached_property
    def exported(self) -> dict[str, Any]:
        """Writes what trains it again, and gives what ``best.json`` says of its run."""
        training, task, folder = self._training, self._task, self.task_file.parent
        folder.mkdir(parents=True, exist_ok=True)
        params, devices = params_of(self.trial), training.settings.devices
        export = training.project.export(params, self._seed, folder, devices)
        suffix = f"-trial-{self.trial.number}" if task.has_front else "-best"
        name = task.name + suffix if task.space.parameters else task.name
        _write(self.task_file, OmegaConf.to_yaml(export.task | {"name": name, "seed": self._seed}))
        for path, content in export.files.items():
            _write(path, content)

        checkpoint = self.checkpoint.relative_to(training.folder).as_posix()
        record: dict[str, Any] = {"checkpoint": checkpoint if self.checkpoint.exists() else None}
        if task.has_front:
            record["checkpoint_values"] = dict(zip(task.metrics, self.run.values, strict=True))
            record["task"] = self.task_file.relative_to(training.folder).as_posix()
        else:
            record["checkpoint_value"] = self.run.value
        record["test"] = self.test_metrics or {}
        if task.constraints:
            record[keys.CONSTRAINED] = self.run.user_attrs.get(keys.CONSTRAINED)
        return record | ({"command": export.command} if export.command else {})


class CurrentFiles:
    """Keeps the files up with a running search. Each trial is exported once."""

    def __init__(self, training: Training) -> None:
        self._training = training
        self._described: list[int] = []
        self._winners: dict[int, Winner] = {}

    def update(self, study: optuna.Study) -> None:
        # Asked again after writing, or a slow command could replace a better trial's files.
        while (numbers := [trial.number for trial in front_trials(study)]) != self._described:
            self._described = numbers
            try:
                write_answer(study, self._training, self._winners)
            except Exception as error:  # The search is worth more, and its end tries again.
                say_once(f"best.yaml could not be written ({describe(error)}).", topic="best.yaml")


def write_answer(study: optuna.Study, training: Training, winners: dict[int, Winner]) -> None:
    """A trial that is not among ``winners`` is added to them, with its own run."""

    def exported(trial: FrozenTrial) -> dict[str, Any]:
        return winners.setdefault(trial.number, Winner(study, training, trial)).exported

    task, confirmed = training.settings.task, study.user_attrs.get(keys.CONFIRMED)
    record: dict[str, Any]
    if task.has_front:
        found = FrontAnswer(study)
        record = {"metric": task.metrics, "direction": task.directions, "trade": found.trade}
        record["front"] = [found.described(trial) | exported(trial) for trial in found.members]
        confirmed = found.confirmed
    else:
        best = winner_of(study, storage.all_trials(study))
        assert best is not None
        record = {"trial": best.number, "params": params_of(best), "metric": task.metric}
        record |= {"value": confirmed["mean"] if confirmed else best.value, **exported(best)}
    record |= {keys.CONFIRMED: confirmed} if confirmed else {}
    _write(training.folder / "best.json", json.dumps(record, indent=2) + "\n")


def _write(path: Path, content: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(content, encoding="utf-8")
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
