"""Building on earlier studies, and being told when that is called for."""

import os
import shlex
from pathlib import Path

import optuna
import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser

from optuna_caboil.study import keys, storage
from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.search.start.earlier import find_earlier
from optuna_caboil.tune.storage.urls import reading_url
from tests.tune.test_command import settings_of

HOME = "sqlite:///results/studies.db"
FIRST = "line-0123abcd-caboil-kappa=2-seed0"


def make_study(name, url=HOME, n_trials=1, **user_attrs):
    Path(url.removeprefix("sqlite:///")).parent.mkdir(exist_ok=True)
    study = optuna.create_study(study_name=name, storage=url)
    for key, value in user_attrs.items():
        study.set_user_attr(key, value)
    study.optimize(lambda trial: trial.suggest_float("module.lr", 0.1, 0.5), n_trials=n_trials)


def found(source, *more, own="own"):
    settings = settings_of(*prepare([f"warm_start={source}", *more]))
    return [study.study_name for study in find_earlier(settings, own)]


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def offered(result):
    (line,) = (line for line in result.out.splitlines() if "the command with: " in line)
    return shlex.split(line.partition("the command with: ")[2])


@pytest.mark.usefixtures("project")
def test_names_folders_and_urls_are_only_read_and_a_study_is_never_its_own(capfd):
    for name in (FIRST, "second", "own"):
        make_study(name)
    make_study("reruns", **{keys.CONFIRMS: FIRST})
    make_study("own", "sqlite:///last week/studies.db")
    Path("results", FIRST.replace("=", "")).mkdir()
    Path("on a server", "second").mkdir(parents=True)
    before = files()

    assert found(FIRST) == [FIRST]
    assert found("results") == found(HOME) == found("results/studies.db") == ["second", FIRST]
    assert found("results", "task.name=line") == [FIRST, "second"]
    assert found(f"results/{FIRST.replace('=', '')}/") == [FIRST]
    assert found("on a server") == ["second"]
    assert found(f"[second, {FIRST},'last week',results]") == ["second", FIRST, "own"]
    assert found("own", "trial_mode=true") == ["own"]
    assert found("own") == []
    assert "add task.name=NAME" in capfd.readouterr().out

    for absent in (
        "secnod",
        "reruns",
        "results/third",
        "nowhere/",
        "sqlite:///absent.db",
        "x" * 300,
    ):
        with pytest.raises(BadKeyError, match=f"These exist: own, second, {FIRST}.$"):
            found(absent)
    with pytest.raises(BadKeyError, match="not an Optuna database"):
        found("line.yaml")
    assert files() == before


@pytest.mark.usefixtures("project")
def test_the_storages_secrets_go_to_its_own_server_only():
    prepare(["storage=postgresql://me:hunter2@ours/a?sslpassword=key"])
    assert "PGPASSWORD" not in os.environ  # The driver would offer it to any server.
    own, other = (reading_url(f"postgresql://me@{host}/b") for host in ("ours", "theirs"))
    assert [secret in url for url in (own, other) for secret in ("hunter2", "key")] == [1, 1, 0, 0]


def test_a_mistake_is_refused_before_anything_is_made(project):
    message = project.refuse("method=caboil_pruned", "warm_start=old")
    assert "warm_start: 'old' is not the name of a study" in message
    assert "has no study yet" in message
    assert "warm_start: method=tpe cannot use it" in project.refuse("method=tpe", "warm_start=old")
    assert not Path("results").exists()


@pytest.mark.usefixtures("project")
@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("postgresql://me:hun,t@er2@db/a", "postgresql://me@db/a"),
        ("postgresql://me@db/a?password=hun,ter2", "postgresql://me@db/a"),
        ("${oc.env:OLD}", "postgresql://me@db/old"),
        (
            "[a=1,postgresql://me:hun,ter2@db/a, 'postgresql://db/b?password=hunter2']",
            ["a=1", "postgresql://me@db/a", "postgresql://db/b"],
        ),
        ("null,a=1,postgresql://me:hunter2@db/a", [None, "a=1", "postgresql://me@db/a"]),
        ("'it\\'s, old'", "it's, old"),
        ("2024", "2024"),
    ],
)
def test_hydra_gets_each_source_as_text_and_no_password(typed, expected):
    os.environ["OLD"] = "postgresql://me:hunter2@db/old"
    (override,) = OverridesParser.create().parse_overrides(prepare([f"warm_start={typed}"]))
    if override.is_sweep_override():
        assert [value and value.text for value in override.value().list] == expected
    else:
        assert override.value() == expected


