"""Which numbers of a run's output are its steps and its score. No process is started."""

import json
import math
import random
import re
import statistics

import pytest

from optuna_caboil.tune.trial.reading import (
    Reading,
    UnclearScoreError,
    Wanted,
    points,
    sieve,
    suggest_metric,
)
from optuna_caboil.tune.trial.reading.level import best_stretch

VALID, TRAIN = [0.9, 0.5, 0.4, 0.6], [0.3, 0.2, 0.1, 0.05]
TRACEBACK = "Traceback (most recent call last):\n  File 'a.py', line 3\nValueError: no good\n"


def epochs(line, valid=VALID):
    """{e} is the epoch, {v} its validation score and {t} its training score."""
    return "".join(
        line.replace("{e}", str(e)).replace("{v}", str(v)).replace("{t}", str(t)) + "\n"
        for e, (v, t) in enumerate(zip(valid, TRAIN, strict=False), 1)
    )


class Study:
    """Reads one run after another, and passes the first one's choice on as a storage would."""

    def __init__(self, folder):
        self.folder, self.choice, self.runs = folder, None, 0

    def begin(self, *metrics, sign=-1, **options):
        self.runs += 1
        self.run = self.folder / f"trial-{self.runs}"
        self.run.mkdir()
        return Reading(Wanted(metrics, sign, **options), self.choice, self.run)

    def read(self, output, *metrics, **options):
        reading, steps = self.begin(*metrics, **options), []
        for event in output.splitlines(keepends=True) if isinstance(output, str) else output:
            if isinstance(event, str):
                reading.add_output(0, event.encode())
            else:
                reading.add_logged(event)
            steps += reading.steps()
        result = reading.end(is_whole=True)
        self.choice = self.choice or json.loads(json.dumps(result.choice))
        self.early, self.steps = len(steps), [*steps, *result.steps]
        self.curve = [step.values[metrics[0]] for step in self.steps]
        return result

    def suggest(self, output, metric=None):
        reading = self.begin()
        reading.add_output(0, output.encode())
        reading.close()
        return suggest_metric(self.run, metric, None)


@pytest.fixture
def study(tmp_path):
    return Study(tmp_path)


def logged(name, value, step=None, source="wandb", **more):
    return {"source": source, "values": {name: value}, "step": step, **more}


