"""Runs ``caboil-tune`` on a stand-in, as a user would, in a folder that gets all its files."""

import subprocess
import sys
from pathlib import Path
from typing import Any

import yaml

SCRIPT = Path(__file__).with_name("stand_in_script.py").resolve()
EPOCHS = 4
_GOAL = {"metric": "val_loss", "direction": "minimize"}
_RATES = {"type": "loguniform", "low": 1e-3, "high": 0.3}


def command_task(seconds: float) -> dict[str, Any]:
    command = [sys.executable, str(SCRIPT), str(seconds), "{lr}"]
    return {"command": command, **_GOAL, "search_space": {"lr": _RATES}, "code_dir": "."}


def module_task(seconds: float, batches: int) -> dict[str, Any]:
    module = {"_target_": "stand_in.StandIn", "epoch_seconds": seconds / EPOCHS, "batches": batches}
    task = {"module": module, "trainer": {"accelerator": "cpu"}, "max_epochs": EPOCHS, **_GOAL}
    return task | {"search_space": {"module.lr": _RATES}, "code_dir": str(SCRIPT.parent)}


def start_search(
    folder: Path, task: dict[str, Any], *overrides: str, python: str = sys.executable
) -> subprocess.Popen[bytes]:
    """In a process group of its own. Its output goes to ``log.txt``."""
    (folder / "task.yaml").write_text(yaml.safe_dump(task))
    command = [python, "-m", "optuna_caboil.tune", "task=task.yaml", "baseline=false", *overrides]
    with (folder / "log.txt").open("ab") as log:
        return subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True)


def last_words(folder: Path) -> str:
    return (folder / "log.txt").read_text()[-2000:]
