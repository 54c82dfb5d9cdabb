"""Real LightningCLI and Hydra projects, tuned from their own configs."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch

PROJECTS = Path(__file__).with_name("projects")
LICENCE = "k3y-0f-the-data"
BOTH = pytest.mark.parametrize("own", ["cli", "template"], indirect=True)

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def own(request, project, monkeypatch):
    """The user's folder, holding the project of this name."""
    shutil.copytree(PROJECTS / request.param, project.folder, dirs_exist_ok=True)
    shutil.copy(PROJECTS / "regression.py", project.folder)
    (project.folder / "tune.yaml").replace(project.task)
    monkeypatch.setenv("DATA_LICENCE", LICENCE)
    return project


def edit(path, old, new):
    assert old in Path(path).read_text()
    Path(path).write_text(Path(path).read_text().replace(old, new))


def files_outside_results():
    files = (path for path in Path().rglob("*") if path.is_file())
    return {p: p.read_bytes() for p in files if not {"results", "__pycache__"} & set(p.parts)}


@pytest.mark.slow
@BOTH
def test_a_resumed_winner_gets_the_same_curve_through_the_projects_own_entry_point(own, pause_at):
    pause_at(2)
    before = files_outside_results()
    result = own.tune("method=caboil_pruned", "baseline=false", "n_trials=2", "pause=true")

    assert files_outside_results() == before
    assert result.out.count("Trials override") == 1
    assert "test/loss" in result.out
    assert LICENCE not in result.out + result.err
    assert own.files_holding(LICENCE) == []
    command = result.line("In your project")
    assert json.loads(next(Path("results").glob("*/best.json")).read_text())["command"] == command

    python, *arguments = shlex.split(command)
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert (python, done.returncode) == ("python", 0), done.stderr
    (log,) = Path("logs").rglob("metrics.csv")
    assert list(own.study().best_trial.intermediate_values) == [3, 4]
    assert len(list(Path("results").glob("*/trial-1/checkpoints/*"))) == 1  # ModelCheckpoint's.
    curve = list(own.best_curve().values())
    assert len(curve) == 4
    assert pd.read_csv(log)["val/loss"].dropna().tolist() == pytest.approx(curve, rel=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "more", "values"),
    [
        (
            "cli",
            "optimizer: [Adam, SGD]\n  model.width: [2]\n  data.batch_size: [4]",
            {"optimizer": "SGD", "optimizer.init_args.lr": 0.01, "data.batch_size": 8}
            | {"model.width": 4, "model.init_args.width": 4},
        ),
        (
            "template",
            "+model.optimizer.momentum: [0.5]\n  +data.batch_size: [4]",
            {"model": "sgd", "model.optimizer.lr": 0.01}
            | {"+model.optimizer.momentum": 0, "+data.batch_size": 8},
        ),
    ],
    indirect=["own"],
)
def test_the_baseline_is_the_project_as_written_and_its_code_is_watched(own, more, values):
    own.edit("search_space:", f"search_space:\n  {more}")
    if "+data.batch_size" in values:
        own.edit("choice(sgd, adam)", "[sgd]")
    else:
        own.edit("[8, 16]", "[8]")
    arguments = ("baseline=true", "n_trials=1", "task.seed=3")
    own.tune(*arguments)
    (baseline,) = own.study().trials
    assert baseline.user_attrs["baseline"] == values

    edit("regression.py", "Dropout(0.1)", "Dropout(p=0.1)")
    assert " ran: regression.py. A new study begins." in own.tune(*arguments).out

    own.task.write_text(own.task.read_text().partition("search_space")[0])
    own.tune(*arguments)
    assert own.studies()[-1].trials[0].intermediate_values == baseline.intermediate_values


@pytest.mark.slow
@BOTH
def test_best_yaml_trains_and_the_study_goes_on_after_the_project_is_moved(own, monkeypatch):
    best = own.tune("n_trials=1").line("Train again").removeprefix("caboil-tune task=")
    moved = own.folder.rename(own.folder.with_name("moved"))
    monkeypatch.chdir(moved)
    os.environ.pop("PROJECT_ROOT", None)
    own.tune()
    assert own.states() == ["COMPLETE"] * 2

    curve = own.study().best_trial.intermediate_values
    monkeypatch.chdir(moved.parent)
    own.tune(f"task=moved/{best}", defaults=())
    assert own.study().best_trial.intermediate_values == curve


