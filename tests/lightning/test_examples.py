import runpy
import sys
from pathlib import Path

import pytest
import torch

from lightning_modules.fashion_mnist import _DEBIAN_DIR
from optuna_caboil.study.trials import span_in

pytestmark = [
    pytest.mark.skipif(not _DEBIAN_DIR.exists(), reason="apt install dataset-fashion-mnist"),
    pytest.mark.filterwarnings("ignore:::lightning"),
]


@pytest.mark.usefixtures("forked_ranks")
@pytest.mark.parametrize(
    ("name", "trials"), [("lightning_callback.py", 2), ("ddp.py", 2), ("lightning_resume.py", 5)]
)
def test_an_example_searches_with_curves_and_costs(name, trials, tmp_path, monkeypatch, capsys):
    if name == "ddp.py" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs or none")
    path = Path(__file__).parents[2] / "examples" / name
    monkeypatch.setattr(sys, "argv", [name, str(trials), str(tmp_path)])
    study = runpy.run_path(str(path), run_name="__main__")["study"]
    assert len(study.trials) == trials
    assert list(span_in(study, study.best_trial).reports) == [1, 2, 3, 4, 5]
    assert all(trial.user_attrs["cost"] > 0 for trial in study.trials)
    assert f"Best accuracy {study.best_value:.3f}" in capsys.readouterr().out
    resumes = any(len(span_in(study, trial).trials) > 1 for trial in study.trials)
    assert resumes == (name == "lightning_resume.py")
