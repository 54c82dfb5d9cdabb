"""A program that fits several times is scored as a person would: by its folds or its last stage."""

import json
from pathlib import Path

import pytest

SCRIPT = """
import hydra
from lightning.pytorch import Trainer
from toy_model import Line, Points

class Net(Line):
    def validation_step(self, batch):
        self.log("val_loss", self.curve[self.current_epoch])

class Teacher(Net):
    pass

def fit(model, *curve):
    model.curve = curve
    trainer = Trainer(max_epochs=2, limit_val_batches=len(curve), num_sanity_val_steps=0)
    trainer.fit(model, Points())
    return trainer.checkpoint_callback.best_model_path

def load(path):
    return Net.load_from_checkpoint(path, lr=0.1)

@hydra.main(config_path=".", config_name="config", version_base="1.3")
def main(cfg):
    net = Net(cfg.lr)
    FITS

if __name__ == "__main__":
    main()
"""
TASK = "{hydra_config: config.yaml, script: train.py, metric: val_loss, direction: minimize}"
CASES = {
    "folds": ("fit(net, 3, 1); fit(Net(0.1), 2, 5); fit(Net(0.1), 7, 6)", 3),
    "fine-tuning": ("fit(net, 2, 1); fit(net, 4, 5)", 4),
    "folds that begin from one checkpoint": (
        "path = fit(net, 2, 1); fit(load(path), 4, 5); fit(load(path), 9, 8)",
        6,
    ),
    "two stages in each fold": (
        "fit(net, 1, 1); fit(net, 2, 2); net = Net(0.1); fit(net, 1, 1); fit(net, 4, 4)",
        3,
    ),
    "another model first": ("fit(Teacher(0.1), 2, 1); fit(net, 4, 5)", 4),
    "folds and then all the data": ("fit(net, 3, 2); fit(Net(0.1), 4, 5); fit(net)", 3),
}


@pytest.mark.parametrize("case", CASES)
def test_the_score_is_the_mean_of_the_folds_last_stages(project, case):
    fits, score = CASES[case]
    Path("train.py").write_text(SCRIPT.replace("FITS", fits))
    Path("config.yaml").write_text("lr: 0.1")
    project.task.write_text(TASK)

    result = project.tune("n_trials=1")

    (record,) = Path("results").glob("*/best.json")
    best = json.loads(record.read_text())
    assert project.study().best_value == best["value"] == score
    assert not best.get("test")  # The first fit's data may be another fold's.
    assert "calls fit more than once" in result.err
    assert "failed" not in result.err
