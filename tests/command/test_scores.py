"""What is read from a command's output."""

import math
import tracemalloc
from pathlib import Path

import pytest

from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.projects.command.metrics import MetricReader
from optuna_caboil.tune.tasks.project import RunFailedError


def train_on(folder, output, **options):
    data = output if isinstance(output, bytes) else output.encode()
    folder.script(f"sys.stdout.buffer.write({data!r})")
    return folder.train(**options)


def curve(trial):
    return list(trial.intermediate_values.values())


def test_each_line_that_gives_the_metric_is_a_step(folder):
    lines = {
        "val_loss: 0.31": 0.31,
        "epoch=2 val_loss=3.2e-1, lr=1": 0.32,
        '{"epoch": 3, "val_loss": 0.33}': 0.33,
        "{'val_loss': 0.34, 'epoch': 4.0}": 0.34,
        "{'val_loss': '0.35', 'epoch': '5'}": 0.35,
        "INFO:root:val_loss = -1.": -1,
        "\x1b[32mval_loss\x1b[0m: \x1b[1m.5\x1b[0m\r": 0.5,
        "val_loss: tensor(0.25, device='cuda:0')": 0.25,
        "{'val_loss': np.float64(2E+1)}": 20,
        "best_val_loss: 9 val_loss_std: 9 val_loss: 7": 7,
        "val_loss: inf": math.inf,
    }
    others = [
        "best_val_loss: -9 val_loss_std=-9 train/val_loss: -9 min.val_loss=-9 --val_loss=-9",
        "Best val_loss: -9",
        "val_loss: info",
        "val_loss: 0,31",
        '{"val_loss": null}',
        "val_loss improved from 3 to 2",
    ]
    trial = train_on(folder, "\n".join([*others, *lines]))
    assert trial.intermediate_values == dict(enumerate(lines.values(), 1))
    assert trial.value == -1


@pytest.mark.parametrize(
    "epoch",
    [
        "\r1/2 val_loss=0\r2/2 val_loss=0\nval_loss: {}\n",
        "1/2 val_loss=0\r2/2 val_loss=0\r\nval_loss: {}\n",
        "batch 1/2 val_loss=0\repoch done, val_loss: {}\n",
        "\r 50%|# | 1/2 [00:01<00:01, 1.0s/it, val_loss=0]\r    \rval_loss: {}\n",
        "\r 50%|# | 1/2 [00:01<00:01, 1.0it/s, val_loss=0]val_loss: {}\n",
        "\r1/2 [00:01<?, val_loss=0]\n\r1/9 [00:00<?, val_loss=0]\x1b[A\nval_loss: {}\n",
        "1/2 - ETA: 1s - loss: 0\b\b\b\r2/2 - 2s 1s/step - loss: 0 - val_loss: {}\n",
    ],
)
def test_a_progress_bar_adds_no_steps(folder, epoch):
    assert curve(train_on(folder, epoch.format(3) + epoch.format(2))) == [3, 2]


def test_a_unit_that_changes_is_refused():
    reader = MetricReader(["size", "loss"], {})
    assert reader.read("size: 1.2M loss: 3 steps=4") == {"size": 1.2, "loss": 3}
    assert reader.read("loss: 2 K=5 size: 2 M parameters") == {"size": 2, "loss": 2}
    assert reader.read("size: inf") == {"size": math.inf}
    for other, unit in [("900K", "K"), ("900", "none")]:
        with pytest.raises(TuneError, match=f"prints size has changed from M to {unit}"):
            reader.read(f"size: {other}")


def test_a_bar_gives_the_score_if_nothing_else_does(folder):
    assert curve(train_on(folder, "\r1/2 val_loss=1\r2/2 val_loss=2")) == [2]


def test_so_does_the_summary_of_wandb(folder):
    summary = "wandb: val_loss █▃▁\nwandb: best val_loss 1\nwandb:      val_loss 2.5\n"
    assert curve(train_on(folder, summary)) == [2.5]
    assert curve(train_on(folder, "val_loss: 3\n" + summary)) == [3]