FORMS = [
    ("val_loss", "val_loss: {v}"),
    ("val_loss", "INFO:root:val_loss = {v}"),
    ("val_loss", "\x1b[32mval_loss\x1b[0m: \x1b[1m{v}\x1b[0m\r"),
    ("val_loss", "epoch={e} val_loss=tensor({v}, device='cuda:0'), lr=1e-3"),
    ("val_loss", "{'val_loss': np.float64({v}), 'epoch': {e}}"),
    ("val_loss", '{"epoch": {e}, "val_loss": "{v}"}'),
    ("val_loss", "best_val_loss: 0.01 val_loss_std: 0.02 train/val_loss: 0.03 val_loss: {v}"),
    ("val_loss", "val_loss: {v}\nBest val_loss: 0.01\nval_loss improved from 0.02 to 0.01"),
    ("val_loss", "Tue Mar  {e} 10:0{e}:11 2026 run-3fa2c{e}b fit.py:88] epoch {e} val_loss {v}"),
    ("val loss", "step {e}00: train loss {t}, val loss {v}"),
    ("loss", "iter {e}: loss {t}, time 3.1ms\nstep {e}: train loss {t}, val loss {v}"),
    ("Loss", "Epoch {e}/4\n-----\ntrain Loss: {t} Acc: 0.9\nval Loss: {v} Acc: 0.8"),
    ("Err", "Train Loss: 1 Err: {t} | Val Loss: 2 Err: {v}"),
    ("loss", "epoch {e} train_loss={t} valid_loss={v}"),
    ("loss", "epoch {e} loss (train/val): {t}/{v}"),
    (
        "loss",
        "2026-03-01 10:00:0{e},123 | INFO | train | epoch 00{e} | loss {t} | wps 900\n"
        "2026-03-01 10:00:0{e},456 | INFO | valid | epoch 00{e} | loss {v} | best_loss 0.01",
    ),
    ("loss", "batch 9 loss: {t}\nLOSS train {t} valid {v}"),
    ("loss", "epoch {e}: loss {t} (train), loss {v} (val)"),
    ("loss", '{"loss": {t}, "split": "train"}\n{"loss": {v}, "split": "val"}'),
    ("val_loss", "epoch {e} val_loss: {v} best so far: val_loss: 0.01"),
    ("Loss", "Vali Loss: {v} Test Loss: {t}\nValidation loss decreased (0.01 --> {v})"),
    ("loss", "ep {e} trn_loss {t} vld_loss {v}"),
    ("err", "epoch {e} val loss/err: {t}/{v}"),
    ("loss", "Training:\n  loss: {t}\nValidation:\n  loss: {v}"),
    ("loss", "loss: {t}\nloss: {t}\nValidating...\nloss: {v}"),
    ("val loss", "Epoch {e}\n== Train ==\nloss {t}\n== Valid ==\nloss {v}"),
    ("loss", "Train Epoch: {e} [0/640 (0%)]\tLoss: {t}\nTest set: Average loss: {v}, n: 3"),
    ("error", "Error on the 500 held-out test images: {v} %"),
    ("loss", "Training loss after epoch {e}: {t}\nValidation loss after epoch {e}: {v}"),
    ("val_loss", "Epoch {e}/4\n9/9 - 1s - 20ms/step - loss: {t} - val_loss: {v}"),
    ("val_loss", "1/9 - ETA: 1s - loss: 1\b\b\r9/9 - 2s 1s/step - loss: {t} - val_loss: {v}"),
    ("episodic_cost", "global_step={e}00, episodic_cost=[{v}]"),
    ("mean_cost", "| rollout/      |     |\n|    mean_cost  | {v} |\n| time/ |  |\n| fps | 9 |"),
    ("cost", "| train/  |     |\n|   cost  | {t} |\n| eval/   |     |\n|   cost  | {v} |"),
    ("rmse", "[{e}]\ttrain-rmse:{t}\teval-rmse:{v}"),
    ("validation_1-rmse", "[{e}]\tvalidation_0-rmse:{t}\tvalidation_1-rmse:{v}"),
    ("l2", "[{e}]\ttraining's l2: {t}\tvalid_1's l2: {v}"),
    ("test", "{e}:\tlearn: {t}\ttest: {v}\tbest: 0.01 (0)\ttotal: 5ms\tremaining: 1s"),
    ("top1_err", "Test: top1_err {v} top5_err {t}\nTest (EMA): top1_err 0.01 top5_err 0.01"),
    ("val_loss", "val_loss: {v}\nEMA val_loss: {t}"),
    ("val_loss", "epoch {e} val_loss {v}\nepoch {e} val_loss {v}"),
    ("val_loss", "\r1/2 val_loss=0\r2/2 val_loss=0\nval_loss: {v}"),
    ("val_loss", "\r 50%|# | 1/2 [00:01<00:01, 1.0it/s, val_loss=0]val_loss: {v}"),
    ("val_loss", "\r1/2 [00:01<?, val_loss=0]\n\r1/9 [00:00<?, val_loss=0]\x1b[A\nval_loss: {v}"),
    ("loss", "\rVal:  0%| | 0/9 [00:00<?]\rVal: 100%|#| 9/9 [00:01<00:00, 9it/s, loss={v}]"),
    (
        "mAP50",
        "  Epoch  GPU_mem  box_loss  Size\n   {e}/4   2G   {t}   640: 100%|##| 8/8 [00:01<00:00]\n"
        "  Class  Images  P  mAP50  mAP50-95: 100%|##| 4/4 [00:01<00:00]\n"
        "  all  128  0.7  {v}  0.1",
    ),
]


@pytest.mark.parametrize(("metric", "line"), FORMS)
def test_the_validation_curve_is_read_in_the_first_run_and_in_the_next(study, metric, line):
    assert study.read(epochs(line), metric).values == {metric: 0.4}
    assert study.curve == VALID
    assert study.read(epochs(line, [7, 3e-05, 5]), metric).values == {metric: 3e-05}
    assert (study.curve, study.early) == ([7, 3e-05, 5], 3)


@pytest.mark.parametrize(
    ("titles", "row"),
    [
        ("epoch     train_loss  valid_loss  time", "{e}         {t}    {v}    00:01"),
        ("epoch train_loss valid_loss\n----- ---------- ----------", "{e} {t} {v}"),
        ("| Epoch | Training Loss | Validation Loss |", "| {e} | {t} | {v} |"),
        ("epoch,train_loss,valid_loss", "{e},{t},{v}"),
    ],
)
def test_a_table_names_its_columns_once(study, titles, row):
    for _ in range(2):
        study.read(f"{titles}\n{epochs(row)}", "loss")
        assert study.curve == VALID


