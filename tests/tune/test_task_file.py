"""Task files as people write them, and what they are told about their mistakes."""

import re
import sys
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from optuna_caboil.tune.task import read_task
from optuna_caboil.tune.task_file import read_task_file

RANGE = "{type: loguniform, low: 1e-3, high: 0.5}"


def load(path):
    return read_task(read_task_file(Path(path)))


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (RANGE, FloatDistribution(1e-3, 0.5, log=True)),
        ("{type: LogUniform, low: '1e-4', high: \"1\"}", FloatDistribution(1e-4, 1, log=True)),
        ("{type: log_uniform, low: 1E-4, high: 1e2}", FloatDistribution(1e-4, 100, log=True)),
        ("{type: float, low: 1e-4, high: 1, log: true}", FloatDistribution(1e-4, 1, log=True)),
        ("{type: Uniform, low: 0, high: 1, step: 0.25}", FloatDistribution(0, 1, step=0.25)),
        ("{type: int, low: 8, high: 1e3, log: yes}", IntDistribution(8, 1000, log=True)),
        ("{type: int, low: 0, high: 10, step: 5}", IntDistribution(0, 10, step=5)),
        ("{choices: ['1e-4', 1e-3, null]}", CategoricalDistribution([1e-4, 1e-3, None])),
        ("[a, b]", CategoricalDistribution(["a", "b"])),
    ],
)
def test_each_kind_of_range(project, spec, expected):
    project.edit(RANGE, spec)
    trial = optuna.create_study().ask()
    load(project.task).space.suggest(trial)
    assert trial.distributions == {"module.lr": expected}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_any_editor_gives_the_same_task(project, encoding, newline):
    other = Path("tâche à moi.yml")
    other.write_text(f"# é\n{project.task.read_text()}", encoding=encoding, newline=newline)
    assert load(other).fingerprint == load(project.task).fingerprint


def test_a_task_elsewhere_finds_the_code_beside_it(project):
    folder = Path("mes modèles, v2")
    folder.mkdir()
    code = Path("toy_model.py").read_text().replace("lightning.pytorch", "pytorch_lightning")
    (folder / "older_model.py").write_text(code)
    task = project.task.read_text().replace("toy_model", "older_model")
    (folder / "tâche (1).yaml").write_text(task, encoding="utf-8-sig", newline="\r\n")

    project.tune(f"task={folder / 'tâche (1).yaml'}")

    assert project.study().user_attrs["task"] == "tâche (1)"
    assert project.states() == ["COMPLETE", "COMPLETE"]
    assert sys.modules["older_model"].LightningModule.__module__.startswith("lightning.pytorch")


def test_conditions_structured_choices_and_every_section(project):
    project.edit(
        "search_space:\n",
        """search_space:
  module.momentum: {type: float, low: 0, high: 0.9, when: {module.optimizer: [sgd]}}
  module.optimizer: [sgd, adam]
  module.shape: {choices: [[1, 2], {a: 3}]}
  datamodule:
    batch_size: {type: int, low: 2, high: 8, step: 2}
  trainer.gradient_clip_val: {type: float, low: 1, high: 2}
""",
    )
    project.tune("n_trials=6")

    task, trials = load(project.task), project.study().trials
    assert {trial.params["module.optimizer"] for trial in trials} == {"sgd", "adam"}
    for trial in trials:
        config = task.resolved_at(trial.params)
        assert ("momentum" in config["module"]) == (config["module"]["optimizer"] == "sgd")
        assert config["module"]["shape"] in ([1, 2], {"a": 3})
        assert config["datamodule"]["batch_size"] == trial.params["datamodule.batch_size"]
        assert config["trainer"] == {"gradient_clip_val": trial.params["trainer.gradient_clip_val"]}


