"""What a trial records is what it trains, and a search that can find nothing says so."""

from contextlib import closing
from pathlib import Path

import optuna
import pytest

from optuna_caboil.tune.config.space import read_space
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks import open_project
from optuna_caboil.tune.tasks.cli_files import followers
from optuna_caboil.tune.trial.launcher import Launcher
from tests.marks import slow_after_the_first
from tests.tune.test_projects import edit, own  # noqa: F401  (A fixture.)
from tests.tune.test_task_file import RANGE, load

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")


@pytest.fixture
def ask(project):
    with closing(Launcher()) as launcher:
        yield launcher.ask


@pytest.fixture
def searching(own, ask):  # noqa: F811
    def open_with(space):
        head = own.task.read_text().partition("search_space")[0]
        own.task.write_text(f"{head}search_space: {{{space}}}")
        return open_project(load(own.task), ask)

    return open_with


@pytest.mark.slow
@pytest.mark.parametrize(
    ("own", "key"), [("template", "seed"), ("cli", "seed_everything")], indirect=["own"]
)
def test_a_searched_seed_is_the_seed_that_trains(own, searching, key):  # noqa: F811
    searching(f"{key}: [0, 7]")
    assert "all 2 points" in own.tune("n_trials=5").out
    trials = own.study().trials
    assert sorted((t.params[key], t.user_attrs["training_seed"]) for t in trials) == [
        (0, 0),
        (7, 7),
    ]
    assert trials[0].value != trials[1].value
    assert "seed: would replace the seed that the search sets" in own.refuse("task.seed=1")


@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_the_model_follows_a_key_through_an_interpolation(own, searching, tmp_path):  # noqa: F811
    edit("main.py", "parser):\n", "parser):\n        parser.add_argument('--size', type=int)\n")
    edit("fit.yaml", "model:\n", "size: 3\nmodel:\n")
    edit("fit.yaml", "    token:", "    width: ${size}\n    token:")
    project = searching("size: [6]")
    own.tune("n_trials=1", "task.metric=val/width")
    assert own.study().best_value == 6
    export = project.export({"size": 6}, 0, tmp_path, 1)
    assert "width: 6" in export.files[tmp_path / "best_config.yaml"]
    assert "--model.init_args.width=6" in export.task["overrides"]


def test_followers_in_included_files_unless_something_else_sets_them(tmp_path):
    fit, later = tmp_path / "fit.yaml", tmp_path / "later.yaml"
    fit.write_text("fit: {model: net.yaml, n: 1, a: '${fit.n}', b: '${.n}', c: ['${fit.a}']}")
    later.write_text("b: 9")
    (tmp_path / "net.yaml").write_text("init_args: {width: 1, heads: '${.width}', d: '${.width}'}")
    found = followers([fit, later], {"n": 2, "model.width": 4}, ["model.d"])
    assert found == {"a": 2, "c": [2], "model.init_args.heads": 4}


@pytest.mark.parametrize(
    ("own", "key", "values"),
    [
        ("template", "task_name", "[a, b]"),
        ("template", "+lr", "'interval(0.1, 0.2)'"),
        ("template", "trainer.accelerator", "[cpu, auto]"),
        ("cli", "size", "[1, 2]"),
    ],
    indirect=["own"],
)
def test_a_key_that_changes_nothing_is_refused(searching, key, values):
    if Path("main.py").exists():
        edit("main.py", "parser):\n", "parser):\n        parser.add_argument('--size', type=int)\n")
    with pytest.raises(BadKeyError, match="changes nothing") as refusal:
        searching(f"{key}: {values}").check()
    assert refusal.value.key == f"search_space.{key}"


@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_key_may_matter_under_one_choice_only(searching):
    edit("configs/train.yaml", "seed: null", "seed: 5\nrate: 0.1")
    edit("configs/model/adam.yaml", "lr: 0.01", "lr: ${rate}")
    assert searching("model: [sgd, adam], rate: [0.1, 0.2]").check().seed == 5


@pytest.mark.parametrize("own", ["cli"], indirect=True)
def test_a_key_may_reach_the_model_by_a_link_or_a_hook(searching):
    more = (
        "        parser.add_argument('--size', type=int, default=2)\n"
        "        parser.link_arguments('size', 'model.init_args.width')\n"
        "        parser.add_argument('--noise', type=float, default=0)\n"
        "    def before_fit(self): self.model.noise = self.config.fit.noise\n"
    )
    edit("main.py", 'args.features")\n', f'args.features")\n{more}')
    assert searching("size: [1, 2], noise: [0, 1]").check().max_epochs == 4


@pytest.mark.parametrize("own", ["template"], indirect=True)
def test_a_key_may_reach_the_model_through_the_main_function(searching):
    edit("src/train.py", "    callbacks =", "    model.noise = cfg.noise\n    callbacks =")
    assert searching("+noise: [0, 1]").check().max_epochs == 4