@pytest.mark.parametrize(
    ("line", "metric", "value"),
    [
        ("Accuracy: 150/200 (75%)", "Accuracy", 75),
        ("Accuracy: 150/200", "Accuracy", 0.75),
        ("accuracy is 75.5%.", "accuracy", 75.5),
        ("parameters: 55.1 K", "parameters", 55100),
        ("55.1 K    Trainable params", "Trainable params", 55100),
        ("parameters: 1,234,567", "parameters", 1234567),
        ("latency 31 ms", "latency", 31),
        ("loss: 2 K=5", "loss", 2),
        ("loss 2 T 12", "loss", 2),
        ("The model has 2,592,105 trainable parameters", "parameters", 2592105),
        ("0.84 accuracy with a standard deviation of 0.02", "accuracy", 0.84),
        ("CV acc: [0.8 0.9 0.7]\nCV acc: 0.8001", "acc", 0.8001),
        ("steps: 120", "steps", 120),
        ("mAP@.5: 0.7 mAP@.5:.95: 0.4", "mAP@.5:.95", 0.4),
        ("error at 10 dB = 0.4", "error at 10 dB", 0.4),
        ("Acc (%): 91", "Acc (%)", 91),
        ("Top-1 error: 3 Top-5 error: 1", "Top-1 error", 3),
        ("reward=-1.5e+2", "reward", -150),
        ("│  test_acc  │  0.5  │", "test_acc", 0.5),
    ],
)
def test_a_number_is_what_a_person_reads(study, line, metric, value):
    assert study.read(line, metric).values == {metric: value}


def test_a_unit_may_change(study):
    assert study.read("size: 1.2M time: 900 ms", "size", "time").values == {
        "size": 1.2e6,
        "time": 900,
    }
    assert study.read("size: 900K time: 1.5 s", "size", "time").values == {
        "size": 9e5,
        "time": 1500,
    }


def test_a_decimal_comma_is_not_misread(study):
    with pytest.raises(UnclearScoreError, match="gave no loss"):
        study.read("loss: 1,234\nloss: 0,31", "loss")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("{'lr': 0.1, 'monitor': 'val_loss', 'val_loss': 0.0}", ""),
        ("Namespace(lr=0.1, val_loss=0.25)", ""),
        ("lr: 0.1\nseed: 3\nval_loss: 0.0", ""),
        ("Initial val_loss: 0.01", "Final val_loss: 0.6"),
        ("", "Testing\n{line}"),
        ("", "Training finished in 3 s\n{line}"),
        ("", "Loading the best model\n{line}"),
        ("", "Test set: {line}"),
        ("Loading test data", "Best epoch 3 val_loss: 0.4"),
    ],
)
@pytest.mark.parametrize("line", ["val_loss: {v}", "epoch {e} val_loss: {v}"])
def test_what_comes_before_and_after_the_training_is_no_step(study, line, before, after):
    closing = after.replace("{line}", line.format(e=4, v=0.01))
    for _ in range(2):
        assert (
            study.read(f"{before}\n{epochs(line)}{closing}", "val_loss").values["val_loss"] == 0.4
        )
        assert study.curve == VALID


@pytest.mark.parametrize(
    "echo",
    ["Namespace(seed=0, val_loss=0.0)", "{'lr': 0.1, 'val_loss': 0.01}", "seed: 3", "epoch: 3"],
)
@pytest.mark.parametrize("valid", [VALID[:3], [0.4]])
def test_nor_does_an_echo_mislead_a_short_run(study, echo, valid):
    study.read(f"{echo}\n" + epochs("val_loss: {v}", valid), "val_loss")
    assert study.curve == valid


@pytest.mark.parametrize("valid", [VALID, [0.4]])
@pytest.mark.parametrize("counter", [", 'epoch': {}.0", ""])
def test_a_closing_evaluation_of_no_new_epoch_is_no_step(study, valid, counter):
    line = "{'eval_loss': {v}, 'epoch': {e}.0}"
    closing = f"{{'eval_loss': 0.01{counter.format(len(valid))}}}"
    assert study.read(epochs(line, valid) + closing, "eval_loss").values == {"eval_loss": 0.4}


