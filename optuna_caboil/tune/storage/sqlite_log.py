"""SQLite's write-ahead log, for as long as a search runs.

A trial commits twenty times or more, and without the log each commit waits for the disk. The log
needs memory that all users of the file share, so it is left off unless the disk is a local one.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil

_LOCAL_FILE_SYSTEMS = {"btrfs", "ext3", "ext4", "f2fs", "overlay", "tmpfs", "xfs", "zfs"}


@contextmanager
def write_ahead_log(file: Path) -> Iterator[None]:
    with closing(sqlite3.connect(file, timeout=1, check_same_thread=False)) as connection:
        if is_on_local_disk(file):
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


def sync_at_checkpoints(connection: sqlite3.Connection, _record: object) -> None:
    """With the log, a power cut may then lose the last commits, but cannot damage the file."""
    if connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
        connection.execute("PRAGMA synchronous=NORMAL")


def is_on_local_disk(file: Path) -> bool:
    kinds = {Path(disk.mountpoint): disk.fstype for disk in psutil.disk_partitions(all=True)}
    nearest = (kinds[folder] for folder in file.resolve().parents if folder in kinds)
    return next(nearest, None) in _LOCAL_FILE_SYSTEMS
