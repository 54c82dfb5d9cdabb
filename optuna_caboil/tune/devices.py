"""Share this machine's GPUs or cores among the workers."""

import functools
import itertools
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from filelock import FileLock, Timeout

from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.settings import Settings, torchrun_rank


@dataclass(frozen=True)
class Hardware:
    gpus: list[str]  # As CUDA_VISIBLE_DEVICES names them.
    cores: int

    @classmethod
    def detect(cls) -> "Hardware":
        count = torch.cuda.device_count()
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        names = visible.split(",") if visible else map(str, range(count))
        has_affinity = hasattr(os, "sched_getaffinity")
        cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
        return cls([name.strip() for name in names][:count], cores)


@dataclass(frozen=True)
class Placement:
    accelerator: str
    local_devices: int
    environments: list[dict[str, str]]  # For each worker, what to add to its environment.


def place(settings: Settings, hardware: Hardware) -> Placement:
    """Give each worker GPUs of its own, and its share of the cores."""
    workers, devices = settings.workers, settings.devices
    if torchrun_rank() is not None:
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
    accelerator = _accelerator(settings, hardware)
    if accelerator == "cuda" and workers * devices > len(hardware.gpus):
        raise BadKeyError(
            "workers" if workers > 1 else "devices",
            f"{workers} worker(s) with {devices} GPU(s) each need {workers * devices}, but "
            f"{len(hardware.gpus)} can be seen. Ask for fewer, check CUDA_VISIBLE_DEVICES, or "
            "set task.trainer.accelerator=cpu.",
        )
    # Ranks wait for each other at every step, so unlike workers they cannot share cores.
    if accelerator == "cpu" and devices > hardware.cores:
        problem = f"is {devices}, but there is no GPU in use and only {hardware.cores} core(s)."
        raise BadKeyError("devices", problem)

    environments = []
    for index in range(workers):
        threads = str(max(1, hardware.cores // (workers * devices)))
        environment = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", threads)}
        if accelerator == "cuda":
            own = hardware.gpus[index * devices : (index + 1) * devices]
            environment["CUDA_VISIBLE_DEVICES"] = ",".join(own)
        environments.append(environment)
    return Placement(accelerator, devices, environments)


def jobs_that_fit(devices_per_job: int) -> int:
    hardware = Hardware.detect()
    return max(1, (len(hardware.gpus) or hardware.cores) // devices_per_job)


@functools.cache
def claim_gpus(sweep_dir: Path, count: int) -> FileLock:
    """Narrow this process of a parallel sweep to GPUs that the others do not use.

    The cache keeps the claim for all the process's jobs: once CUDA has started, it cannot move.
    """
    for slot in itertools.count():
        lock = FileLock(sweep_dir / f".slot-{slot}.lock")
        with suppress(Timeout):
            lock.acquire(blocking=False)
            break
    gpus = Hardware.detect().gpus
    if shares := len(gpus) // count:
        first = slot % shares * count
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[first : first + count])
    return lock


def _accelerator(settings: Settings, hardware: Hardware) -> str:
    wanted = str((settings.task.config.get("trainer") or {}).get("accelerator", "auto")).lower()
    if wanted not in ("auto", "gpu"):
        return wanted
    if hardware.gpus:
        return "cuda"
    if torch.backends.mps.is_available() and settings.workers * settings.devices == 1:
        return "mps"
    return "cpu" if wanted == "auto" else "cuda"