@pytest.mark.parametrize("remark", ["{} *", "* {}", "New best! {}", "{} (saved)"])
def test_a_line_may_change_from_epoch_to_epoch(study, remark):
    def output(*marked):
        lines = epochs("epoch {e} val_loss {v}").splitlines()
        return "\n".join(remark.format(x) if e in marked else x for e, x in enumerate(lines))

    for marked in [(0, 1, 2), (), (3,)]:
        study.read(output(*marked), "val_loss")
        assert study.curve == VALID


def test_a_line_may_hold_a_searched_word(study):
    study.read(epochs("adam relu epoch {e} val_loss {v}"), "val_loss")
    assert study.read(epochs("sgd tanh epoch {e} val_loss {v}"), "val_loss").failure is None


@pytest.mark.parametrize(
    "epoch",
    [
        "Test: [ 0/2] Err@1: 0.000 ( 0.000)\nTest: [ 1/2] Err@1: 9.0 (4.5)\n"
        "Test: [ 2/2] Err@1: 0.1 ({v})",
        "Epoch: [{e}][1/6] Err@1 0.0 (0.0)\nEpoch: [{e}][4/6] Err@1 0.0 ({t})\n"
        "Test: [1/4] Err@1 0.0 (0.0)\nTest: [3/4] Err@1 0.2 (0.1)\n * Err@1 {v} Err@5 0.0",
        "val batch 1 Err@1 {v}\nval batch 2 Err@1 {v}",
        "val batch 1 Err@1 0.0\nval batch 2 Err@1 9.0\nval Err@1 {v}",
    ],
)
def test_a_batch_is_not_taken_for_the_epoch(study, epoch):
    for _ in range(2):
        study.read(epochs(epoch), "Err@1")
        assert study.curve == VALID


@pytest.mark.parametrize(
    "output",
    [
        epochs("fold {e} val_loss: {v}"),
        epochs("Fold {e}/4: val_loss: {v}") + "Mean val_loss: 0.6 +- 0.2",
        epochs("val_loss: {v}") + "average val_loss: 0.6",
        epochs("Fold {e}\nval_loss: {v}") + "Mean of all:\nval_loss: 0.6",
        epochs("=== Fold {e} ===\nepoch 1 val_loss: 2\nepoch 2 val_loss: {v}"),
        epochs("split {e} val_loss: {v}"),
    ],
)
def test_folds_count_by_their_mean(study, output):
    for _ in range(2):
        assert study.read(output, "val_loss").values["val_loss"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("metric", "line"),
    [
        ("acc", "[city] val acc {v}\n[rural] val acc {t}"),
        ("rmse", "[{e}]\tvalidation_0-rmse:{v}\tvalidation_1-rmse:{t}"),
        ("loss", "epoch {e} loss {v}\nepoch {e} loss {t}"),
        ("Loss", "Epoch: {e}\nStep: 3ms | Loss: {v} 391/391\nStep: 3ms | Loss: {t} 100/100"),
        ("acc", "epoch {e} tr_acc {v} ho_acc {t}"),
        ("loss", "epoch {e} policy loss {v} value loss {t}"),
    ],
)
def test_each_name_that_a_question_offers_chooses_its_line(study, metric, line):
    with pytest.raises(UnclearScoreError, match=f"2 numbers that may be {metric}") as raised:
        study.read(epochs(line), metric)
    offered = re.findall(r"^  (\S.*?)   ", str(raised.value), re.MULTILINE)
    for name, curve in zip(offered, [VALID, TRAIN], strict=True):
        study.choice = None
        study.read(epochs(line), name)
        assert study.curve == curve


def test_a_closing_test_is_not_preferred_to_a_curve_that_names_no_data(study):
    with pytest.raises(UnclearScoreError, match="Test acc"):
        study.read(epochs("epoch {e} acc {v}") + "Test acc 0.3", "acc")


def test_a_name_that_is_printed_just_so_is_obeyed_and_the_validations_is_offered(study):
    result = study.read(epochs("loss: {t} - val_loss: {v}"), "loss")
    assert study.curve == TRAIN
    assert "The validation's is val_loss." in result.notice


