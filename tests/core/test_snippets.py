"""The Python that a reader would copy runs, given the reader's own model and training."""

import math

import optuna
import pytest

import optuna_caboil.lightning
from tests.lightning.toys import Scripted, make_trainer
from tests.test_docs import BLOCK, ROOT


class Model(Scripted):
    def __init__(self, lr=None, learning_rate=None, width=None):
        super().__init__()
        self.top, self.epoch, self.best_score = 1 / (1 + (lr or learning_rate)), 0, 0.0

    def validation_step(self, batch):
        self.log("val_acc", train_one_epoch(self))


def train_one_epoch(model):
    model.epoch += 1
    model.best_score = model.top * (1 - math.exp(-model.epoch))
    return model.best_score


@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("page", ["README.md", "docs/objective.md"])
def test_a_pages_snippets_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    earlier = optuna.create_study(study_name="last-week", storage="sqlite:///studies.db")
    earlier.optimize(lambda trial: trial.suggest_float("lr", 1e-4, 0.1), n_trials=1)
    optimize = optuna.Study.optimize
    monkeypatch.setattr(
        optuna.Study, "optimize", lambda *given, **more: optimize(*given, **more | {"n_trials": 2})
    )
    monkeypatch.setattr("lightning.pytorch.Trainer", short_trainer)
    names = dict.fromkeys(["make_model", "MLP", "MyModel"], Model) | {
        "optuna": optuna,
        "optuna_caboil": optuna_caboil,
        "StopWhenSettled": optuna_caboil.StopWhenSettled,
        "Trainer": short_trainer,
        "datamodule": None,
        "train_one_epoch": train_one_epoch,
    }
    blocks = [code for kind, code in BLOCK.findall((ROOT / page).read_text()) if kind == "python"]
    # The Hugging Face recipe is run as a whole script, with the other examples.
    for code in (code for code in blocks if "hyperparameter_search" not in code):
        exec(code, names)
        if "def objective" in code:
            if "study.optimize" not in code:
                names["study"] = optuna.create_study(direction="maximize")
                names["study"].optimize(names["objective"])
            assert 0.8 < max(trial.values[0] for trial in names["study"].best_trials) < 1


def short_trainer(callbacks, max_epochs, devices):
    return make_trainer(*callbacks, max_epochs=3, devices=devices, num_sanity_val_steps=0)
