"""An SQLite file: made fast on a local disk, and on any other kept to one machine at a time."""

import glob
import os
import socket
import sqlite3
import time
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.storage.heartbeats import MISSED_HEARTBEATS, beating
from optuna_caboil.tune.storage.urls import SHARING_REMEDY

_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}
_POLL_SECONDS = 0.1


def engine_options() -> dict[str, Any]:
    return {"connect_args": {"timeout": 120}, "pool_events": [(_sync_at_checkpoints, "connect")]}


@contextmanager
def write_ahead_log(file: Path) -> Iterator[None]:
    """Without it, each of a trial's twenty commits waits for the disk. It needs shared memory."""
    with closing(sqlite3.connect(file, timeout=1, check_same_thread=False)) as connection:
        if _is_on_local_disk(file):
            with suppress(sqlite3.OperationalError):  # Busy: it works without, only slower.
                connection.execute("PRAGMA journal_mode=WAL")
                connection.execute("PRAGMA schema_version")  # A read, which holds the log open.
        try:
            yield
        finally:
            # Only the last user succeeds, and leaves one plain file that can be copied anywhere.
            with suppress(sqlite3.Error):
                connection.execute("PRAGMA busy_timeout=0")
                connection.execute("PRAGMA journal_mode=DELETE")


def _sync_at_checkpoints(connection: sqlite3.Connection, _record: object) -> None:
    """With the log, a power cut may then lose the last commits, but cannot damage the file."""
    if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
        connection.execute("PRAGMA synchronous=NORMAL")


def _is_on_local_disk(file: Path) -> bool:
    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    nearest = (kinds[folder] for folder in file.resolve().parents if folder in kinds)
    return next(nearest, None) in _LOCAL_FILE_SYSTEMS


@contextmanager
def claim_for_this_machine(file: Path, heartbeat: int) -> Iterator[None]:
    """SQLite's locks do not hold over a network, so each user keeps a fresh mark by the file."""
    if _is_on_local_disk(file) and "SLURM_JOB_ID" not in os.environ:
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
                    problem = f"{file} is in use on {other}, but SQLite is for one machine."
                    raise TuneError(f"{problem} {SHARING_REMEDY}")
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