OPEN = """
import torch
import toy_model

def build(depth=1, **rest): pass

class Keeps(toy_model.Line):
    def __init__(self, lr, decay=0, **kwargs):
        super().__init__(lr)
        self.save_hyperparameters()
        self.noise = self.hparams.get("noise", 0)

    def training_step(self, batch, batch_idx):
        return self.model(**batch)

class Builds(toy_model.Line):
    def __init__(self, **kwargs):
        super().__init__(0.1)
        build(**kwargs)

class Optimises(toy_model.Line):
    def __init__(self, **kwargs):
        super().__init__(0.1)
        self.options = kwargs

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), **self.options)
"""


@pytest.mark.parametrize(
    ("kind", "key", "is_read"),
    [
        ("Keeps", "decya", False),
        ("Keeps", "noise", True),
        ("Builds", "deph", False),
        ("Builds", "depth", True),
        ("Optimises", "dampening", True),
    ],
)
def test_a_searched_key_that_kwargs_would_swallow_is_refused(project, ask, kind, key, is_read):
    Path("open.py").write_text(OPEN)
    project.edit("toy_model.Line", f"open.{kind}")
    project.edit("search_space:", f"search_space:\n  module.{key}: [0, 1]")
    if is_read:
        assert open_project(load(project.task), ask).check().max_epochs == 3
    else:
        assert f"search_space.module.{key}: goes into the **kwargs of {kind}" in project.refuse()


@pytest.mark.parametrize("name", ["min_epochs", "min_steps"])
def test_a_minimum_length_is_among_the_overrides(project, ask, name):
    assert open_project(load(project.task), ask).check().overrides == ""
    project.edit("metric:", f"trainer: {{{name}: 2}}\nmetric:")
    assert "min_steps do not keep" in open_project(load(project.task), ask).check().overrides


@pytest.mark.parametrize(
    ("kind", "low", "high"),
    [("", 0.0002, 0.05), ("", 0, 0.5), ("", 0.1, 10), ("q_", 32, 256), ("inv_", 1e-5, 0.1)],
)
def test_bounds_that_are_no_exponents_are_refused(kind, low, high):
    entry = {"distribution": f"{kind}log_uniform", "min": low, "max": high}
    with pytest.raises(BadKeyError, match=f"distribution: {kind}log_uniform_values"):
        read_space({"lr": entry})


@pytest.mark.parametrize(
    ("linear", "log"),
    [
        ("interval(0.0001, 0.1)", "{type: float, low: 0.0001, high: 0.1, log: true}"),
        ("range(1, 5001)", "{type: int, low: 1, high: 5000, log: true}"),
        ("{type: float, low: 1e-5, high: 1}", "{type: float, low: 1e-05, high: 1.0, log: true}"),
        ("{min: 0.001, max: 2}", "{type: float, low: 0.001, high: 2.0, log: true}"),
    ],
)
def test_a_linear_range_over_three_decades_is_told_its_log_form(project, linear, log):
    project.edit(RANGE, linear)
    space = load(project.task).space
    (line,) = space.advice()
    assert line.endswith(f"write: {log}")

    project.edit(linear, log)
    mended = load(project.task).space
    old, new = space.parameters[0].distribution, mended.parameters[0].distribution
    assert new == type(old)(old.low, old.high, log=True)
    assert list(mended.advice()) == []


@pytest.mark.parametrize("entry", ["interval(0, 1)", "interval(0.01, 0.9)", "range(2, 9000, 2)"])
def test_other_ranges_get_no_advice(entry):
    assert list(read_space({"lr": entry}).advice()) == []


def test_the_advice_comes_before_the_search(project):
    project.edit(RANGE, "interval(0.0001, 0.1)")
    assert "high: 0.1, log: true}" in project.tune("n_trials=1").out.splitlines()[0]


def test_the_points_of_a_space_with_steps_and_conditions():
    momentum = {"type": "float", "low": 0.1, "high": 0.3, "step": 0.1, "when": {"kind": "sgd"}}
    space = read_space({"kind": ["sgd", "adam"], "momentum": momentum})
    with_sgd = [{"kind": "sgd", "momentum": value} for value in (0.1, 0.2, 0.3)]
    assert space.points(4) == [*with_sgd, {"kind": "adam"}]
    assert space.points(3) == read_space({"lr": "interval(0, 1)"}).points(100) == []


@pytest.mark.parametrize("method", slow_after_the_first(["caboil_pruned", "random"]))
def test_under_a_fixed_seed_each_point_is_trained_once(project, method):
    project.edit(RANGE, "[0.1, 0.2]\n  datamodule.batch_size: range(4, 9, 4)")
    arguments = (f"method={method}", "n_trials=12", "task.seed=1", "task.module.lr=0.1")
    for _ in range(2):
        assert "all 4 points have been tried" in project.tune(*arguments).out
        points = [
            (t.params["module.lr"], t.params["datamodule.batch_size"])
            for t in project.study().trials
        ]
        assert sorted(points) == [(0.1, 4), (0.1, 8), (0.2, 4), (0.2, 8)]


def test_without_a_fixed_seed_a_point_is_worth_repeating(project):
    project.edit(RANGE, "[0.1]")
    project.tune()
    first, second = project.study().get_trials(states=[optuna.trial.TrialState.COMPLETE])
    assert first.value != second.value
