"""No step is trained twice: a paused or interrupted run goes on as if it had never stopped."""

import itertools
import json
import math
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from optuna_caboil import resumed_from
from optuna_caboil.models.endings import Endings
from optuna_caboil.runner.trial import _Pace
from optuna_caboil.study import keys
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import history_of
from optuna_caboil.tune.trial import judge
from tests.marks import slow_after_the_first
from tests.tune.conftest import first_runs_stopped

pytestmark = pytest.mark.filterwarnings("error:.*(ckpt_path|resuming|first step)")

ALWAYS = "checkpoint_every=1e-9"
# With no finished run, the last trial takes up the best paused one, whatever the policy says.
PAUSING = ("method=caboil_pruned", "baseline=false", "n_trials=2", "pause=true")


@pytest.fixture
def shaky(project):
    project.shake()
    return project


def files(pattern):
    return sorted(path.name for path in Path("results").glob(f"*/{pattern}"))


def add_to_model(code):
    """It runs in the process that trains."""
    model = Path("toy_model.py")
    model.write_text(model.read_text() + textwrap.dedent(code))


def interrupt(project, *arguments, before):
    """Ctrl-C before each of these batches. Return the arguments with which to go on."""
    arguments += ("task.module.accident=SIGINT", f"task.module.before={before}".replace(" ", ""))
    for _ in before:
        assert project.run(*arguments).code == 130
    return arguments


@pytest.mark.parametrize(
    ("options", "step"),
    slow_after_the_first(
        [
            (["task.trainer.num_sanity_val_steps=2"], 2),
            (["task.module.plateau=false", "task.trainer.check_val_every_n_epoch=2"], 2),
            (["task.datamodule.own_generator=true"], 1),
            (["task.trainer.reload_dataloaders_every_n_epochs=2"], 2),
            (["task.trainer.val_check_interval=2"], 6),
            (["task.trainer.max_steps=15", "task.max_epochs=null"], 4),
        ]
    ),
)
def test_a_paused_run_goes_on_with_the_curve_of_an_unbroken_one(shaky, pause_at, options, step):
    pause_at(step)
    shaky.tune(*PAUSING, *options)

    study = shaky.study()
    first, second = study.trials
    assert (first.last_step, resumed_from(second)) == (step, 0)
    assert min(second.intermediate_values) > step
    assert shaky.trained_twice() == []
    assert [row["epoch"] for row in history_of(study, second).epochs] == [1, 2, 3, 4]
    assert second.user_attrs["cost"] < second.duration.total_seconds()
    assert files("trial-*") == ["trial-1", "trial-1.ckpt"]
    assert shaky.best_curve() == shaky.curve_of_best_yaml()


@pytest.mark.parametrize(
    "options",
    slow_after_the_first(
        [
            ["method=random"],
            ["method=tpe", "task.datamodule.own_generator=true"],
            ["method=caboil_pruned", "task.module.lr=0.1", "task.trainer.val_check_interval=2"],
            ["method=gp", "task.datamodule._target_=toy_model.Counted"],
            ["method=random", "task.trainer.accumulate_grad_batches=2"],
        ]
    ),
)
def test_an_interrupted_run_goes_on_within_its_epoch(shaky, options):
    shaky.tune(*interrupt(shaky, "n_trials=1", ALWAYS, *options, before=[3, 8]))

    assert shaky.states() == ["FAIL"] * 2 + ["COMPLETE"]
    assert shaky.trained_twice() == []
    assert files("trial-*") == ["trial-2", "trial-2.ckpt"]
    assert shaky.best_curve() == shaky.curve_of_best_yaml()
    studies = shaky.study(), shaky.study("sqlite:///unbroken/studies.db")
    rows, unbroken = (history_of(study, study.best_trial).epochs for study in studies)
    assert [row["train_loss"] for row in rows] == [row["train_loss"] for row in unbroken]


