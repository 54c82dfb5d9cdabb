"""A run writes only to its own folder, whatever the kind of project and whatever writes."""

import shutil
from pathlib import Path
from unittest import mock

import pytest
import torch
import yaml
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.callbacks import ModelCheckpoint

from optuna_caboil.runner.outputs import redirect
from optuna_caboil.runner.protocol import Job
from optuna_caboil.runner.trial import LightningTrial
from optuna_caboil.runner.wrapping import for_trial
from tests.marks import slow_after_the_first
from tests.tune.test_projects import LICENCE, PROJECTS, files_outside_results

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")

WRITERS = """
import shutil
from pathlib import Path
from lightning.pytorch import Callback
from lightning.pytorch.plugins.io import TorchCheckpointIO

class Notes(Callback):
    def __init__(self, path: str, labels_file: str):
        self.journal = Path(path)
        self.journal.write_text(Path(labels_file).read_text())

class Mirror(TorchCheckpointIO):
    def __init__(self, mirror_dir: str):
        self.mirror_dir = mirror_dir

    def save_checkpoint(self, checkpoint, path, storage_options=None):
        super().save_checkpoint(checkpoint, path)
        shutil.copy(path, Path(self.mirror_dir, "mirrored.ckpt"))
"""
BEST = {"dirpath": "mine", "filename": "best", "enable_version_counter": False}


def trainer_in(kind):
    def node(path, /, **arguments):
        path = path if path.startswith("writers") else f"lightning.pytorch.{path}"
        if kind == "cli":
            return {"class_path": path, "init_args": arguments}
        return {"_target_": path, **arguments}

    return {
        "callbacks": [
            node("callbacks.ModelCheckpoint", **BEST, monitor="epoch"),
            node("callbacks.OnExceptionCheckpoint", dirpath="mine", filename="rescue"),
            node("callbacks.LearningRateMonitor"),
            node("callbacks.TQDMProgressBar"),
            node("writers.Notes", path="mine/notes.txt", labels_file="labels.txt"),
        ],
        "logger": node("loggers.CSVLogger", save_dir="mine"),
        "profiler": node("profilers.SimpleProfiler", dirpath="mine", filename="profile"),
        "plugins": [node("writers.Mirror", mirror_dir="mine")],
        "default_root_dir": "mine",
    }


@pytest.mark.parametrize(
    ("kind", "file", "section"),
    slow_after_the_first(
        [
            ("module", "line.yaml", "trainer"),
            ("cli", "fit.yaml", "trainer"),
            ("template", "configs/trainer/default.yaml", None),
        ]
    ),
)
def test_callbacks_loggers_profilers_and_plugins_leave_the_users_files_alone(
    project, monkeypatch, kind, file, section
):
    if kind != "module":
        shutil.copytree(PROJECTS / kind, project.folder, dirs_exist_ok=True)
        shutil.copy(PROJECTS / "regression.py", project.folder)
        Path("tune.yaml").replace(project.task)
        monkeypatch.setenv("DATA_LICENCE", LICENCE)
    config = yaml.safe_load(Path(file).read_text())
    trainer = trainer_in(kind)
    if kind == "template":  # Its main function builds these from sections of their own.
        callbacks = {f"callback_{at}": node for at, node in enumerate(trainer.pop("callbacks"))}
        Path("configs/callbacks/default.yaml").write_text(yaml.safe_dump(callbacks))
        Path("configs/logger/csv.yaml").write_text(yaml.safe_dump({"csv": trainer.pop("logger")}))
    (config.setdefault(section, {}) if section else config).update(trainer)
    Path(file).write_text(yaml.safe_dump(config))
    Path("writers.py").write_text(WRITERS)
    Path("labels.txt").write_text("cat dog")
    Path("mine").mkdir()
    for name in ("best.ckpt", "rescue.ckpt", "notes.txt", "mirrored.ckpt"):
        Path("mine", name).write_text("a week of work")
    before = files_outside_results()

    assert project.tune("n_trials=1").out.count("Trials override") == 1

    assert project.states() == ["COMPLETE"]
    assert before.items() <= files_outside_results().items()
    assert len(list(Path("mine").iterdir())) == 4
    (folder,) = Path("results").glob("*/trial-0")
    assert (folder / "files" / "notes.txt").read_text() == "cat dog"
    assert (folder / "mine" / "fit-profile.txt").exists()
    for name in ("mine/best.ckpt", "files/mine/mirrored.ckpt"):
        assert "state_dict" in torch.load(folder / name, weights_only=False)


