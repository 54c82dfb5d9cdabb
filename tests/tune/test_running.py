"""What a running search shows and writes, and how the user steers it."""

import json
import re
from pathlib import Path

import pytest
import yaml

from optuna_caboil.analysis._display import stops_table
from optuna_caboil.analysis.records import record_study
from optuna_caboil.study import keys, storage
from optuna_caboil.tune.cli import main
from tests.lightning import forked


def trial_lines(result):
    return [line for line in result.err.splitlines() if re.match(r"Trial \d+ \w+: ", line)]


def rates(project):
    return [trial.params.get("module.lr") for trial in project.study().trials]


def best_file(name):
    (path,) = Path("results").glob(f"*/{name}")
    return path.read_text()


def test_it_begins_with_the_study_and_gives_each_trial_one_plain_line(project):
    accident = ("task.module.accident=bug", "task.module.at=[3]")
    queue = "enqueue=[{module.lr: 0.1}, {module.lr: 0.01}, {module.lr: 0.4}, {module.lr: 0.2}]"
    result = project.tune(queue, "task.seed=0", "n_trials=4", *accident)

    study = project.study()
    name, (first, second, third, _) = study.study_name, study.trials
    assert result.err.splitlines()[:4] == [
        "Loading the libraries and checking the task.",
        f"Study      {name}",
        f"Folder     results/{name}",
        f"Dashboard  {result.line('Dashboard')}",
    ]
    lines = [re.sub(r"\d+\.\d s", "1 s", line) for line in trial_lines(result)]
    assert lines == [
        f"Trial 0 finished: val_loss {first.value:.4g} (new best) | 1 s | module.lr=0.1 | enqueued",
        f"Trial 1 finished: val_loss {second.value:.4g} | 1 s | module.lr=0.01 | enqueued",
        f"Trial 2 finished: val_loss {third.value:.4g} (new best) | 1 s | module.lr=0.4 | enqueued",
        "Trial 3 failed: KeyError: 'a bug' | 1 s | module.lr=0.2 | enqueued",
    ]
    assert not {"\r", "\x1b"} & set(result.out + result.err)
    assert result.line("Trials").startswith("3 finished, 1 failed;")


@pytest.mark.usefixtures("tpe_stops_every_run")
def test_a_stopped_run_is_called_so_and_an_enqueued_one_is_never_stopped(project):
    result = project.tune("method=tpe", "enqueue.module.lr=0.6")  # Beyond its range.

    assert project.states() == ["COMPLETE", "PRUNED"]
    assert rates(project)[0] == 0.6
    assert re.fullmatch(
        r"Trial 1 stopped: val_loss .* behind the median run", trial_lines(result)[1]
    )
    assert result.line("Trials").startswith("1 finished, 1 stopped;")
    assert "out of range" not in result.err


def test_the_line_and_the_report_give_a_stopped_runs_reason_and_parameters(project):
    project.stop(1)
    result = project.tune("method=caboil_pruned", "task.module.lr=0.4", "task.max_epochs=10")

    stopped = project.study().trials[1]
    reason, rate = stopped.user_attrs[keys.STOP_REASON], stopped.params["module.lr"]
    assert trial_lines(result)[0].endswith(" | module.lr=0.4 | baseline")
    assert trial_lines(result)[1].endswith(f" | module.lr={rate:.4g} | {reason}")
    table = stops_table(record_study(project.study()))
    row = dict(zip(table.header, *table.rows, strict=True))
    assert (row["Trial"], row["Reason"], row["Parameters"]) == (
        "1",
        reason,
        f"module.lr={rate:.6g}",
    )


def test_a_line_holds_no_password_and_no_control_character(project):
    choices = '  module.note: ["db://me:hunter2@host/db"]\n  module.shape: ["a\\e[2Jb"]\n'
    project.task.write_text(project.task.read_text() + choices)
    result = project.tune("n_trials=1")
    assert result.line("  module.shape") == "a [2Jb"
    assert "hunter2" not in result.out + result.err
    assert "\x1b" not in result.out + result.err