@pytest.mark.slow
@BOTH
def test_other_processes_load_it_the_sampler_sets_its_epochs_and_an_edit_begins_a_new_study(own):
    own.tune("method=caboil", "workers=2")
    assert own.states() == ["COMPLETE"] * 2
    assert all(len(t.intermediate_values) == t.params["epochs"] for t in own.study().trials)

    edit("fit.yaml" if Path("fit.yaml").exists() else "configs/data/sums.yaml", "es: 5", "es: 6")
    assert "has changed" in own.tune("method=caboil", "n_trials=1").out
    assert len(own.studies()) == 2


@pytest.mark.slow
@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_config_group_is_a_choice(own):
    own.edit("tag(log, interval(1e-2, 0.5))", "[0.1]")
    own.tune("n_trials=6", "task.seed=1")
    scores = {(trial.params["model"], trial.value) for trial in own.study().trials}
    assert sorted(model for model, _ in scores) == ["adam", "sgd"]
    assert len({score for _, score in scores}) == 2


@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_several_configs_merge_and_need_no_script(own):
    Path("main.py").unlink()
    edit("fit.yaml", "token: ${oc.env:DATA_LICENCE}", "features: 3")
    edit("fit.yaml", "data:\n  features: 5", "data: {class_path: regression.Sums}")
    Path("short.yaml").write_text("trainer: {max_epochs: 2}")
    own.edit("fit.yaml", "[fit.yaml, short.yaml]")
    assert "Tuning fit.yaml, short.yaml" in own.tune("n_trials=1").out
    assert [list(trial.intermediate_values) for trial in own.study().trials] == [[1, 2]]


@pytest.mark.slow
@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_a_link_made_on_instantiation_holds_and_its_target_cannot_be_searched(own):
    edit("main.py", 'args.features")', 'args.features", apply_on="instantiate")')
    own.tune()
    assert own.states() == ["COMPLETE"] * 2
    own.edit("args.width", "args.features")
    assert "features: is set by the script's link_arguments" in own.refuse()


@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_secret_deep_in_the_hyperparameters_is_not_saved(own, monkeypatch):
    monkeypatch.setenv("TOKENIZER", "tanh-net")
    edit("configs/model/adam.yaml", "hub:", "hub:\n  name: tanh-net")
    own.edit("choice(sgd, adam)", "[adam]")
    own.tune("n_trials=1")
    assert own.files_holding(LICENCE) == []
    saved = torch.load(own.files_holding("tanh-net")[0], weights_only=False)["hyper_parameters"]
    assert saved["hub"]["token"] == LICENCE  # Read from the environment again.


@pytest.mark.slow
@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_trials_neither_build_the_projects_logger_nor_touch_its_crash_checkpoint(own):
    Path("remote.py").write_text(
        "from lightning.pytorch.loggers import CSVLogger\n"
        "class Logger(CSVLogger):\n"
        "    def __init__(self, save_dir: str): raise OSError('a remote run has begun')"
    )
    edit("fit.yaml", "lightning.pytorch.loggers.CSVLogger", "remote.Logger")
    rescue = (
        "{class_path: lightning.pytorch.callbacks.OnExceptionCheckpoint, init_args: {dirpath: .}}"
    )
    edit("fit.yaml", "  callbacks:", f"  callbacks:\n    - {rescue}")
    Path("on_exception.ckpt").write_text("days of training")
    before = files_outside_results()
    own.tune()
    assert own.states() == ["COMPLETE"] * 2
    assert files_outside_results() == before


