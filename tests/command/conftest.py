import functools
import gc
import json
import math
import os
import shlex
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import hydra
import optuna
import psutil
import pytest
import yaml

from optuna_caboil.tune.cli import main
from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.settings import read_settings
from optuna_caboil.tune.config.task import read_task
from optuna_caboil.tune.config.task_file import read_task_file
from optuna_caboil.tune.search.sources import Sources
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.tasks import open_project
from optuna_caboil.tune.trial import run as trial_run
from optuna_caboil.tune.trial.fixed_files import FixedFiles
from optuna_caboil.tune.trial.launcher import Launcher
from optuna_caboil.tune.trial.run import TrialRun

PYTHON = f"{shlex.quote(sys.executable)} -S"
TASK = {
    "command": f"{PYTHON} train.py",
    "metric": "val_loss",
    "direction": "minimize",
    "search_space": {"lr": {"type": "loguniform", "low": 1e-3, "high": 1.0}},
}
# Every script begins so, and leaves a line for each of its runs.
PRELUDE = """\
import json, os, signal, sys, time
with open("calls", "a") as calls:
    calls.write(json.dumps(sys.argv[1:]) + "\\n")
given = dict(word[2:].split("=", 1) for word in sys.argv if word[:2] == "--" and "=" in word)
"""
QUADRATIC = """
for epoch in (1, 2, 3):
    print("val_loss:", (float(given.get("lr", 2)) - 0.1) ** 2 + 1 / epoch)
"""


class Folder:
    """A user's folder, with a script and its task."""

    def __init__(self, path, capfd):
        self.path, self._capfd = path, capfd
        self.task_file = path / "tune.yaml"
        self.script(QUADRATIC)
        self.task()

    def script(self, code):
        (self.path / "train.py").write_text(PRELUDE + code, encoding="utf-8")

    def task(self, arguments="", **keys):
        task = TASK | {"command": f"{TASK['command']} {arguments}"} | keys
        self.task_file.write_text(yaml.safe_dump(task, sort_keys=False))

    def calls(self):
        return [json.loads(line) for line in (self.path / "calls").read_text().splitlines()]

    def project(self):
        project = open_project(read_task(read_task_file(self.task_file)), None)
        project.check()
        return project

    def train(self, params=None, pruner=None, is_smoke_test=False):
        """One run in the folder ``run``, in a study of its own. Raises the error that fails it."""
        project = self.project()
        settings = replace(
            _usual_settings(), task=project.task, trial_mode=is_smoke_test, results_dir=self.path
        )
        spec, sources = replace(project.check(), seed=7), Sources(settings, ())
        files = FixedFiles(self.path, is_alone=True)
        setup = (settings, project, spec, sources, files, Launcher(), "cpu", math.inf)
        training = Training(*setup, database=None, folder=self.path)
        pruner = pruner or optuna.pruners.NopPruner()
        study = optuna.create_study(directions=project.task.directions, pruner=pruner)
        pruning = SimpleNamespace(pauses=False, settle=lambda steps: steps, update=lambda: None)
        trial = study.ask()
        with mock.patch.object(trial_run, "trial_folder", return_value=self.path / "run"):
            run = TrialRun(trial, study.trials[0], params or {}, training, pruning, [], id)
        *_, gone = (run.take(news) or news for news in run.attempt.follow(0))
        state, scores, error = run.end(gone)
        if error is not None:
            raise error
        return study.tell(trial, scores, state)

    def tune(self, *arguments, code=0):
        """What the command prints."""
        status = 0
        try:
            main(arguments, defaults=("task=tune.yaml", "method=random", "n_trials=3"))
        except SystemExit as stop:
            status = stop.code
        printed = "".join(self._capfd.readouterr())
        assert status == code, printed
        assert "Traceback (most" not in printed or code
        return printed

    def start(self, *arguments, **options):
        command = [sys.executable, "-m", "optuna_caboil.tune", "task=tune.yaml", "method=random"]
        return subprocess.Popen([*command, *arguments], **options)

    def studies(self):
        storage = "sqlite:///results/studies.db"
        names = optuna.get_all_study_names(storage)
        return [optuna.load_study(study_name=name, storage=storage) for name in names]

    def best(self):
        (path,) = Path("results").glob("tune-????????-*/best.json")
        return json.loads(path.read_text())

    def pids(self):
        return [int(path.name[4:]) for path in self.path.glob("pid-*")]


@functools.cache
def _usual_settings():
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        return read_settings(hydra.compose("config", ["task=modular"]))


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_until(is_so):
    deadline = time.monotonic() + 120
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.fixture
def folder(tmp_path, monkeypatch, capfd):
    path = tmp_path / "my prójèct"
    path.mkdir()
    monkeypatch.chdir(path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    monkeypatch.setattr(gc, "unfreeze", lambda: None)  # Or each search would walk the libraries.
    environment = dict(os.environ)
    yield Folder(path, capfd)
    os.environ.clear()  # The application passes secrets through the environment.
    os.environ.update(environment)