@pytest.mark.slow
def test_a_widened_range_goes_on_from_the_old_best_also_with_workers_and_one_baseline(project):
    own = "task.module.lr=1e-4"
    project.tune(own, "task.search_space.module.lr.high=0.05", "n_trials=6", "task.seed=1")
    old = project.study()
    before = old.trials
    offer = offered(project.tune(own, "n_trials=1", "task.seed=1"))
    assert offer == ["method=caboil_pruned", f"warm_start={old.study_name}"]

    arguments = (own, "task.seed=1", *offer)
    result = project.tune(*arguments, "n_trials=2")
    assert f"Starting warm from {old.study_name}." in result.out
    project.tune(*arguments, "n_trials=6", "workers=2")

    warm = project.studies()[-1]
    assert [keys.BASELINE in trial.system_attrs for trial in warm.trials] == [True] + [False] * 5
    assert pytest.approx(old.best_params) in [trial.params for trial in warm.trials]
    assert warm.best_value < old.best_value
    assert old.trials == before


def test_a_changed_task_is_offered_its_largest_studies_and_its_newest(project):
    names = [f"line-0123abcd-caboil-kappa=2-seed{seed}" for seed in range(5)]
    for name, size in zip([*names, "other"], [3, 5, 2, 3, 1, 9], strict=True):
        make_study(name, n_trials=size)
    method, offer = offered(project.tune("n_trials=1"))
    assert found(offer.removeprefix("warm_start="), method) == [names[n] for n in (1, 3, 0, 4)]


@pytest.mark.slow
def test_a_sweep_starts_warm_from_its_own_results_folder_and_goes_on(project):
    project.tune("n_trials=1")
    arguments = ("-m", "seed=0,1", "method=caboil_pruned", "warm_start=results")
    project.tune(*arguments, "n_trials=1")
    result = project.tune(*arguments, "n_trials=2")
    old, first, second = project.studies()
    assert f"warm from {second.study_name}, {old.study_name}." in result.out
    assert [len(study.trials) for study in (old, first, second)] == [1, 2, 2]


def test_changed_code_begins_a_new_study_but_other_line_ends_do_not(project):
    arguments = ("method=caboil_pruned", "task.name='my line'")
    project.tune(*arguments, "n_trials=1")
    model = Path("toy_model.py")
    model.write_bytes(model.read_bytes().replace(b"\n", b"\r\n"))
    assert "has changed" not in project.tune(*arguments, "n_trials=1").out

    model.write_text(model.read_text().replace("- 3", "- 30"))
    result = project.tune(*arguments)
    old, new = project.studies()
    assert f"The code has changed since {old.study_name} ran: toy_model.py." in result.out
    assert f"Starting warm from {old.study_name}." in result.out
    assert "has changed" not in project.tune(*arguments).out
    assert (len(old.trials), len(new.trials)) == (1, 2)


def test_an_earlier_study_in_a_newer_format_is_refused(project):
    make_study("new")
    storage.set_study_attr(project.study(), keys.STUDY_FORMAT, keys.FORMAT_VERSION + 1)
    assert "Upgrade optuna-caboil" in project.refuse("method=boil", "warm_start=new")


@pytest.mark.slow
def test_a_module_that_the_model_only_imports_counts_as_its_code(project):
    model = Path("toy_model.py")
    model.write_text(f"{model.read_text()}\nimport helper")
    for text in ("", "EDITED = True"):
        Path("helper.py").write_text(text)
        result = project.spawn("method=random", "n_trials=1")
    assert "ran: helper.py. A new study begins" in result.out