def test_a_bar_on_one_stream_does_not_run_into_a_line_on_the_other(folder):
    folder.script("os.write(1, b'\\r50% loss'); os.write(2, b'val_loss: 2\\n')")
    assert curve(folder.train()) == [2]


def test_a_metric_that_a_line_gives_twice_is_warned_of(folder):
    folder.task(metric="loss")
    with pytest.warns(UserWarning, match="gives loss more than once"):
        train_on(folder, "train loss: 1, val loss: 2")
    folder.task(metric="val loss")
    assert train_on(folder, "train loss: 1, val loss: 2").value == 2


@pytest.mark.parametrize(
    "pattern",
    [
        {"val_loss": r"valid loss +(\S+)", "ms": r"(\d+) ms"},
        r"(?P<ms>\d+) ms.*valid loss +(?P<val_loss>\S+)",
    ],
)
def test_a_pattern_serves_any_other_form(folder, pattern):
    folder.task(pattern=pattern, constraints={"ms": {"max": 20}})
    trial = train_on(folder, "| 12 ms | valid loss  5.5, |\n| 13 ms | valid loss 6 |\nval_loss: 1")
    assert curve(trial) == [5.5, 6]
    assert trial.user_attrs["constrained"] == {"ms": 12}


@pytest.mark.parametrize(
    "output",
    [
        "val_loss=3 ms=10\nval_loss=1 ms=25\nval_loss=2 ms=30",
        "val_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30",
        "ms=10\nval_loss=3\nms=25\nval_loss=1\nms=30\nval_loss=2",
        "ms=25\nval_loss=3\nval_loss=1\nval_loss=2",
        "val_loss=3\nval_loss=1\nval_loss=2\nms=25",
    ],
)
def test_a_constraint_is_read_at_the_best_step(folder, output):
    folder.task(constraints={"ms": {"max": 20}})
    trial = train_on(folder, output)
    assert (trial.value, trial.user_attrs["constrained"]) == (1, {"ms": 25})
    assert trial.system_attrs["constraints:ms <= 20"] == 5


@pytest.mark.parametrize(
    "output",
    ["size=7\nacc=0.5\nacc=0.9", "size=7 acc=0.5\nsize=7 acc=0.9", "acc=0.5\nacc=0.9\nsize=7"],
)
def test_the_smallest_model_is_judged_once_it_is_trained(folder, output):
    folder.task(metric="size", constraints={"acc": {"min": 0.8}})
    trial = train_on(folder, output)
    assert (trial.value, trial.user_attrs["constrained"]) == (7, {"acc": 0.9})


def test_a_constraint_that_is_never_printed_fails_the_run(folder):
    folder.task(constraints={"ms": {"max": 20}})
    with pytest.raises(RunFailedError, match=r"did not print ms\. It printed: val_loss, msec"):
        train_on(folder, "val_loss=1 msec=3")


def test_the_best_step_counts_in_either_direction_and_nan_never_does(folder):
    folder.task(direction="maximize")
    assert train_on(folder, "val_loss: NaN\nval_loss: 2\nval_loss: 1\nval_loss: nan").value == 2


def test_any_encoding_is_read_and_kept_as_it_came(folder):
    data = "époque val_loss: 2\n".encode("latin-1") + "val_loss: 1\n".encode("utf-16-be")
    assert curve(train_on(folder, data)) == [2, 1]
    assert Path("run/output.log").read_bytes() == data


def test_output_of_any_size_takes_little_memory(folder):
    folder.script("for _ in range(400): os.write(1, b'\\xff' * 100_000)\nprint(' val_loss: 2')")
    tracemalloc.start()
    try:
        assert folder.train().value == 2
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()
    assert Path("run/output.log").stat().st_size == 40_000_013


def test_a_flood_of_steps_is_thinned_and_keeps_its_best(folder):
    folder.script("for step in range(1, 5001): print('val_loss:', abs(step - 4321))")
    trial = folder.train()
    assert len(curve(trial)) < 1200
    assert (trial.value, min(curve(trial)), trial.last_step) == (0, 0, 5000)