def test_a_misspelt_metric_is_answered_with_the_nearest_names_and_their_lines(study):
    with pytest.raises(UnclearScoreError) as raised:
        study.read(
            "It will be: 3\n{'val_loss': 0.0}\n" + epochs("valid_loss: {v} acc={t}"), "val_loss"
        )
    assert re.search(r"gave:\n  valid_loss +valid_loss: 0.9 acc=0.3\n", str(raised.value))
    assert "task.metric=valid_loss" in str(raised.value)
    assert "will be" not in str(raised.value)


def test_a_pattern_overrules_the_choice(study):
    patterns = {"loss": re.compile(r"train loss (\S+)")}
    study.read(epochs("train loss {t}, val loss {v}"), "loss", patterns=patterns)
    assert (study.curve, study.early) == (TRAIN, 4)


def test_the_first_run_says_what_is_read(study):
    notice = study.read(epochs("train acc {t}\nval acc {v}"), "acc", sign=1).notice
    assert notice[0] == "acc is read from lines such as: val acc 0.9"
    assert notice[1].startswith("Higher is better.")
    assert not study.read(epochs("val acc {v}"), "acc", sign=1).notice


def test_a_run_follows_a_choice_that_another_made_meanwhile(study):
    reading = study.begin("score")
    reading.add_output(0, epochs("score {v}").encode())
    assert reading.steps() == []
    study.read(epochs("score {t}"), "score")
    reading.settle(study.choice)
    assert [step.values["score"] for step in reading.steps()] == VALID
    reading.close()


@pytest.mark.parametrize(
    "output",
    [
        "val_loss=3 ms=10\nval_loss=1 ms=25\nval_loss=2 ms=30",
        "val_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30",
        "ms=10\nval_loss=3\nms=25\nval_loss=1\nms=30\nval_loss=2",
        "ms=25\nval_loss=3\nval_loss=1\nval_loss=2",
        "val_loss=3\nval_loss=1\nval_loss=2\nms=25",
        "val_loss=4\nval_loss=3\nms=10\nval_loss=1\nms=25\nval_loss=2\nms=30",
        "train ms=1\nval_loss=3\nval ms=10\ntrain ms=2\nval_loss=1\nval ms=25",
    ],
)
def test_another_metric_counts_at_the_best_step(study, output):
    assert study.read(output, "val_loss", "ms").values == {"val_loss": 1, "ms": 25}


@pytest.mark.parametrize("line", ["size=7 acc={v}", "acc={v}"])
def test_the_smallest_model_is_judged_once_it_is_trained(study, line):
    assert study.read(epochs(line) + "size=7", "size", "acc").values == {"size": 7, "acc": 0.6}


def test_the_last_value_counts_if_the_task_says_so(study):
    assert study.read(epochs("loss {v}"), "loss", takes_last=True).values == {"loss": 0.6}


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        ("val_loss: nan", "diverged: val_loss was nan at its last step, 4"),
        ("val_loss: inf", "diverged"),
        (TRACEBACK, "ended after step 3 of 4 with: ValueError: no good"),
        ("CUDA out of memory, giving up", "out of memory"),
        ("run.sh: line 3: 4242 Killed python train.py", "Killed"),
        ("Training failed: bad shape", "bad shape"),
    ],
)
def test_a_run_that_breaks_has_no_score(study, ending, cause):
    study.read(epochs("val_loss: {v}"), "val_loss")
    assert cause in study.read(epochs("val_loss: {v}", VALID[:3]) + ending, "val_loss").failure


@pytest.mark.parametrize(
    ("line", "ending"),
    [("val_loss: {v}", "RuntimeError: out of memory"), ("epoch {e}/9 val_loss: {v}", TRACEBACK)],
)
def test_nor_has_a_first_run_that_breaks(study, line, ending):
    result = study.read(epochs(line) + ending, "val_loss")
    assert result.failure
    assert result.choice is None


@pytest.mark.parametrize(
    "output",
    [
        epochs("val_loss: {v}", VALID[:3]) + "Stopping early. Test error: 0.3",
        epochs("val_loss: {v}") + TRACEBACK,
        epochs("val_loss: {v}", VALID[:3]) + "Failed to upload",
        epochs("val_loss: {v}", VALID[:3]) + "Exception ignored in: <Pool>\n" + TRACEBACK,
        "out of memory, skipping a batch\n" + epochs("val_loss: {v}", [math.nan, 0.4]),
    ],
)
def test_an_early_stop_or_a_harmless_error_is_no_breakdown(study, output):
    study.read(epochs("val_loss: {v}") + "Failed to upload", "val_loss")
    assert study.read(output, "val_loss")[:2] == ({"val_loss": 0.4}, None)


