import runpy
import sys
from pathlib import Path

import pytest
import torch

from lightning_modules.fashion_mnist import _DEBIAN_DIR


@pytest.mark.skipif(not _DEBIAN_DIR.exists(), reason="apt install dataset-fashion-mnist")
@pytest.mark.filterwarnings("ignore:::lightning")
@pytest.mark.parametrize("name", ["lightning_callback.py", "ddp.py"])
def test_an_example_searches_with_curves_and_costs(name, monkeypatch, capsys):
    if name == "ddp.py" and torch.cuda.device_count() == 1:
        pytest.skip("needs two GPUs or none")
    path = Path(__file__).parents[2] / "examples" / name
    monkeypatch.setattr(sys, "argv", [name, "10"])
    study = runpy.run_path(str(path), run_name="__main__")["study"]
    assert len(study.trials) == 10
    assert list(study.best_trial.intermediate_values) == [1, 2, 3, 4, 5]
    assert all(trial.user_attrs["cost"] > 0 for trial in study.trials)
    assert f"Best accuracy {study.best_value:.3f}" in capsys.readouterr().out
    assert len(path.read_text().splitlines()) < 40
