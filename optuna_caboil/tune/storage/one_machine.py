"""An SQLite file is for one machine at a time: its locks cannot be trusted over a network."""

import glob
import os
import re
import socket
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser

from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.storage.heartbeats import MISSED_HEARTBEATS, beating
from optuna_caboil.tune.storage.sqlite_log import is_on_local_disk

_REMEDY = "Add storage=postgresql://USER@HOST/DATABASE, or give each job a results_dir of its own."
_POLL_SECONDS = 0.1


def refuse_sweep_on_one_file(arguments: Sequence[str]) -> None:
    """Before Slurm queues jobs that would find the default file taken, perhaps hours later."""
    texts = [text for text in arguments if re.match(r"\+*[\w./]+=", text)]
    given = {key.lstrip("+"): value for key, _, value in (text.partition("=") for text in texts)}
    if given.get("hydra/launcher") not in ("slurm", "submitit_slurm"):
        return
    overrides = OverridesParser.create().parse_overrides(texts)
    swept = {override.key_or_group for override in overrides if override.is_sweep_override()}
    has_storage = given.get("storage", "null") != "null"
    has_own_folders = swept == {"results_dir"} or "${" in given.get("results_dir", "")
    is_one_node = re.fullmatch(r"[\w.-]+", given.get("hydra.launcher.nodelist", ""))
    if swept and not (has_storage or has_own_folders or is_one_node):
        raise TuneError(
            "Slurm may run this sweep's jobs on several machines, which cannot share one SQLite "
            f"file. {_REMEDY} Or keep them on one machine with +hydra.launcher.nodelist=NODE."
        )


@contextmanager
def claim_for_this_machine(file: Path, heartbeat: int) -> Iterator[None]:
    """Keep a fresh mark beside the file, and refuse to go on if another machine does."""
    if is_on_local_disk(file) and "SLURM_JOB_ID" not in os.environ:
        yield
        return
    machine = os.environ.get("SLURMD_NODENAME") or socket.gethostname()
    prefix, lifetime = f"{file.name}.user.", MISSED_HEARTBEATS * heartbeat
    own = file.with_name(f"{prefix}{uuid.uuid4().hex}.{lifetime}.{machine}")
    try:
        with beating(heartbeat, own.touch):
            for mark in file.parent.glob(f"{glob.escape(prefix)}*"):
                _, seconds, other = mark.name.removeprefix(prefix).split(".", 2)
                if other != machine and _is_kept_fresh(mark, int(seconds), own):
                    raise TuneError(
                        f"{file} is in use on {other}, and machines cannot share an SQLite file. "
                        + _REMEDY
                    )
            yield
    finally:
        own.unlink(missing_ok=True)


def _is_kept_fresh(mark: Path, lifetime: int, own: Path) -> bool:
    """Wait for its next heartbeat, or remove it once it has lapsed, as a killed job's does."""
    with suppress(FileNotFoundError):
        touched = _touched(mark)
        # Both times are the file server's, so the machines' clocks need not agree.
        while _touched(own) - touched < lifetime:
            time.sleep(_POLL_SECONDS)
            if _touched(mark) != touched:
                return True
        mark.unlink()
    return False


def _touched(mark: Path) -> float:
    with mark.open() as opened:  # Or NFS would answer from its cache.
        return os.fstat(opened.fileno()).st_mtime
