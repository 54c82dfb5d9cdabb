"""Task files as people write them, and what they are told about their mistakes."""

import math
import re
from contextlib import closing
from pathlib import Path

import optuna
import pytest
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import RandomSampler

from optuna_caboil.tune.config.task import read_task
from optuna_caboil.tune.config.task_file import read_task_file
from optuna_caboil.tune.tasks import open_project
from optuna_caboil.tune.trial.launcher import Launcher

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
        ("choice(a, 'b c', 2)", CategoricalDistribution(["a", "b c", 2])),
        ("a,b", CategoricalDistribution(["a", "b"])),
        ("range(2, 10, 3)", IntDistribution(2, 8, step=3)),
        ("range(4)", IntDistribution(0, 3)),
        ("range(9, 0, -4)", IntDistribution(1, 9, step=4)),
        ("range(0, 0.3, 0.1)", FloatDistribution(0, 0.2, step=0.1)),
        ("tag(log, range(1, 65))", IntDistribution(1, 64, log=True)),
        ("interval(0, 1)", FloatDistribution(0, 1)),
        ("int(interval(1, 9))", IntDistribution(1, 9)),
        ("tag(log, interval(1e-5, 0.1))", FloatDistribution(1e-5, 0.1, log=True)),
        ("tag(log, int(interval(8, 512)))", IntDistribution(8, 512, log=True)),
        ("{values: [a, b]}", CategoricalDistribution(["a", "b"])),
        ("{values: [1, 2], distribution: categorical}", CategoricalDistribution([1, 2])),
        ("{value: 3}", CategoricalDistribution([3])),
        ("{min: 1, max: 5}", IntDistribution(1, 5)),
        ("{min: 1, max: 5.0}", FloatDistribution(1, 5)),
        ("{distribution: uniform, min: 1, max: 5}", FloatDistribution(1, 5)),
        ("{distribution: int_uniform, min: 1, max: 5}", IntDistribution(1, 5)),
        ("{distribution: q_uniform, min: 9, max: 30, q: 8}", IntDistribution(8, 32, step=8)),
        ("{distribution: q_uniform, min: 0, max: 1, q: 0.5}", FloatDistribution(0, 1, step=0.5)),
        ("{distribution: log_uniform, min: 0, max: 1}", FloatDistribution(1, math.e, log=True)),
        (
            "{distribution: inv_log_uniform, min: -1, max: 0}",
            FloatDistribution(1, math.e, log=True),
        ),
        ("{distribution: log_uniform_values, min: 1, max: 9}", FloatDistribution(1, 9, log=True)),
        ("{distribution: q_log_uniform_values, min: 1, max: 9}", IntDistribution(1, 9, log=True)),
        ("{distribution: normal, mu: 1, sigma: 0.1}", FloatDistribution(0.8, 1.2)),
        ("{distribution: q_normal, mu: 20, sigma: 5, q: 4}", IntDistribution(8, 32, step=4)),
        (
            "{distribution: log_normal, mu: 1, sigma: 0.5}",
            FloatDistribution(1, math.exp(2), log=True),
        ),
        ("{distribution: q_beta, a: 8, b: 2, q: 0.1}", FloatDistribution(0.5, 1, step=0.1)),
        ("{values: [a, b, c], probabilities: [0.9, 0, 0.1]}", CategoricalDistribution(["a", "c"])),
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
    with closing(Launcher()) as launcher:
        saved, clean = (open_project(load(path), launcher.ask) for path in (other, project.task))
        assert saved.check() == clean.check()


def test_a_task_elsewhere_finds_the_code_beside_it(project):
    folder = Path("mes modèles, v2")
    folder.mkdir()
    code = Path("toy_model.py").read_text().replace("lightning.pytorch", "pytorch_lightning")
    code += "assert LightningModule.__module__.startswith('lightning.pytorch')"
    (folder / "older_model.py").write_text(code)
    task = project.task.read_text().replace("toy_model", "older_model")
    (folder / "tâche (1).yaml").write_text(task, encoding="utf-8-sig", newline="\r\n")

    project.tune(f"task={folder / 'tâche (1).yaml'}")

    assert project.study().user_attrs["task"] == "tâche (1)"
    assert project.states() == ["COMPLETE", "COMPLETE"]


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
        config = open_project(task, None).resolved_at(trial.params)
        assert ("momentum" in config["module"]) == (config["module"]["optimizer"] == "sgd")
        assert config["module"]["shape"] in ([1, 2], {"a": 3})
        assert config["datamodule"]["batch_size"] == trial.params["datamodule.batch_size"]
        assert config["trainer"] == {"gradient_clip_val": trial.params["trainer.gradient_clip_val"]}