@pytest.mark.parametrize(
    "curve",
    [
        [1 / step for step in range(1, 9)],
        [(step - 12) ** 2 / 100 + 0.3 for step in range(30)],
        [abs(step - 4321) for step in range(5000)],
        [100 if step == 20 else (step - 24) ** 2 / 100 + 0.3 for step in range(40)],
        [0.5 + 1 / step + 0.002 * (-1) ** step for step in range(1, 100)],
        [3, 1, 2, 1.5, 4],
        [50, 49, 50, 48, 49, 48, 49, 48, 47, 48, 47, 20],
    ],
)
def test_a_smooth_curve_scores_its_best_step(curve):
    assert best_stretch(curve, -1).value == min(curve)


def test_one_lucky_episode_on_a_flat_curve_does_not_win():
    assert best_stretch([50] * 50 + [500] + [50] * 50, 1).value < 60


@pytest.mark.parametrize("steps", [15, 50, 300])
def test_noise_gains_a_run_next_to_nothing(steps):
    draw = random.Random(0)
    curves = [[draw.gauss(5, 1) for _ in range(steps)] for _ in range(200)]
    assert statistics.mean(map(max, curves)) > 6.6
    assert statistics.mean(best_stretch(curve, 1).value for curve in curves) < 5.5


@pytest.mark.parametrize(
    "episode",
    [
        lambda d: min(500, d.expovariate(1 / 300)),
        lambda d: d.lognormvariate(5, 1),
        lambda d: 1250 * (d.random() < 0.2),
    ],
)
def test_returns_are_scored_by_their_level_and_so_are_the_steps_that_are_judged(study, episode):
    draw = random.Random(0)
    returns = [episode(draw) for _ in range(400)]
    result = study.read("".join(f"return={value}\n" for value in returns), "return", sign=1)
    assert result.values["return"] == pytest.approx(250, rel=0.25)
    assert study.curve[-1] == pytest.approx(250, rel=0.25)
    assert "noisy" in result.remark


def test_a_flood_of_steps_is_thinned_and_keeps_its_best(study):
    output = "".join(f"val_loss: {abs(step - 4321)}\n" for step in range(1, 5001))
    assert study.read([output], "val_loss").values == {"val_loss": 0}
    assert len(study.steps) < 1200
    assert (min(study.curve), study.steps[-1].number) == (0, 5000)


def test_of_a_greater_flood_only_some_lines_are_read_but_the_last_is_among_them(study, monkeypatch):
    monkeypatch.setattr(sieve, "_ALL_READ", 100)
    output = "".join(f"val_loss: {1 / step}\n" for step in range(1, 5001))
    assert study.read([output + "Done\n"], "val_loss").values == {"val_loss": 1 / 5000}
    assert study.steps[-1].number < 2000


@pytest.mark.parametrize(
    "line", ["step {0} loss {0}.5 lr 1e-{0}\n", "sample {0:x}z{1}\n", "{1} {0}\n"]
)
def test_a_flood_of_other_lines_is_not_parsed(study, line, monkeypatch):
    parsed, fields_in = [], points.fields_in
    monkeypatch.setattr(points, "fields_in", lambda text: parsed.append(text) or fields_in(text))
    letters = str.maketrans("0123456789", "ghijkmnopq")
    flood = "".join(line.format(i, str(i).translate(letters)) for i in range(10_000))
    assert study.read([flood, epochs("val_loss: {v}")], "val_loss").values == {"val_loss": 0.4}
    assert len(parsed) < 4000


@pytest.mark.parametrize(
    ("metric", "name"),
    [("val_loss", "val_loss"), ("val_loss", "val/loss"), ("val_loss", "charts/x")],
)
def test_a_logged_value_is_preferred_to_a_printed_one(study, metric, name):
    events = [e for v in VALID for e in (f"val_loss: {v}\n", logged(name, v + 0.00123))]
    for _ in range(2):
        assert study.read(events, metric).values == {metric: 0.4 + 0.00123}


def test_a_sweep_goes_by_what_wandb_was_given_last(study):
    events = [epochs("loss {v}"), logged("loss", 2, 1), logged("loss", 3, 1), "val loss 1\n"]
    assert study.read(events, "loss", takes_last=True).values == {"loss": 3}