def test_a_run_does_not_go_on_from_the_exception_checkpoint_of_another(project):
    rescue = "{_target_: lightning.pytorch.callbacks.OnExceptionCheckpoint, dirpath: rescue}"
    project.edit("metric:", f"trainer: {{callbacks: [{rescue}]}}\nmetric:")
    project.tune("task.module.accident=bug", "task.module.at=[0]", "n_trials=1")
    assert project.states() == ["FAIL", "COMPLETE"]
    assert list(project.study().trials[1].intermediate_values) == [1, 2, 3]
    assert not Path("rescue").exists()


def test_a_callback_that_the_module_adds_is_kept_apart_too(project):
    Path("adding.py").write_text(
        "import toy_model\nfrom lightning.pytorch.callbacks import ModelCheckpoint\n"
        "class Line(toy_model.Line):\n"
        "    def configure_callbacks(self): return ModelCheckpoint('mine', 'best')"
    )
    project.edit("toy_model.Line", "adding.Line")
    project.tune("n_trials=1")
    (folder,) = Path("results").glob("*/trial-0")
    assert list(Path().rglob("best.ckpt")) == [folder / "mine" / "best.ckpt"]


@pytest.mark.parametrize(
    ("arguments", "moved"),
    [
        ({"dirpath": "a/b", "filename": "{epoch}"}, {"dirpath": "b"}),
        ({"dirpath": None, "filename": "../best"}, {"filename": "files/best"}),
        ({"save_dir": Path("a"), "log_file": "log.txt"}, {"save_dir": "a"}),
        ({"dir_name": "traces"}, {"dir_name": "files/traces"}),
        ({"_out": "scores.csv"}, {"_out": "scores.csv"}),
        ({"save_path": "plots"}, {"save_path": "plots"}),
        ({"dirpath": "s3://bucket/run"}, {"dirpath": "run"}),
        ({"filename": "best-{loss:.2f}"}, {}),
        ({"data_dir": "data", "class_path": "a.b", "monitor": "val/loss.x"}, {}),
        ({"model_path": "openai/clip", "direction": "up", "output": "logits"}, {}),
        ({"teacher_path": "teacher.pt"}, {}),
    ],
)
def test_what_counts_as_a_place_to_write(tmp_path, monkeypatch, arguments, moved):
    monkeypatch.chdir(tmp_path)
    with Path("teacher.pt").open("wb") as file:
        file.truncate(10**8)
    callback, folder = Callback(), tmp_path / "results" / "trial-0"
    vars(callback).update(arguments)
    redirect([callback], folder)
    expected = {key: type(arguments[key])(folder / name) for key, name in moved.items()}
    assert vars(callback) == arguments | expected


@pytest.mark.parametrize(
    ("name", "is_typed", "is_used"),
    [
        ("last.ckpt", False, False),
        ("epoch=9-step=90.ckpt", False, False),
        ("epoch=9-step=90.ckpt", True, True),
        ("pretrained.ckpt", False, True),
    ],
)
def test_a_command_does_not_go_on_from_the_users_own_run_unasked(
    tmp_path, monkeypatch, name, is_typed, is_used
):
    folder, path = tmp_path / "results" / "trial-0", str(tmp_path / "checkpoints" / name)
    monkeypatch.setattr("sys.argv", ["train.py", *[f"--resume={path}"] * is_typed])
    redirect([ModelCheckpoint(tmp_path / "checkpoints")], folder)
    trainer, fit = Trainer(accelerator="cpu", logger=False), mock.Mock()
    LightningTrial(Job(folder=str(folder), metrics=["loss"])).fit(trainer, fit, {"ckpt_path": path})
    fit.assert_called_once_with(ckpt_path=path if is_used else None)


@pytest.mark.parametrize(
    ("step", "cluster"), [("3", "LightningEnvironment"), ("4", "SLURMEnvironment")]
)
def test_a_command_takes_slurms_ranks_only_if_it_has_its_own_srun(
    monkeypatch, tmp_path, step, cluster
):
    for name, value in {"NTASKS": "1", "JOB_NAME": "search", "STEP_ID": step}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    options = for_trial({"accelerator": "cpu"}, Job(folder=str(tmp_path), slurm_step="3"))
    environment = Trainer(**options)._accelerator_connector.cluster_environment
    assert type(environment).__name__ == cluster
