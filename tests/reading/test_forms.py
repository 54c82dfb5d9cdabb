"""The forms in which scripts print their scores."""

import pytest

from optuna_caboil.tune.trial.reading import UnclearScoreError
from tests.reading.runs import VALID, epochs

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
    with pytest.raises(UnclearScoreError, match="logged no loss"):
        study.read("loss: 1,234\nloss: 0,31\nloss: 1,31\nloss: -12,3456", "loss")


@pytest.mark.parametrize(
    ("text", "value"),
    [("1,500.25", 1500.25), ("-12,345.67", -12345.67), ("1,234,567.", 1234567), ("1,0.5", 1)],
)
def test_commas_between_thousands_are_read(study, text, value):
    assert study.read(f"val_rmse: {text}", "val_rmse").values == {"val_rmse": value}


def test_lines_may_begin_with_the_searched_choices(study):
    for choices in ("adam relu cosine", "lion gelu poly"):
        output = f"[{choices}] epoch 1 val_loss: 0.5\n[{choices}] epoch 2 val_loss: 0.4"
        assert study.read(output, "val_loss").values == {"val_loss": 0.4}
