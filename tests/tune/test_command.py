"""The command line: its keys, its help, the built-in tasks and what gets installed."""

import importlib.util
import pickle
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import hydra
import numpy as np
import pytest
from optuna.distributions import FloatDistribution, IntDistribution

from optuna_caboil.study import keys
from optuna_caboil.tune.cli import main
from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.settings import read_settings

ROOT = Path(__file__).parents[2]


def settings_of(*overrides):
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        return read_settings(hydra.compose("config", ["task=fmnist", *overrides]))


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")


@pytest.mark.parametrize(
    ("overrides", "n_trials", "budget"),
    [
        ((), 40, None),
        (("budget=90",), None, 90),
        (("budget=45m",), None, 2700),
        (("timeout=8h",), None, None),
        (("budget=1.5h", "n_trials=7"), 7, 5400),
    ],
)
def test_limits(overrides, n_trials, budget):
    settings = settings_of(*overrides)
    assert (settings.n_trials, settings.budget) == (n_trials, budget)


@pytest.mark.parametrize(
    ("overrides", "sampler", "pruner"),
    [
        ((), "CABOILSampler", "CABOILPruner"),
        (("method=caboil",), "CABOILSampler", "NopPruner"),
        (("method=boil",), "BOILSampler", "NopPruner"),
        (("method=tpe",), "TPESampler", "MedianPruner"),
        (("method=gp",), "GPSampler", "NopPruner"),
        (("method=random",), "RandomSampler", "NopPruner"),
    ],
)
def test_methods(overrides, sampler, pruner):
    method = settings_of(*overrides).method
    assert type(method.sampler(0, 0)).__name__ == sampler
    assert type(method.pruner(10)).__name__ == pruner


def test_the_experiment_defaults_to_the_reference_protocol():
    settings = settings_of("method=caboil")
    assert settings.method.options == {"kappa": 1, "n_startup_trials": 3, "fidelity": "epochs"}
    assert (settings.task.keys.max_epochs, settings.task.keys.targets) == (10, [0.85, 0.88, 0.89])
    assert [parameter.distribution for parameter in settings.task.space.parameters] == [
        FloatDistribution(1e-4, 1e-1, log=True),
        IntDistribution(50, 400),
    ]


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("n_trails=3", "n_trails: unknown key. Did you mean 'n_trials'?"),
        ("n_trials=0", "n_trials: must be at least 1"),
        ("budget=soon", "budget: expected a positive time such as 90, 45m or 2h"),
        ("budget=-5", "budget: expected a positive time"),
        ("timeout=0", "timeout: expected a positive time"),
        ("checkpoint_every=0", "checkpoint_every: expected a positive time"),
        ("checkpoint_space=lots", "checkpoint_space: expected a size such as 500MB"),
        ("pause=maybe", "pause: expected true or false"),
        ("confirm=-1", "confirm: must be at least 0"),
        ("tolerance=-0.1", "tolerance: must be at least 0"),
        ("seed=-1", "seed: must be at least 0"),
        ("workers=two", "workers: expected a number"),
        ("devices=4096", "each of the 4096 needs a core"),
        ("task.trainer.accelerator=gpu", "needs 1 GPU, but 0 can be seen"),
        ("method=cabiol", "Did you mean 'caboil'?"),
        ("method.kapa=2", "method.kapa: unknown key. Did you mean 'kappa'?"),
        ("method.kappa=-1", "method.kappa: must be at least 0"),
        ("method.fidelity=steps", "method.fidelity: 'steps' is not known. Choose from: epochs"),
        ("wandb.mode=of", "wandb.mode: 'of' is not known"),
        ("task=modula", "Did you mean 'modular'?"),
        ("task=absent.yaml", "Cannot read the task file absent.yaml"),
        ("storage=studies.db", "storage: expected sqlite:///FILE or postgresql://"),
        ("storage=sqlite:///line.yaml", "file is not a database"),
        ("results_dir=line.yaml", "line.yaml"),
        ("seed=1,2", "--multirun"),
        ("line.yaml", "task=line.yaml"),
    ],
)
def test_a_bad_argument_is_named(project, argument, expected):
    task = project.task.read_bytes()
    assert expected in project.refuse(argument, defaults=("task=line.yaml", "method=caboil"))
    assert project.task.read_bytes() == task


