"""The answer is from the present code, and an option that changes nothing is named."""

import re
import shlex
import sys
from pathlib import Path

import pytest

TAPPED = f"{shlex.quote(sys.executable)} train.py"
FLOORS = """
import helper
floor = helper.FLOOR + json.load(open(given["config"])) + int(open("conf/base.yaml").read()) + 0
print("val_loss:", floor + float(given["lr"]))
"""


@pytest.fixture
def project(folder, monkeypatch):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # Python misses an edit within a second.
    Path("conf").mkdir()
    for name, text in {"helper.py": "FLOOR = 0", "a.json": "0", "conf/base.yaml": "0"}.items():
        Path(name).write_text(text)
    folder.script(FLOORS)
    folder.task(command=f"{TAPPED} --config=a.json")
    return folder


def edit(name, old="0", new="5"):
    Path(name).write_text(Path(name).read_text().replace(old, new))


def score_in(printed):
    return float(re.search(r"^  val_loss +(\S+)", printed, re.MULTILINE)[1])


@pytest.mark.parametrize("name", ["train.py", "helper.py", "a.json", "conf/base.yaml"])
@pytest.mark.slow
def test_an_edit_begins_a_new_study_and_undoing_it_goes_back(project, name):
    before = score_in(project.tune("n_trials=1"))
    edit(name)
    printed = project.tune("n_trials=1")
    assert f"ran: {name}. A new study begins" in printed
    assert score_in(printed) > 5
    edit(name, "5", "0")
    assert score_in(project.tune("n_trials=1")) == before
    assert len(project.calls()) == len(project.studies()) == 2


@pytest.mark.slow
def test_the_old_runs_guide_the_new_study_also_when_it_goes_on(project):
    arguments = "method=caboil_pruned", "baseline=false"
    project.tune(*arguments, "n_trials=3")
    edit("helper.py")
    for n_trials in (2, 3):
        printed = project.tune(*arguments, f"n_trials={n_trials}")
        old, new = project.studies()
        assert f"Starting warm from {old.study_name}." in printed
    assert new.trials[0].params == pytest.approx(old.best_params)


@pytest.mark.parametrize("has_begun_anew", [False, True])
@pytest.mark.slow
def test_one_key_says_that_nothing_that_matters_has_changed(project, has_begun_anew):
    project.tune("n_trials=2")
    edit("helper.py", "0", "0  # None.")
    if has_begun_anew:
        assert "same_code=true" in project.tune("n_trials=1")
    project.tune("n_trials=3", "same_code=true")
    assert len(project.studies()[0].trials) == 3
    if not has_begun_anew:
        assert "has changed" not in project.tune("n_trials=3")


@pytest.mark.slow
def test_seeds_that_ran_the_same_code_are_of_one_task_in_a_report(project):
    project.tune("n_trials=1")
    edit("a.json")
    project.tune("n_trials=1", "seed=1")
    project.tune("n_trials=1")
    old, other, new = (study.user_attrs["task"] for study in project.studies())
    assert old != other == new


def test_an_edit_during_the_search_ends_it_before_scores_are_mixed(project):
    # By a program that is not watched, as the user's editor is not.
    Path("edit.py").write_text("open('helper.py', 'w').write('FLOOR = 5')")
    editing = f"os.spawnv(os.P_WAIT, sys.executable, {[sys.executable, '-S', 'edit.py']})"
    project.script(f"{FLOORS}if len(open('calls').readlines()) == 2: {editing}")
    assert "helper.py changed during the search" in project.tune("n_trials=9", code=1)
    assert [trial.value < 5 for trial in project.studies()[0].trials] == [True, True]


def curve(level):
    return f"for epoch in (1, 2, 3): print('val_loss:', 1 / epoch + {level})"


@pytest.mark.parametrize(("script", "runs"), [(curve(0), 4), ("print('val_loss: 0.5')", 6)])
@pytest.mark.slow
def test_an_option_without_effect_ends_the_search_once(folder, script, runs):
    folder.script(script)
    assert "lr had no effect" in folder.tune("n_trials=30", code=1)
    assert len(folder.calls()) == runs
    folder.tune(f"n_trials={runs + 1}")


@pytest.mark.slow
@pytest.mark.parametrize(("arguments", "most"), [("", 6), ("--seed={seed}", 9)])
def test_it_does_though_the_pruner_stops_runs_that_repeat_a_curve(folder, arguments, most):
    level = "int(given.get('seed', 0)) / 2**35"
    folder.script(f"for n in range(1, 9): print('val_loss:', 1 / n + {level}); time.sleep(0.05)")
    folder.task(arguments)
    assert "lr had no effect" in folder.tune("method=caboil_pruned", "n_trials=12", code=1)
    assert len(folder.calls()) <= most


@pytest.mark.parametrize(("weight", "code", "seeds"), [(0, 1, 3), (1e-9, 0, 5)])
@pytest.mark.slow
def test_a_seed_does_not_hide_that_an_option_has_no_effect(folder, weight, code, seeds):
    folder.script(curve(f"int(given['seed']) / 2**31 + {weight} * float(given['lr'])"))
    folder.task("--seed={seed}")
    assert ("lr had no effect" in folder.tune("n_trials=6", code=code)) == bool(code)
    assert len({call[0] for call in folder.calls()}) == seeds


def test_an_option_that_matters_little_is_no_alarm(folder):
    folder.script(curve("float(given['lr']) * 1e-9"))
    assert "no effect" not in folder.tune("n_trials=6")


@pytest.mark.parametrize(
    ("level", "named"), [("int(given['a'])", ["b"]), ("int(given['a']) * int(given['b'])", [])]
)
@pytest.mark.slow
def test_one_idle_option_among_several_is_named(folder, level, named):
    folder.script(curve(level))
    folder.task(search_space={"a": [0, 1], "b": [1, 2]})
    assert re.findall(r"(\w+) has had no effect", folder.tune("n_trials=4")) == named