@pytest.mark.slow
@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_a_script_in_a_package_is_found_and_one_for_another_job_is_not_run(own):
    Path("fetch.py").write_text("from jsonargparse import CLI\nCLI(lambda: open('ran', 'x'))")
    Path("kit").mkdir()
    Path("main.py").rename("kit/main.py")
    Path("kit/data.py").write_text("from regression import Sums")
    edit("kit/main.py", "from regression", "from .data")
    assert own.tune().line("In your project").startswith("python -m kit.main fit -c ")
    assert not Path("ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_script_may_hold_a_dataclass_and_a_bad_corner_costs_only_its_trials(own):
    structured = "import dataclasses\n@dataclasses.dataclass\nclass Config:\n    size: int = 1"
    edit(
        "src/train.py", "import os", f"from __future__ import annotations\n{structured}\nimport os"
    )
    own.edit("search_space:", "search_space:\n  model.width: range(-1, 99)")
    own.tune()
    assert "COMPLETE" in own.states()


@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_what_a_hydra_projects_main_function_does_is_part_of_each_trial(own):
    edit("src/train.py", "    callbacks =", "    model.hparams.width = 77\n    callbacks =")
    edit("src/train.py", "cfg.ckpt_path)", "cfg.ckpt_path)\n    trainer.test(model, data, 'best')")
    own.edit("choice(sgd, adam)", "[sgd]")
    own.tune("n_trials=1", "task.metric=val/width")
    assert own.study().best_trial.intermediate_values == dict.fromkeys([1, 2, 3, 4], 77)


@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_hydra_config_needs_no_script(own):
    shutil.rmtree("src")
    own.edit("choice(sgd, adam)", "[sgd]")
    assert "test/loss" in own.tune("n_trials=1").out


def test_a_sweep_over_two_projects_trains_the_code_of_each(project):
    for name, start in (("a", "- 3"), ("b", "- 3000")):
        Path(name).mkdir()
        Path(name, "net.py").write_text(Path("toy_model.py").read_text().replace("- 3", start))
        Path(name, f"{name}.yaml").write_text(project.task.read_text().replace("toy_model", "net"))
    project.tune("-m", "task=a/a.yaml,b/b.yaml")
    first, second = sorted(project.studies(), key=lambda study: study.study_name)
    assert 1000 * first.best_value < second.best_value


@pytest.mark.parametrize(
    ("own", "file", "old", "new", "expected"),
    [
        ("cli", "line.yaml", "args.width", "args.widht", ["init_args.widht", "fit.yaml", "width"]),
        ("cli", "line.yaml", "args.width", "args.features", ["features: is set by the script's"]),
        ("cli", "line.yaml", "init_args.width", "features", ["features: is set by the script's"]),
        ("cli", "line.yaml", "optimizer.", "optimiser.", ["search_space.optimiser", "fit.yaml"]),
        ("cli", "line.yaml", "[8, 16]", "[8, wide]", ["search_space.model.init_args.width"]),
        ("cli", "line.yaml", "fit.yaml", "fat.yaml", ["lightning_cli", "no file fat.yaml"]),
        ("cli", "fit.yaml", "max_epochs", "max_epocs", ["lightning_cli: fit.yaml", "max_epocs"]),
        ("cli", "fit.yaml", "DATA_LICENCE", "UNSET", ["lightning_cli: fit.yaml", "UNSET"]),
        ("cli", "line.yaml", "metric:", "max_epochs: 2\nmetric:", ["max_epochs: does not go"]),
        ("template", "line.yaml", ".lr", ".rl", ["search_space.model.optimizer.rl", "train.yaml"]),
        ("template", "line.yaml", ".lr", ".lrr", ["Did you mean 'model.optimizer.lr'?"]),
        ("template", "line.yaml", "adam", "adan", ["search_space.model:", "train.yaml", "adan"]),
        ("template", "line.yaml", "=small", "=smal", ["train.yaml", "experiment/smal"]),
        ("template", "configs/train.yaml", ": sums", ": sum", ["train.yaml", "data/sum"]),
        ("template", "configs/model/adam.yaml", "DATA_LICENCE", "UNSET", ["model.token", "UNSET"]),
    ],
    indirect=["own"],
)
def test_a_mistake_names_the_file_and_the_key_before_any_training(own, file, old, new, expected):
    edit(file, old, new)
    message = own.refuse()
    assert [part for part in ["line.yaml", *expected] if part not in message] == [], message
    assert not Path("results/studies.db").exists()
