import functools
import gc
import logging
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import optuna
import pytest
import sqlalchemy
import wandb

from optuna_caboil.policy import stop
from optuna_caboil.study.trials import history_of
from optuna_caboil.study.winner import best_trial
from optuna_caboil.tune.cli import main
from optuna_caboil.tune.trial.judge import Judge
from tests.lightning import forked
from tests.tune import servers
from tests.tune.forked_runner import forked_runner  # noqa: F401  (A fixture.)

forked.CONTEXT.set_forkserver_preload(
    [
        *forked.PRELOADED,
        "optuna_caboil.tune.search.loop",
        "optuna_caboil.adapters.samplers",
        "psycopg",
        "lightning.pytorch.cli",
    ]
)

PROJECT_FOLDER = "my prójèct"
TASK = """\
module:
  _target_: toy_model.Line
datamodule:
  _target_: toy_model.Points
  batch_size: 8
metric: val_loss
direction: minimize
max_epochs: 3
search_space:
  module.lr: {type: loguniform, low: 1e-3, high: 0.5}
"""


@dataclass
class Result:
    code: int
    out: str
    err: str

    def line(self, label):
        """What the summary prints after this label."""
        (line,) = (line for line in self.out.splitlines() if line.startswith(label))
        return line.removeprefix(label).strip()


class Project:
    """A user's folder, with a model and a task file, in which the command is run."""

    def __init__(self, folder, capfd):
        self.folder = folder
        self.task = folder / "line.yaml"
        self._capfd = capfd
        self._storage = functools.cache(_open_storage)
        shutil.copy(Path(__file__).with_name("toy_model.py"), folder)
        self.task.write_text(TASK)

    def edit(self, old, new):
        assert old in self.task.read_text()
        self.task.write_text(self.task.read_text().replace(old, new))

    def shake(self):
        """Four epochs of four batches, with a curve that any lost state would change."""
        self.edit("toy_model.Line", "toy_model.Shaky")
        self.edit("toy_model.Points\n  batch_size: 8", "toy_model.Shuffled\n  batch_size: 2")
        self.edit("max_epochs: 3", "max_epochs: 4")

    def stop(self, *fits):
        """Have our pruner stop the fits with these numbers."""
        self.edit("toy_model.Line", f"toy_model.Stopped\n  stopped: {list(fits)}")

    def pause_first_runs(self):
        """Have it stop every run that it may until one has finished, so that one must go on."""
        self.edit("toy_model.Line", "toy_model.Paused")

    def run(self, *arguments, defaults=("task=line.yaml", "method=random", "n_trials=2")):
        code = 0
        try:
            main(arguments, defaults=defaults)
        except SystemExit as ending:
            code = ending.code
        return Result(code, *self._capfd.readouterr())

    def tune(self, *arguments, **options):
        result = self.run(*arguments, **options)
        assert result.code == 0, result.err
        return result

    def refuse(self, *arguments, **options):
        """The message of a command that must fail briefly."""
        result = self.run(*arguments, **options)
        assert result.code == 1
        assert "Traceback" not in result.err
        message = result.err[result.err.index("Error: ") :]
        assert len(message.splitlines()) <= 6
        return message

    def spawn(self, *arguments, launcher=()):
        command = [sys.executable, *launcher, "-m", "optuna_caboil.tune", "task=line.yaml"]
        done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=500)
        return Result(done.returncode, done.stdout, done.stderr)

    def studies(self, url="sqlite:///results/studies.db"):
        storage = self._storage(url, Path.cwd())
        names = optuna.get_all_study_names(storage)
        return [optuna.load_study(study_name=name, storage=storage) for name in names]

    def study(self, *storage):
        (study,) = self.studies(*storage)
        return study

    def states(self, *storage):
        return [trial.state.name for trial in self.study(*storage).trials]

    def best_curve(self, study=None):
        study = study or self.study()
        return history_of(study, best_trial(study)).reports

    def curve_of_best_yaml(self, *arguments):
        """What the answer's configuration reports when it is trained in one go."""
        (config,) = Path("results").glob("*/best.yaml")
        self.tune(f"task={config}", "results_dir=unbroken", *arguments, defaults=())
        return self.best_curve(self.study("sqlite:///unbroken/studies.db"))

    def trained_twice(self, rank=0):
        """The rate, the epoch and the batch of each training step that was repeated."""
        counts = Counter((self.folder / f"trained-{rank}").read_text().splitlines())
        return [step for step, count in counts.items() if count > 1]

    def trainers(self):
        """The processes that have trained."""
        return {int(path.name) for path in (self.folder / "pids").iterdir()}

    def survivors(self):
        deadline = time.monotonic() + 60
        while (alive := list(filter(_is_alive, self.trainers()))) and time.monotonic() < deadline:
            time.sleep(0.1)
        return alive

    def files_holding(self, secret):
        files = (path for path in (self.folder / "results").rglob("*") if path.is_file())
        return [path for path in files if secret.encode() in path.read_bytes()]