@pytest.mark.slow
def test_the_examples_batches_go_on_in_their_order(project, pause_at):
    pause_at(1)
    project.tune(*PAUSING, "task=modular", "task.max_epochs=3", defaults=())
    assert resumed_from(project.study().trials[1]) == 0
    assert project.best_curve() == project.curve_of_best_yaml()


@pytest.mark.slow
def test_a_confirming_run_goes_on_too(shaky):
    arguments = ("n_trials=1", ALWAYS, "task.module.accident=SIGINT", "task.module.before=[9]")
    Path("hit-9").touch()
    shaky.tune(*arguments)
    for name in ("hit-9", "trained-0"):
        Path(name).unlink()
    assert shaky.run(*arguments, "confirm=1").code == 130
    assert "Under 1 fresh seed" in shaky.tune(*arguments, "confirm=1").out
    assert shaky.trained_twice() == []


@pytest.mark.slow
def test_a_whole_search_trains_no_epoch_twice_and_its_keys_leave_the_study_alone(project):
    project.pause_first_runs()
    arguments = ("method=caboil_pruned", "task.max_epochs=16", "n_trials=9")
    result = project.tune(*arguments, "pause=true")
    trials = project.study().trials
    assert any(resumed_from(trial) is not None for trial in trials)
    assert project.trained_twice() == []
    assert f"cost {read_table(project.study()).tally.total:.1f} s" in result.line("Trials")

    kept = files("*.resume")
    saving = ("checkpoint_every=null", "checkpoint_space=1MB")
    project.tune(*arguments, *saving, "n_trials=12")
    assert [resumed_from(trial) for trial in project.study().trials[9:]] == [None] * 3
    assert files("*.resume") == kept != []


def test_the_sampler_goes_on_with_a_run_that_a_timeout_cut(project, monkeypatch):
    late_once = itertools.chain([math.inf], itertools.repeat(0))
    monkeypatch.setattr(judge, "time", SimpleNamespace(time=lambda: next(late_once)))
    project.edit("toy_model.Line", "toy_model.FirstIsBest")
    limits = ("n_trials=5", "timeout=1h", "pause=true")
    project.tune("method=caboil_pruned", "task.seed=0", *limits)
    trials = project.study().trials
    assert trials[0].user_attrs["stop_reason"].startswith("timeout")
    (resumed,) = (trial for trial in trials if resumed_from(trial) == 0)
    assert list(resumed.intermediate_values) == [2, 3]
    assert keys.FINISHING_RUN not in resumed.system_attrs


def test_one_error_while_resuming_does_not_cost_the_checkpoint(shaky):
    add_to_model("""
        def stutter(*arguments, load=torch.load, **options):
            if Path("stale").exists():
                Path("stale").unlink()
                raise OSError(errno.ESTALE, os.strerror(errno.ESTALE))
            return load(*arguments, **options)

        torch.load = stutter
    """)
    arguments = interrupt(shaky, "n_trials=1", ALWAYS, before=[9])
    Path("stale").touch()
    assert "afresh" not in shaky.tune(*arguments).err
    assert (Path("stale").exists(), shaky.trained_twice()) == (False, [])


@pytest.mark.parametrize(
    "error",
    slow_after_the_first(
        ["torch.OutOfMemoryError('out of memory')", "RuntimeError('the data server is down')"]
    ),
)
def test_a_run_outlasts_a_fault_that_fails_every_trial(shaky, error):
    fault = f"        if Path('down').exists():\n            raise {error}\n        noise = "
    model = Path("toy_model.py")
    model.write_text(model.read_text().replace("        noise = ", fault))
    shaky.edit("search_space:\n  module.lr: {type: loguniform, low: 1e-3, high: 0.5}", "")
    arguments = interrupt(shaky, "task.module.lr=0.1", ALWAYS, before=[9])

    Path("down").touch()
    result = shaky.run(*arguments)
    assert (result.code, "afresh" in result.err) == (1, False)
    assert [Path(name).suffix for name in files("trial-*.*")] == [".ckpt", ".resume"]
    Path("down").unlink()
    shaky.tune(*arguments)
    assert shaky.trained_twice() == []