def test_writers_that_share_a_tag_are_told_apart_by_their_folders(study):
    pairs = zip(TRAIN, VALID, strict=True)
    events = [
        logged("loss", value, step, "TensorBoard", folder=folder)
        for step, pair in enumerate(pairs)
        for folder, value in zip(["train", "val"], pair, strict=True)
    ]
    study.read(events, "loss")
    assert study.curve == VALID


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("history.csv", "\ufeffepoch, loss, val_loss\r\n" + epochs("{e},{t},{v}\r")),
        ("logs/metrics.csv", "loss,step,val_loss\n" + epochs("{t},{e},\n,{e},{v}")),
        ("history.tsv", "\tval_loss\n" + epochs("{e}\t{v}")),
        ("log.jsonl", epochs('{"epoch": {e}, "val": {"loss": {v}}, "note": "x"}')),
        ("log.txt", epochs('{"epoch": {e}, "val_loss": {v}}')),
    ],
)
def test_a_file_in_the_runs_folder_is_read_as_it_grows(study, name, text):
    reading = study.begin("val_loss")
    path = study.run / name
    path.parent.mkdir(exist_ok=True)
    path.write_text(text[: text.index("0.4") + 2], encoding="utf-8")  # Half a number.
    assert [step.values["val_loss"] for step in reading.steps()] == VALID[:2]
    path.write_text(text, encoding="utf-8")
    result = reading.end(is_whole=True)
    assert [step.values["val_loss"] for step in result.steps] == VALID[2:]


def test_printed_steps_stand_in_for_a_file_that_is_written_at_the_end(study):
    for _ in range(2):
        reading = study.begin("score")
        reading.add_output(0, epochs("epoch {e} score {v}").encode())
        early = reading.steps()
        (study.run / "history.csv").write_text("epoch,score\n" + epochs("{e},{v}01"))
        result = reading.end(is_whole=True)
        study.choice = study.choice or result.choice
        assert result.values == {"score": 0.401}
    assert len(early) == 4


def test_a_file_of_predictions_is_no_curve(study):
    reading = study.begin("loss")
    reading.add_output(0, epochs("epoch {e} loss {v}").encode())
    (study.run / "predictions.csv").write_text("id,loss\n" + epochs("{e},{t}"))
    assert reading.end(is_whole=True).values == {"loss": 0.4}


def test_the_summary_that_wandb_prints_is_not_read(study):
    with pytest.raises(UnclearScoreError):
        study.read("wandb:   val_loss 2.5", "val_loss")


@pytest.mark.parametrize(
    ("line", "metric", "direction"),
    [
        ("Epoch {e}/4  train_loss: {t}  val_loss: {v}  lr: 0.1", "val_loss", "minimize"),
        ("step {e}: train loss {t}, val loss {v}", "val loss", "minimize"),
        ("loss: {t} - val_loss: {t} - val_accuracy: {v}", "val_accuracy", "maximize"),
        ("Test: Loss {t} Acc@1 {v} Acc@5 {t}1", "test Acc@1", "maximize"),
        ("{'eval_loss': {v}, 'eval_runtime': {t}, 'epoch': {e}}", "eval_loss", "minimize"),
        ("episodic_return=[{v}] value_loss={t}\nSPS: 900", "episodic_return", "maximize"),
        ("epoch {e} val_gap {v}", "val_gap", "minimize"),
        ("{e}:\tlearn: {t}\ttest: {v}\tbest: 0.01 (0)\ttotal: 5ms", "test", "minimize"),
        ("epoch {e} loss {t} accuracy {v}", "accuracy", "maximize"),
    ],
)
def test_without_a_name_the_validation_score_is_suggested(study, line, metric, direction):
    assert study.suggest(epochs(line)) == (metric, direction)
    study.read(epochs(line), metric)
    assert study.curve == VALID


@pytest.mark.parametrize(
    ("output", "question"),
    [
        (epochs("val_bleu {v} val_rouge {t}"), "(?s)2 validation scores.*val_bleu.*val_rouge"),
        (epochs("epoch {e} loss {t}"), "no plain validation score"),
        (epochs("epoch {e} loss {t}") + "test accuracy 0.9", "no plain validation score"),
        ("val_gap 3", "task.direction=minimize"),
        ("Done.", "no other named number"),
    ],
)
def test_what_cannot_be_told_is_asked(study, output, question):
    with pytest.raises(UnclearScoreError, match=question):
        study.suggest(output)