def test_an_interpolation_follows_the_searched_value(project):
    project.edit("  batch_size: 8", "  batch_size: ${task.module.lr}")
    config = open_project(load(project.task), None).resolved_at({"module.lr": 4})
    assert config["datamodule"]["batch_size"] == 4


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
        ("toy_model.Line", "broken.Line", "module._target_: cannot import broken.Line (Module"),
        ("_target_: toy_model.Line", "note: 1", "module._target_: is missing"),
        ("toy_model.Points", "collections.Counter", "datamodule._target_: Counter is not a"),
        ("metric:", "predict: toy_model.guess\nmetric:", "predict: toy_model has no 'guess'"),
        ("metric:", "trainer: {precison: 32}\nmetric:", "Did you mean 'precision'?"),
        ("metric:", "trainer: {precision: 7}\nmetric:", "be set up. ValueError: Precision"),
        ("metric:", "trainer: {devices: 2}\nmetric:", "trainer.devices: give devices=N"),
        ("low: 1e-3", "low: 2", "search_space.module.lr: it begins at 2, above its end 0.5"),
        ("low: 1e-3", "low: 0", "search_space.module.lr: a log range must start above 0"),
        ("low: 1e-3", "low: '0,1'", "search_space.module.lr.low: expected a number"),
        ("low: 1e-3", "lo: 1e-3", "search_space.module.lr.lo: unknown key. Did you mean 'low'?"),
        ("low: 1e-3", "step: 1, low: 1e-3", "a log range cannot have a step"),
        ("loguniform", "logunifrom", "Did you mean 'loguniform'?"),
        (RANGE, "0.1", "search_space.module.lr: expected a range"),
        (RANGE, "intervall(0, 1)", "search_space.module.lr: cannot read 'intervall(0, 1)'"),
        (RANGE, "tag(lg, interval(0, 1))", "the tag 'lg' is not known"),
        (RANGE, "range(3, 3)", "holds no value"),
        (RANGE, "{mu: 0}", "distribution: is missing. Name one, such as normal"),
        (RANGE, "{distribution: normal, min: 0}", "lr.min: does not go with the distribution"),
        (RANGE, "{type: int, low: 0.5, high: 2}", "a range of integers takes whole numbers"),
        (RANGE, "tag(log, range(1, 9, 2))", "a log range cannot have a step"),
        (RANGE, "{values: [1, 2], probabilities: [1]}", "one for each of the 2 values"),
        (RANGE, "{min: 1}", "search_space.module.lr.max: is missing"),
        ("max_epochs: 3\n", "", "max_epochs: is missing. Give it, or trainer.max_steps"),
        ("metric:", "hydra_config: a.yaml\nmetric:", "module: does not go with hydra_config"),
        ("metric:", "constraints: {a: 3}\nmetric:", "constraints.a: expected {max: N} or"),
        ("metric:", "constraints: {a: {mx: 3}}\nmetric:", "Did you mean 'max'?"),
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


def multiplying(reference):
    levels = [f"a{n}: &a{n} [{', '.join([reference(n - 1)] * 9)}]" for n in range(1, 30)]
    return "\n".join(["a0: &a0 x", *levels])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a: " + "[" * 5000 + "]" * 5000, "limit of 40 levels"),
        ("search_space: {" + "a." * 500 + "b: [1]}", "limit of 40 levels"),
        ("a: " + "${" * 5000 + "b" + "}" * 5000, "limit of 40 levels"),
        ("a: &a {b: *a}", "*a refers to itself"),
        ("a: {b: '${task.a}'}", "a refers to itself"),
        (multiplying(lambda n: f"*a{n}"), "limit of 20,000 values"),
        (multiplying(lambda n: f"'${{task.a{n}}}'"), "limit of 20,000 values"),
        ("#" * 2_000_000, "limit of 1,000,000 bytes"),
    ],
    ids=lambda text: text[:20],
)
def test_a_file_without_end_is_refused_with_the_limit(project, content, expected):
    project.task.write_text(content)
    assert expected in project.refuse()


def test_choices_that_python_takes_for_equal_each_reach_the_model_as_written(project):
    project.edit("search_space:\n", "search_space:\n  module.note: [1, 1.0, true, '1']\n")
    project.edit("0.5}", "0.5, when: {module.note: 1.0}}")
    space, study = load(project.task).space, optuna.create_study(sampler=RandomSampler(0))
    seen = {repr(list(space.arguments(space.suggest(study.ask())).values())[-1]) for _ in range(40)}
    assert seen == {"1", "1.0", "True", "'1'"}
    searched = {t.params["module.note"] for t in study.trials if "module.lr" in t.params}
    assert [repr(space.arguments({"module.note": s})["module.note"]) for s in searched] == ["1.0"]


def test_a_range_can_be_typed_on_the_command_line(project):
    project.tune("n_trials=1", "task.search_space.module.lr=tag(log, interval(0.1, 0.2))")
    (trial,) = project.study().trials
    assert trial.distributions == {"module.lr": FloatDistribution(0.1, 0.2, log=True)}


def test_the_manual_takes_one_file_and_one_command(project):
    manual = (Path(__file__).parents[2] / "docs" / "project.md").read_text()
    manual = manual.partition("## What a trial does")[0]
    blocks = dict(re.findall(r"```(\w*)\n(.*?)```", manual, re.DOTALL))  # The last of each kind.
    Path("model.py").write_text(blocks["python"])
    Path("tune.yaml").write_text(blocks["yaml"])
    program, *arguments = blocks["sh"].split()

    result = project.tune(*arguments, "trial_mode=true", defaults=())

    assert program == "caboil-tune"
    assert "test_loss" in result.out
    assert len(list(Path("results").rglob("*.ckpt"))) == 1