def test_a_state_that_no_longer_trains_costs_a_fresh_start(shaky):
    add_to_model("""
        def forget_the_scale(module, *batch, hook=Shaky.on_train_batch_start):
            if module.current_epoch and module not in BEGAN:
                del module.scale
            BEGAN.add(module)
            hook(module, *batch)

        BEGAN, Shaky.on_train_batch_start = weakref.WeakSet(), forget_the_scale
    """)
    arguments = interrupt(shaky, "n_trials=1", ALWAYS, before=[9])
    assert "afresh" in shaky.tune(*arguments).err
    assert list(shaky.study().trials[1].intermediate_values) == [1, 2, 3, 4]


def test_the_best_epoch_and_its_constraints_follow_the_run(project, pause_at):
    project.edit("direction: minimize", "direction: maximize\nconstraints: {val_slope: {max: 100}}")
    pause_at(2)
    project.tune(*PAUSING)

    first, second = project.study().trials
    (record,) = Path("results").glob("*/best.json")
    best = json.loads(record.read_text())
    assert (best["trial"], best["value"]) == (1, first.intermediate_values[1])
    assert best["test"]["test_loss"] == pytest.approx(best["value"])
    assert best["constrained"] == first.user_attrs["constrained"]
    assert second.constraints == first.constraints != {}


def test_saves_come_just_often_enough(monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])
    pace, saves = _Pace(10), []
    for wait in [30] + [1, 1, 4] * 10:  # A slow start, and a validation after every third batch.
        clock[0] += wait
        if pace.is_due():
            saves.append(clock[0])
            pace.start_again()
    gaps = [later - earlier for earlier, later in itertools.pairwise(saves[1:])]
    assert 5 < min(gaps) <= max(gaps) <= 10


def cut_short(path):
    path.write_bytes(path.read_bytes()[:1000])


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    slope = torch.load(path, weights_only=False)["state_dict"]["slope"]
    content[content.index(slope.numpy().tobytes())] ^= 1
    path.write_bytes(content)


def changing(change):
    def rewrite(path):
        checkpoint = torch.load(path, weights_only=False)
        change(checkpoint)
        torch.save(checkpoint, path)

    return rewrite


@pytest.mark.parametrize(
    ("harm", "cause"),
    slow_after_the_first(
        [
            (cut_short, "zip"),
            (flip_a_bit, "checksum"),
            (changing(lambda saved: saved["caboil_ranks"][0]["setup"].update(model={})), "model"),
            (changing(lambda saved: saved.pop("caboil_ranks")), "caboil_ranks"),
            (Path.unlink, None),
        ]
    ),
)
def test_a_checkpoint_that_cannot_be_used_costs_a_fresh_start(shaky, harm, cause):
    arguments = interrupt(shaky, "n_trials=1", ALWAYS, before=[9])
    harm(*Path("results").glob("*/*.resume"))
    result = shaky.tune(*arguments)

    warnings = [line for line in result.err.splitlines() if "starts afresh" in line]
    assert [cause in line for line in warnings] == [True] * (cause is not None)
    lost, retry = shaky.study().trials
    assert resumed_from(retry) is None
    assert list(retry.intermediate_values) == [1, 2, 3, 4]
    assert lost.intermediate_values.items() < retry.intermediate_values.items()


@pytest.mark.parametrize("cause", slow_after_the_first(["No space left", "pickle"]))
def test_a_search_that_cannot_save_goes_on_without_pausing(project, cause):
    if cause == "pickle":
        project.edit("toy_model.Line", "toy_model.Unpicklable")
    else:
        add_to_model("os.fsync = lambda descriptor: _ACCIDENTS['disk']()")
    with first_runs_stopped():
        result = project.tune("method=caboil_pruned", "pause=true", "n_trials=4", ALWAYS)

    (said,) = (line for line in result.err.splitlines() if "could not be written" in line)
    assert cause in said
    assert set(project.states()) == {"COMPLETE", "PRUNED"}
    assert not any("caboil:continues" in trial.system_attrs for trial in project.study().trials)
    assert files("trial-*.*") == []


