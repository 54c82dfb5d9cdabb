import runpy
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
import torch

from lightning_modules.fashion_mnist import _DEBIAN_DIR
from optuna_caboil.study.trials import span_in
from tests.lightning.resumable import first_run_stopped

pytestmark = [
    pytest.mark.skipif(not _DEBIAN_DIR.exists(), reason="apt install dataset-fashion-mnist"),
    pytest.mark.filterwarnings("ignore:::lightning"),
]


@pytest.mark.usefixtures("forked_ranks")
@pytest.mark.parametrize("name", ["lightning_callback.py", "ddp.py", "lightning_resume.py"])
def test_an_example_searches_with_curves_and_costs(name, tmp_path, monkeypatch, capsys):
    if name == "ddp.py" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs or none")
    path = Path(__file__).parents[2] / "examples" / name
    monkeypatch.setattr(sys, "argv", [name, "2", str(tmp_path)])
    pauses = name == "lightning_resume.py"
    with first_run_stopped() if pauses else nullcontext():
        study = runpy.run_path(str(path), run_name="__main__")["study"]
    assert len(study.trials) == 2
    assert list(span_in(study, study.best_trial).reports) == [1, 2, 3, 4, 5]
    assert all(trial.user_attrs["cost"] > 0 for trial in study.trials)
    assert f"Best accuracy {study.best_value:.3f}" in capsys.readouterr().out
    resumes = any(len(span_in(study, trial).trials) > 1 for trial in study.trials)
    assert resumes == pauses