def test_no_task(project):
    assert "task=FILE.yaml" in project.refuse(defaults=())


def test_a_failed_job_does_not_end_a_sweep(project):
    result = project.run("-m", "seed=-1,0", "n_trials=1")
    assert result.code == 1
    assert "seed: must be at least 0" in result.err
    assert project.states() == ["COMPLETE"]


def test_help_is_about_tuning_names_every_key_and_loads_no_torch():
    script = (
        "import atexit, sys; from optuna_caboil.tune.cli import main;"
        "atexit.register(lambda: print('torch' in sys.modules)); main(['--help'])"
    )
    out = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "caboil-tune task=modular" in out
    assert out.endswith("False\n")
    manual = (ROOT / "docs" / "reference.md").read_text()
    for key in conf_files.KEYS:
        assert key in out
        assert f"`{key}" in manual


def test_without_the_extra_it_says_which(monkeypatch):
    find_spec = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda n: None if n == "hydra" else find_spec(n)
    )
    with pytest.raises(SystemExit, match=r"pip install 'optuna-caboil\[tune\]'"):
        main([])


def test_every_folder_is_shipped_and_conf_only_inside_the_package():
    shipped = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    sources = [*ROOT.glob("optuna_caboil/**/*.py"), *ROOT.glob("lightning_modules/**/*.py")]
    folders = {path.parent.relative_to(ROOT).parts for path in sources}
    folders |= {
        ("optuna_caboil", *p.parent.relative_to(ROOT).parts) for p in ROOT.glob("conf/**/*.yaml")
    }
    assert set(shipped) == {".".join(parts) for parts in folders}


@pytest.mark.slow
def test_the_fashion_mnist_example(project, monkeypatch):
    if not Path("/usr/share/datasets/fashion-mnist").is_dir():
        pytest.skip("needs Debian's dataset-fashion-mnist")
    run_example("fmnist.py", monkeypatch, "trial_mode=true")

    study = project.study("sqlite:///results/trial_mode/studies.db")
    assert (study.user_attrs["task"], study.user_attrs["method"]) == ("fmnist", "caboil")
    assert study.best_value > 0.3
    assert study.user_attrs["test"]["metrics"]["test_acc"] > 0.3
    assert len(study.best_trial.system_attrs[keys.CONFUSION]["matrix"]) == 10


def test_missing_data_is_told_before_any_trial(project):
    message = project.refuse("task=fmnist", "task.datamodule.data_dir=nowhere")
    assert "apt install dataset-fashion-mnist" in message
    assert not Path("results").exists()


def test_the_modular_example(project, monkeypatch):
    run_example("modular.py", monkeypatch, "trial_mode=true")
    study = project.study("sqlite:///results/trial_mode/studies.db")
    assert study.user_attrs["method"] == "caboil_pruned"
    assert len(study.best_params) == 4


@pytest.mark.slow
def test_the_cifar10_example_on_files_in_its_format(project, monkeypatch):
    pixels = np.random.default_rng(0).integers(256, size=(2, 3072), dtype=np.uint8)
    for name in [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]:
        Path(name).write_bytes(pickle.dumps({"data": pixels, "labels": [0, 1]}))
    arguments = ("task.datamodule.data_dir=.", "task.max_epochs=1", "n_trials=1")
    run_example("cifar10.py", monkeypatch, *arguments)

    study = project.study()
    assert study.best_params["module.optimizer._target_"].startswith("torch.optim.")
    assert "test_acc" in study.user_attrs["test"]["metrics"]
