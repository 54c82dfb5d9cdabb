"""A task for benchmarks of the application, whose memory, speed and faults can be set."""

import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import psutil
import torch
from lightning.pytorch import LightningModule
from torch.utils.data import DataLoader

FAULT = "fault"  # The first trial to find this file in its working folder breaks its device.
_broken: list[bool] = []


class StandIn(LightningModule):
    """Shrinks one weight, the faster the higher its rate."""

    def __init__(
        self,
        lr: float,
        megabytes: int = 0,
        epoch_seconds: float = 0.0,
        batches: int = 1,
        journal: str | None = None,
    ) -> None:
        super().__init__()
        self.batches, self.journal, self.fit = batches, journal, uuid.uuid4().hex
        self.lr, self.epoch_seconds = lr, epoch_seconds
        self.weight = torch.nn.Parameter(torch.ones(()))
        self.ballast = torch.nn.Parameter(torch.ones(megabytes * 250_000))

    def training_step(self, batch: torch.Tensor) -> torch.Tensor:
        if self.journal is not None:
            with Path(self.journal).open("a") as file:
                # All of a run's trials have its seed.
                file.write(f"{torch.initial_seed()} {self.fit} {self.global_step} {time.time()}\n")
        time.sleep(self.epoch_seconds / self.batches)
        with suppress(FileNotFoundError):
            Path(FAULT).unlink()
            _broken.append(True)
        if _broken:
            raise torch.AcceleratorError("CUDA error: device-side assert triggered")
        return self.weight.square() / self.batches

    def validation_step(self, batch: torch.Tensor) -> None:
        self.log("val_loss", self.weight.abs())
        self.log("val_megabytes", psutil.Process().memory_info().rss / 1e6)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), self.lr)

    def train_dataloader(self) -> DataLoader:
        return DataLoader([0.0] * self.batches)  # type: ignore[arg-type]

    def val_dataloader(self) -> DataLoader:
        return DataLoader([0.0])  # type: ignore[arg-type]


def start_search(folder: Path, *overrides: str) -> subprocess.Popen[bytes]:
    """Tune it in a process group of its own. The folder gets the results and ``log.txt``."""
    task = Path(__file__).with_suffix(".yaml").resolve()
    command = [sys.executable, "-m", "optuna_caboil.tune", f"task={task}", "results_dir=."]
    with (folder / "log.txt").open("ab") as log:
        return subprocess.Popen(
            [*command, *overrides], cwd=folder, stdout=log, stderr=log, start_new_session=True
        )


def run_search(folder: Path, *overrides: str) -> None:
    if start_search(folder, *overrides).wait():
        sys.exit(f"The search failed:\n{last_words(folder)}")


def last_words(folder: Path) -> str:
    return (folder / "log.txt").read_text()[-2000:]