def test_a_failed_save_leaves_the_last_one_whole(shaky):
    add_to_model("""
        def save(checkpoint, file, real_save=torch.save):
            if checkpoint["global_step"] > 5 and not Path("hit-9").exists():
                file.write(b"half")
                _ACCIDENTS["disk"]()
            real_save(checkpoint, file)

        torch.save = save
    """)
    arguments = interrupt(shaky, "n_trials=1", ALWAYS, before=[9])
    assert files("trial-*") == ["trial-0", "trial-0.resume"]
    shaky.tune(*arguments)
    assert len(shaky.trained_twice()) == 9 - 5


@pytest.mark.slow
def test_the_cap_keeps_the_likeliest_paused_runs_and_the_answer(project, monkeypatch):
    monkeypatch.setattr(judge.Judge, "should_stop", lambda self, *_: self._trial.number > 0)
    arguments = ("method=caboil_pruned", "task.module.lr=0.5", "method.n_startup_trials=6")
    arguments += ("n_trials=5", "task.max_epochs=8", "pause=true")
    project.tune(*arguments)
    stopped = Endings(read_table(project.study()).runs()).stopped_by_promise()
    likeliest = [run.number for run in stopped]
    assert len(likeliest) > 2
    assert files("*.resume") == sorted(f"trial-{number}.resume" for number in likeliest)

    two = (Path("results").glob(f"*/trial-{n}{end}") for n in likeliest[:2] for end in (".*", "/*"))
    space = sum(path.stat().st_size for paths in two for path in paths)
    project.tune(*arguments, f"checkpoint_space={space}")
    assert files("*.resume") == sorted(f"trial-{number}.resume" for number in likeliest[:2])
    project.tune(*arguments, "checkpoint_space=0")
    assert files("trial-*") == ["trial-0", "trial-0.ckpt"]


@pytest.mark.slow
def test_the_projects_own_checkpoints_of_stopped_runs_count_in_the_cap(project, monkeypatch):
    monkeypatch.setattr(judge.Judge, "should_stop", lambda self, *_: self._trial.number > 0)
    saves = "{_target_: lightning.pytorch.callbacks.ModelCheckpoint, dirpath: own, save_last: true}"
    project.edit("metric:", f"trainer:\n  callbacks: [{saves}]\nmetric:")
    arguments = ("method=caboil_pruned", "task.module.lr=0.5", "method.n_startup_trials=6")
    arguments += ("n_trials=4", "task.max_epochs=8", "pause=true")

    def size(pattern):
        return sum(p.stat().st_size for p in Path("results").glob(pattern) if p.is_file())

    project.tune(*arguments)
    ours = size("*/trial-[1-3].*")
    assert size("*/trial-[1-3]/**/*") > 0
    project.tune(*arguments, f"checkpoint_space={ours}")
    assert 0 < size("*/trial-[1-3].*") + size("*/trial-[1-3]/**/*") <= ours


def test_by_default_a_stopped_run_leaves_no_files(project, pause_at):
    pause_at(1)
    project.tune("method=caboil_pruned", "baseline=false")
    assert project.states() == ["PRUNED", "COMPLETE"]
    assert resumed_from(project.study().trials[1]) is None
    assert files("trial-*") == ["trial-1", "trial-1.ckpt"]


def test_the_answer_says_if_a_loaders_stream_may_have_differed(shaky):
    shaky.edit("toy_model.Shuffled", "toy_model.Streamed")
    result = shaky.tune(*interrupt(shaky, "n_trials=1", ALWAYS, "task.max_epochs=1", before=[2]))
    assert "may get another score" in result.line("Resumed")


def test_the_cap_spares_a_run_that_is_about_to_go_on(shaky):
    shaky.tune(*interrupt(shaky, "n_trials=1", ALWAYS, "checkpoint_space=0", before=[6]))
    assert shaky.trained_twice() == []
