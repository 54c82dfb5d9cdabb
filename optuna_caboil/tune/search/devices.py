"""Share this machine's GPUs or cores among the workers."""

import functools
import itertools
import math
import os
import re
import subprocess
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from optuna_caboil.processes.children import usable_cores
from optuna_caboil.tune.config.settings import Settings, gpus_needed
from optuna_caboil.tune.errors import BadKeyError

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"  # On ROCm, the second comes first.
_GPU_NAME = re.compile(r"\d+|(GPU|MIG)-.+")
_AMD_DRIVER = "/dev/kfd"


@dataclass(frozen=True)
class Hardware:
    gpus: list[str]  # As the variable names them.
    cores: int
    variable: str = _CUDA

    @classmethod
    def detect(cls, for_own_torch: bool = False) -> "Hardware":
        """A command may bring its own torch or JAX, so ours counts only if it is to train."""
        variable = _HIP if _HIP in os.environ else _CUDA
        if variable in os.environ:
            names = (name.strip() for name in os.environ[variable].split(","))
            # The driver reads no further than an entry such as -1.
            gpus = list(itertools.takewhile(_GPU_NAME.fullmatch, names))
        else:
            needs_torch = for_own_torch or os.path.exists(_AMD_DRIVER)
            gpus = list(map(str, range(_count_torch() if needs_torch else _count_nvidia())))
        if for_own_torch and gpus:
            count = _count_torch()
            # Older drivers count several slices of a card as one device.
            gpus = gpus if count and all(map(_is_slice, gpus)) else gpus[:count]
        return cls(gpus, usable_cores(), variable)


def _count_nvidia() -> int:
    try:
        listed = subprocess.check_output(["nvidia-smi", "-L"], text=True, timeout=60)
    except (OSError, subprocess.SubprocessError):
        return 0
    return sum(line.startswith("GPU ") for line in listed.splitlines())


def _count_torch() -> int:
    import torch  # It takes seconds.

    return torch.cuda.device_count()


def _is_slice(gpu: str) -> bool:
    return gpu.startswith("MIG-")


@dataclass(frozen=True)
class Placement:
    accelerator: str
    environments: list[dict[str, str]]  # For each worker, what to add to its environment.


def place(settings: Settings, wanted: str, hardware: Hardware) -> Placement:
    """Give each worker its share of the cores, and GPUs: its own, for as long as they last."""
    workers, devices = settings.workers, settings.devices
    accelerator = _accelerator(settings, wanted.lower(), hardware)
    needed, seen = gpus_needed(workers, devices, settings.workers_per_gpu), len(hardware.gpus)
    if accelerator == "cuda" and needed > seen:
        sharing = ""
        if seen >= devices:
            sharing = f"share with workers_per_gpu={math.ceil(workers / (seen // devices))}, "
        raise BadKeyError(
            "workers" if workers > 1 else "devices",
            f"{workers} worker(s) with {devices} GPU(s) each need {needed}, but {seen} can be "
            f"seen. Ask for fewer, {sharing}check {hardware.variable}, or "
            + ("empty it to use no GPU." if wanted == "auto" else "set the accelerator to cpu."),
        )
    if accelerator == "cuda" and devices > 1 and any(map(_is_slice, hardware.gpus)):
        raise BadKeyError(
            "devices", "must be 1 on MIG slices, which NCCL cannot join. Use workers."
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
            first = index % (seen // devices) * devices
            environment[hardware.variable] = ",".join(hardware.gpus[first : first + devices])
        environments.append(environment)
    return Placement(accelerator, environments)


def jobs_that_fit(cores: int, gpus: int) -> int:
    """Given what one job needs."""
    hardware = Hardware.detect()
    return max(1, len(hardware.gpus) // gpus if hardware.gpus else hardware.cores // cores)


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
    hardware = Hardware.detect()
    if shares := len(hardware.gpus) // count:
        first = slot % shares * count
        os.environ[hardware.variable] = ",".join(hardware.gpus[first : first + count])
    return lock


def _accelerator(settings: Settings, wanted: str, hardware: Hardware) -> str:
    if wanted not in ("auto", "gpu"):
        return wanted
    if hardware.gpus:
        return "cuda"
    is_alone = settings.workers * settings.devices == 1
    if sys.platform == "darwin" and is_alone and not settings.task.is_command:
        import torch

        if torch.backends.mps.is_available():
            return "mps"
    return "cpu" if wanted == "auto" else "cuda"
