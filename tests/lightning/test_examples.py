import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from lightning_modules.fashion_mnist import _DEBIAN_DIR
from optuna_caboil.study.trials import history_of
from tests.tune.conftest import first_runs_stopped

pytestmark = [
    pytest.mark.skipif(not _DEBIAN_DIR.exists(), reason="apt install dataset-fashion-mnist"),
    pytest.mark.filterwarnings("ignore:::lightning"),
]


@pytest.mark.usefixtures("forked_ranks")
@pytest.mark.parametrize(
    "name",
    [
        "lightning_callback.py",
        "lightning_resume.py",
        pytest.param("ddp.py", marks=pytest.mark.slow),
    ],
)
def test_an_example_searches_with_curves_and_costs(name, tmp_path, monkeypatch, capsys):
    if name == "ddp.py" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs or none")
    path = Path(__file__).parents[2] / "examples" / name
    pauses = name == "lightning_resume.py"
    n_trials = 4 if pauses else 2
    monkeypatch.setattr(sys, "argv", [name, str(n_trials), str(tmp_path)])
    with first_runs_stopped() if pauses else nullcontext():
        study = runpy.run_path(str(path), run_name="__main__")["study"]
    assert len(study.trials) == n_trials
    assert list(history_of(study, study.best_trial).reports) == [1, 2, 3, 4, 5]
    assert all(trial.user_attrs["cost"] > 0 for trial in study.trials)
    assert f"Best accuracy {study.best_value:.3f}" in capsys.readouterr().out
    resumes = any(len(history_of(study, trial).trials) > 1 for trial in study.trials)
    assert resumes == pauses