def test_an_interpolation_follows_the_searched_value(project):
    project.edit("  batch_size: 8", "  batch_size: ${task.module.lr}")
    assert load(project.task).resolved_at({"module.lr": 4})["datamodule"]["batch_size"] == 4


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("metric:", "metrik:", "metrik: unknown key. Did you mean 'metric'?"),
        ("direction: minimize\n", "", "direction: is missing"),
        ("minimize", "minimze", "direction: 'minimze' is not known. Did you mean 'minimize'?"),
        ("max_epochs: 3", "max_epochs: 0", "max_epochs: must be at least 1"),
        ("max_epochs: 3", "max_epochs: 2.5", "max_epochs: expected a whole number"),
        ("  batch_size:", "  batchsize:", "datamodule.batchsize: toy_model.Points has no such"),
        ("size: 8", "size: '8'", "datamodule.batch_size: is the text '8', not a number"),
        ("module.lr:", "module.lrr:", "search_space.module.lrr: toy_model.Line has no such"),
        ("module.lr:", "module.note:", "module.lr: is missing, and toy_model.Line needs it"),
        ("module.lr:", "modul.lr:", "search_space.modul: unknown key. Did you mean 'module'?"),
        ("model.Line", "model.Lin", "module._target_: toy_model has no 'Lin'. Did you mean 'Line'"),
        ("toy_model.Line", "absent.Line", "module._target_: cannot import absent.Line"),
        ("toy_model.Line", "broken.Line", "module._target_: importing broken failed: Module"),
        ("_target_: toy_model.Line", "note: 1", "module._target_: is missing"),
        ("toy_model.Points", "collections.Counter", "datamodule._target_: Counter is not a"),
        ("metric:", "predict: toy_model.guess\nmetric:", "predict: toy_model has no 'guess'"),
        ("metric:", "trainer: {precison: 32}\nmetric:", "Did you mean 'precision'?"),
        ("metric:", "trainer: {precision: 7}\nmetric:", "trainer: ValueError: Precision"),
        ("metric:", "trainer: {devices: 2}\nmetric:", "trainer.devices: give devices=N"),
        ("low: 1e-3", "low: 2", "search_space.module.lr: low (2) is above high (0.5)"),
        ("low: 1e-3", "low: 0", "search_space.module.lr.low: a log range must start above 0"),
        ("low: 1e-3", "low: '0,1'", "search_space.module.lr.low: expected a number"),
        ("low: 1e-3", "lo: 1e-3", "search_space.module.lr.lo: unknown key. Did you mean 'low'?"),
        ("low: 1e-3", "step: 1, low: 1e-3", "a log range cannot have a step"),
        ("loguniform", "logunifrom", "Did you mean 'loguniform'?"),
        (RANGE, "0.1", "search_space.module.lr: expected a range"),
        (RANGE, "{choices: []}", "search_space.module.lr.choices: expected a list"),
        (RANGE, "{choices: [1], when: {module.x: 1}}", "'module.x' is not a searched choice"),
        (RANGE, "{choices: [1], when: {module.lr: 2}}", "module.lr is never 2"),
        (RANGE, "{choices: [1], when: {module.lr: 1}}", "the conditions form a circle"),
        ("size: 8", "size: ${oc.env:NOT_SET_ANYWHERE}", "datamodule.batch_size: "),
        ("  batch_size: 8", "\tbatch_size: 8", "line 5: not valid YAML"),
        ("metric:", "max_epochs: 9\nmetric:", "duplicate key max_epochs"),
    ],
)
def test_a_mistake_names_the_file_and_the_key_before_any_training(project, old, new, expected):
    Path("broken.py").write_text("import a_package_that_is_not_installed")
    project.edit(old, new)
    message = project.refuse()
    assert "line.yaml" in message
    assert expected in message
    assert not Path("results").exists()


def test_an_argument_is_checked_under_every_choice(project):
    message = project.refuse(
        "task=cifar10", "task.search_space.module.optimizer.momentum.when=null"
    )
    assert "optimizer.momentum: torch.optim.AdamW has no such argument" in message


@pytest.mark.parametrize(
    ("content", "expected"),
    [(b"", "expected a task"), (b"- a\n", "expected a task"), (b"a: 1\n# \xe9", "line 2: not UTF")],
)
def test_a_file_that_is_no_task(project, content, expected):
    project.task.write_bytes(content)
    assert expected in project.refuse()


def test_the_manual_takes_one_file_and_one_command(project):
    manual = (Path(__file__).parents[2] / "docs" / "own-model.md").read_text()
    blocks = dict(reversed(re.findall(r"```(\w*)\n(.*?)```", manual, re.DOTALL)))
    Path("model.py").write_text(blocks["python"])
    Path("digits.yaml").write_text(blocks["yaml"])
    program, *arguments = blocks[""].split()

    result = project.tune(*arguments, "trial_mode=true", defaults=())

    assert program == "caboil-tune"
    assert "test_loss" in result.out
    assert len(list(Path("results").rglob("*.ckpt"))) == 1