def test_ctrl_c_gives_the_answer_so_far_and_counts_no_failure(project):
    result = project.run("n_trials=3", "task.module.accident=SIGINT", "task.module.at=[2]")

    best = project.study().best_trial
    assert result.code == 130
    assert result.line("Best trial so far:") == str(best.number)
    assert result.line("Trials").startswith("2 finished, 1 interrupted;")
    assert Path(result.line("Checkpoint")).exists()
    assert trial_lines(result)[2].startswith("Trial 2 interrupted: ")
    assert "fail" not in result.out + result.err
    assert [run.state for run in record_study(project.study()).runs][2] == "interrupted"
    assert json.loads(best_file("best.json"))["value"] == best.value


def test_ctrl_c_before_any_result_says_so(project):
    result = project.run("task.module.accident=SIGINT", "task.module.at=[0]")
    assert (result.code, "no answer yet" in result.out) == (130, True)


def test_ctrl_c_while_confirming_goes_by_the_runs_that_there_are(project):
    result = project.run(
        "n_trials=1", "confirm=3", "task.module.accident=SIGINT", "task.module.at=[3]"
    )

    assert "A confirming run of trial 0 finished: val_loss " in result.err
    assert result.line("  val_loss").endswith("as the mean of 2 fresh seeds")
    assert result.line("Unfinished").startswith("The interruption left up to 1 run.")
    assert len(json.loads(best_file("best.json"))["confirmed"]["values"]) == 2


def test_a_second_terminal_sees_current_files_and_adds_a_run(project):
    search = ("task=line.yaml", "method=random", "task.module.accident=wait", "task.module.at=[1]")
    running = forked.CONTEXT.Process(target=main, args=([*search, "n_trials=2", "budget=1h"],))
    running.start()
    try:
        while not Path("waiting").exists():
            assert running.exitcode is None
            running.join(0.05)
        best, first = json.loads(best_file("best.json")), project.study().trials[0]
        assert (best["trial"], best["value"], best["params"]) == (0, first.value, first.params)
        assert best["checkpoint"] == "trial-0.ckpt"
        assert yaml.safe_load(best_file("best.yaml"))["module"]["lr"] == rates(project)[0]

        result = project.tune(*search, "enqueue={module.lr: 0.25}", defaults=())
        assert "Another command is running this study" in result.out
        assert project.states() == ["COMPLETE", "RUNNING", "WAITING"]
        assert storage.study_attrs(project.study())[keys.STUDY_BUDGET] == 3600
    finally:
        Path("leave").touch()
        running.join()

    assert (running.exitcode, project.states()) == (0, ["COMPLETE"] * 3)
    assert rates(project)[2] == 0.25


def test_an_enqueued_run_is_trained_once_even_past_the_limit_and_behind_a_retry(project):
    accident = ("task.module.accident=SIGINT", "task.module.at=[1]")
    project.run(*accident)
    arguments = (*accident, "n_trials=1", "enqueue={module: {lr: 0.25}}")
    assert "Some enqueued values are not trained" in project.tune(*arguments, "timeout=1e-9").out

    project.tune(*arguments)
    assert project.states() == ["COMPLETE", "FAIL", "COMPLETE", "COMPLETE"]
    assert rates(project)[3] == 0.25

    assert "module.lr=0.25 was queued before, as trial 3." in project.tune(*arguments).out
    assert len(project.states()) == 4


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("{module.lrr: 0.1}", "enqueue.module.lrr: is not searched. Did you mean 'module.lr'?"),
        ("{module.lr: -1}", "enqueue.module.lr: expected a number above 0, got -1."),
        ("{module.optimizer: adm}", "'adm' is not a choice. Did you mean 'adam'?"),
        ("{module.momentum: 0.5}", "is searched only with module.optimizer sgd"),
        ("module.lr:0.1", "expected values in quotes, as in 'enqueue={module."),
    ],
)
def test_a_mistake_in_enqueue_is_named_before_anything_runs(project, value, message):
    more = "  module.optimizer: [sgd, adam]\n"
    more += "  module.momentum: {type: float, low: 0, high: 1, when: {module.optimizer: sgd}}\n"
    project.task.write_text(project.task.read_text() + more)
    assert message in project.refuse(f"enqueue={value}")
    assert not Path("results").exists()
