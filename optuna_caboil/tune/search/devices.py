"""Share this machine's GPUs or cores among the workers."""

import functools
import itertools
import math
import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from optuna_caboil.analysis.text import counted
from optuna_caboil.processes.children import usable_cores
from optuna_caboil.tune.config.settings import Settings, gpus_needed
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.tasks.template import Template

_CUDA, _HIP = "CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"  # On ROCm, the second comes first.
_TYPED = re.compile(f"({_CUDA}|{_HIP})=(.*)")  # A word of the user's command.
_GPU_NAME = re.compile(r"\d+|(GPU|MIG)-.+")
_AMD_DRIVER = "/dev/kfd"


class Hardware(NamedTuple):
    gpus: list[str]  # As the variable names them.
    cores: int
    variable: str = _CUDA
    is_typed: bool = False  # Whether the user's command sets the variable.

    @classmethod
    def detect(cls, for_own_torch: bool = False, command: Sequence[str] = ()) -> "Hardware":
        """A command may bring its own torch or JAX, so ours counts only if it is to train."""
        typed = {found[1]: found[2] for found in map(_TYPED.fullmatch, command) if found}
        environment = {**os.environ, **typed}
        variable = _HIP if _HIP in environment else _CUDA
        if variable in environment:
            names = (name.strip() for name in environment[variable].split(","))
            # The driver reads no further than an entry such as -1.
            gpus = list(itertools.takewhile(_GPU_NAME.fullmatch, names))
        else:
            needs_torch = for_own_torch or os.path.exists(_AMD_DRIVER)
            gpus = list(map(str, range(_count_torch() if needs_torch else _count_nvidia())))
        if for_own_torch and gpus:
            count = _count_torch()
            # Older drivers count several slices of a card as one device.
            gpus = gpus if count and all(map(_is_slice, gpus)) else gpus[:count]
        return cls(gpus, usable_cores(), variable, variable in typed)

    def share(self, index: int, count: int) -> list[str]:
        """So many GPUs for each in turn: its own, for as long as they last."""
        first = index % max(len(self.gpus) // count, 1) * count
        return self.gpus[first : first + count]


class Placement(NamedTuple):
    accelerator: str
    environments: list[dict[str, str]]  # For each worker, what to add to its environment.


def hardware_for(settings: Settings, sweep_dir: Path | None) -> Hardware:
    """A job of a parallel sweep gets GPUs that the others do not use."""
    task = settings.task
    hardware = Hardware.detect(not task.is_command, Template(task).words if task.is_command else ())
    if sweep_dir is None:
        return hardware
    count = gpus_needed(settings.workers, settings.devices, settings.workers_per_gpu)
    return hardware._replace(gpus=hardware.share(_claim_slot(sweep_dir)[0], count))


def place(settings: Settings, wanted: str, hardware: Hardware) -> Placement:
    """Give each worker its share of the cores and the GPUs."""
    workers, devices = settings.workers, settings.devices
    accelerator = _accelerator(settings, wanted.lower(), hardware)
    needed, seen = gpus_needed(workers, devices, settings.workers_per_gpu), len(hardware.gpus)
    if accelerator == "cuda" and needed > seen:
        sharing = ""
        if seen >= devices:
            sharing = f"share with workers_per_gpu={math.ceil(workers / (seen // devices))}, "
        raise BadKeyError(
            "workers" if workers > 1 else "devices",
            f"this needs {counted(needed, 'GPU')}, but {seen} can be seen. "
            f"Ask for fewer, {sharing}check {hardware.variable}, or "
            + ("empty it to use no GPU." if wanted == "auto" else "set the accelerator to cpu."),
        )
    if accelerator == "cuda" and devices > 1 and any(map(_is_slice, hardware.gpus)):
        problem = "must be 1 on MIG slices, as DDP cannot join them. Use workers instead."
        raise BadKeyError("devices", problem)
    # Ranks wait for each other at every step, so unlike workers they cannot share cores.
    if accelerator == "cpu" and devices > hardware.cores:
        cores = counted(hardware.cores, "core")
        problem = f"without a GPU, each of the {devices} needs a core. This machine has {cores}."
        raise BadKeyError("devices", problem)

    threads = os.environ.get("OMP_NUM_THREADS", str(max(1, hardware.cores // (workers * devices))))
    environments = [{"OMP_NUM_THREADS": threads} for _ in range(workers)]
    # A command that runs alone keeps all the GPUs that it names, as it may start a rank on each.
    keeps_its_own = hardware.is_typed and workers == 1 and not settings.runs_beside_others
    if accelerator == "cuda" and not keeps_its_own:
        for index, environment in enumerate(environments):
            environment[hardware.variable] = ",".join(hardware.share(index, devices))
    return Placement(accelerator, environments)


def on_own_gpus(arguments: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """A command that sets the variable itself gets its worker's share there."""
    names = ((word, word.partition("=")[0]) for word in arguments)
    return [
        f"{name}={environment[name]}" if _TYPED.match(word) and name in environment else word
        for word, name in names
    ]


def jobs_that_fit(cores: int, gpus: int) -> int:
    """Given what one job needs."""
    hardware = Hardware.detect()
    return max(1, len(hardware.gpus) // gpus if hardware.gpus else hardware.cores // cores)


@functools.cache
def _claim_slot(sweep_dir: Path) -> tuple[int, FileLock]:
    """This process's number among those of a sweep. The cache keeps the lock for all its jobs."""
    for slot in itertools.count():
        with suppress(Timeout):
            (lock := FileLock(sweep_dir / f".slot-{slot}.lock")).acquire(blocking=False)
            break
    return slot, lock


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