def _open_storage(url, _folder):
    """It keeps its compiled statements, but no connection that a command could meet."""
    return optuna.storages.RDBStorage(url, engine_kwargs={"poolclass": sqlalchemy.NullPool})


def _is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True)
    return state.stdout.strip()[:1] not in ("", "Z")


def first_runs_stopped():
    """Our pruner stops every run that it may, until one has finished."""
    return mock.patch.object(stop, "reason_to_stop", _heeding(lambda run: "pause"))


def _heeding(wish_of):
    rule = stop.reason_to_stop

    def reason_to_stop(endings, run, settings):
        if wish_of(run) == "stop":
            return "it is chosen"
        if wish_of(run) == "pause" and not endings.runs.finished and not run.is_exempt:
            return "it is one of the first"
        return rule(endings, run, settings)

    return reason_to_stop


def _wish_of_toy_model(run):
    path = Path(f"wish-trial-{run.number}")
    return path.read_text() if path.exists() else ""


@pytest.fixture(autouse=True, scope="session")
def _libraries_stay_frozen():
    """Or each command would spend most of a second looking for garbage among their objects."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gc, "unfreeze", lambda: None)
        yield


@pytest.fixture
def project(tmp_path, monkeypatch, capfd, forked_runner):  # noqa: F811
    """Its runners are forked. Those of ``spawn`` are new interpreters, as in use."""
    folder = tmp_path / PROJECT_FOLDER
    folder.mkdir()
    monkeypatch.chdir(folder)
    # Python would miss an edit of the same length that is made within a second.
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setenv("TEST_SEARCH_PID", str(os.getpid()))
    monkeypatch.setattr(stop, "reason_to_stop", _heeding(_wish_of_toy_model))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    # A sweep of Hydra's redirects messages for good.
    monkeypatch.setattr(logging.root, "handlers", list(logging.root.handlers))
    environment = dict(os.environ)
    yield Project(folder, capfd)
    # The application passes passwords through the environment.
    os.environ.clear()
    os.environ.update(environment)


@pytest.fixture
def pause_at(monkeypatch):
    """Stop trial 0 of a search at this step, and no other trial."""

    def choose(wanted):
        def should_stop(judge, metrics):
            trial = judge._trial
            return trial.number == 0 and bool(trial.params) and judge.last_step == wanted

        monkeypatch.setattr(Judge, "should_stop", should_stop)

    return choose


@pytest.fixture
def tpe_stops_every_run(monkeypatch):
    monkeypatch.setattr(optuna.pruners.MedianPruner, "prune", lambda *_: True)


@pytest.fixture(scope="session")
def postgres():
    with servers.postgres() as server:
        yield server


@pytest.fixture
def private_wandb(tmp_path, monkeypatch):
    # Inside the results, so that searches for a secret read wandb's own files too.
    home = tmp_path / PROJECT_FOLDER / "results" / "home"
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(home))
    yield
    wandb.teardown()
