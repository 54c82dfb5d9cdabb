"""The files that a command's runs write outside their own folders, at places that the script fixes.

A file is copied before a run changes it. When the run has ended, what it saved is moved into its
folder and the copy is put back, so that all runs find the project as the user left it. A new file
that may be a download stays, until a second run writes it otherwise.
"""

import filecmp
import hashlib
import json
import os
import re
import shutil
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from filelock import FileLock

from optuna_caboil.tune.errors import RunLostError, TuneError
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.tasks.output_options import own_place
from optuna_caboil.tune.trial.file_names import KEPT, MODELS, Holds, holds
from optuna_caboil.tune.trial.other_programs import OtherProgram

_OURS = re.compile(r"[^/]*-[0-9a-f]{8}\b|(\.originals|first-runs|trial_mode)/")
# What another program may write is copied in each run. A large file that is no model is its input.
_MOST_FILES, _MOST_BYTES, _LARGEST_OTHER = 200, 500_000_000, 20_000_000
_REMEDY = "Give the script an option for where it saves, and set that to {folder} in the command"


class FixedFiles:
    """What the runs of one command share.

    Args:
        is_alone: Whether only one run is under way at a time.
    """

    def __init__(self, results: Path, *, is_alone: bool) -> None:
        self.results, self.is_alone = results.resolve(), is_alone
        self.claims = self.results / ".originals"
        self.lock = threading.Lock()
        self.watches: set[FileWatch] = set()  # Of the runs that are under way.
        self.left_by: dict[Path, Path] = {}  # A file that stayed, and its run's folder.
        self.kept_at: dict[Path, Path] = {}  # One that was moved, and where its latest is.

    def undo_killed_runs(self) -> None:
        for note in self.claims.glob("*/run.json"):
            # Its run still holds its lock, or another command is making or ending the claim.
            with suppress(OSError, ValueError):
                lock, path, kept = json.loads(note.read_text())
                claim = _Claim(self.claims, Path(path))
                with FileLock(self.claims / lock, blocking=False):
                    if claim.ready.exists() and claim.has_changed():
                        say_once(
                            f"A run that was killed had written {path}. It is moved to {kept}."
                        )
                        _move(claim.path, Path(kept))
                        _move(claim.original, claim.path)
                    claim.release()
                (self.claims / lock).unlink(missing_ok=True)


class _Claim:
    """A folder that says which run is writing a file, and holds the file as it was before."""

    def __init__(self, claims: Path, path: Path, was_read: bool | None = None) -> None:
        self.path, self.was_read = path, was_read  # None unless the tap has told of the file.
        self.folder = folder = claims / hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
        self.original = folder / "original"
        self.ready = folder / "ready"  # Made once the copy is whole.
        self.clash = folder / "clash"  # Made by another run that writes the file meanwhile.
        self._link, self._read_at = folder / "link", time.time_ns() - 10**9

    def has_changed(self) -> bool:
        if not os.path.lexists(self.original):
            return os.path.lexists(self.path)
        return not _are_same(self.path, self.original)

    def has_only_grown(self) -> bool:
        with suppress(OSError), self.path.open("rb") as file:
            return (before := self.original.read_bytes()) == file.read(len(before))
        return False

    def notice_reads(self) -> None:
        """By its time of access, if a first read shows that the disk keeps that up to date."""
        with suppress(OSError), self.path.open("rb") as file:
            times = self._read_at, self.path.stat().st_mtime_ns
            os.utime(self.path, ns=times)
            file.read(1)
            if self.path.stat().st_atime_ns > self._read_at:
                os.utime(self.path, ns=times)
                os.link(self.path, self._link)  # The run may put another file in its place.

    def may_have_been_read(self) -> bool:
        if self.was_read is not None:
            return self.was_read
        return not self._link.exists() or self._link.stat().st_atime_ns > self._read_at

    def release(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class FileWatch:
    """One run's writes. It is entered before the run starts, and left once that is gone.

    Args:
        untapped: The command, unless it is plainly Python, whose tap tells what it does.

    Attributes:
        error: Why the run's score cannot count.
    """

    def __init__(
        self, files: FixedFiles, home: Path, folder: Path, untapped: Sequence[str] = ()
    ) -> None:
        self._files, self._home, self._folder, self._untapped = files, home, folder, untapped
        self._claims: dict[Path, _Claim] = {}
        self._programs: list[OtherProgram] = []
        self._found: set[Path] = set()  # What they may write, and was there before them.
        self._new_folders: set[Path] = set()
        self._began = 0.0
        self._lock = FileLock(files.claims / f"{uuid.uuid4().hex}.lock", thread_local=False)
        self.error: Exception | None = None

    def __enter__(self) -> None:
        with self._files.lock:
            self._files.undo_killed_runs()
            self._began = time.time()
            if self._untapped:
                self._expect(OtherProgram(self._untapped, self._home, self._home))
            self._files.watches.add(self)

    def hear(self, message: Mapping[str, Any]) -> None:
        """The tap's word of what the run is about to do."""
        path, use = Path(message["path"]), message["use"]
        with self._files.lock:
            if use == "run":
                self._expect(OtherProgram(message["words"], path, self._home))
            elif use == "update":  # Data is often opened so, and never changed.
                self._may_change({path: path.stat().st_size if path.is_file() else 0})
            elif use == "mkdir":
                self._new_folders.add(path.resolve())
            else:
                self._note(path, use, message["was_read"])

    def __exit__(self, *_: object) -> None:
        with self._files.lock:
            self._files.watches.discard(self)
            written = {path for program in self._programs for path in program.may_write()}
            for path in filter(self._has_made, written - self._found):
                self._note(path, "replace", None)
            for path, claim in reversed(self._claims.items()):
                self._settle(claim)
                claim.release()
                for other in self._files.watches:  # Its programs may yet write the file, unheard.
                    if path in other._found and path.exists():
                        other._note(path, "write", None)
            if self._lock.is_locked:
                self._lock.release(force=True)
                Path(self._lock.lock_file).unlink(missing_ok=True)
                with suppress(OSError):
                    self._files.claims.rmdir()

    def _expect(self, program: OtherProgram) -> None:
        sizes = {
            path: size for path, size in program.may_write().items() if path not in self._found
        }
        self._programs.append(program)
        self._found.update(sizes)
        self._may_change(sizes)
        for path in program.removes():
            self._note(path, "replace", False)

    def _may_change(self, sizes: Mapping[Path, int]) -> None:
        """Copy these files, the smallest first."""
        total = 0
        for path in sorted(sizes, key=sizes.__getitem__)[:_MOST_FILES]:
            is_input = sizes[path] > _LARGEST_OTHER and holds(path, self._home) not in MODELS
            if not is_input and (total := total + sizes[path]) <= _MOST_BYTES:
                self._note(path, "write", None)

    def _note(self, path: Path, use: str, was_read: bool | None) -> None:
        """Before the run does this: ``write`` the file, or ``replace`` or remove it."""
        path = path.resolve() if use == "write" else path.parent.resolve() / path.name
        results, kind = self._files.results, holds(path, self._home)
        if use == "replace" and results.is_relative_to(path):
            raise TuneError(
                f"The script was about to remove {path_text(path)}, which holds the searches' "
                "results. Give them another place, as with results_dir=tuning."
            )
        # A script may well have a folder called results too.
        within = path.relative_to(results).as_posix() if path.is_relative_to(results) else ""
        is_ours = path.is_relative_to(self._folder.resolve()) or _OURS.match(within)
        # New data stays for all runs, and may be a million files.
        is_shared = kind is Holds.OTHERS or (kind is Holds.DATA and not os.path.lexists(path))
        if (claim := self._claims.get(path)) is not None:
            claim.was_read = was_read if claim.was_read is None else claim.was_read
        elif not (is_ours or is_shared) and self._claims.keys().isdisjoint(path.parents):
            self._claim(_Claim(self._files.claims, path, was_read), is_replaced=use == "replace")

    def _claim(self, claim: _Claim, is_replaced: bool) -> None:
        path, is_heard = claim.path, claim.was_read is not None
        self._lock.acquire()  # It tells other commands that the run is alive.
        try:
            claim.folder.mkdir(parents=True)
        except FileExistsError:
            if is_heard and self._matters(path, bool(claim.was_read)):
                self._refuse_sharing(path)
                with suppress(OSError):
                    claim.clash.touch()
            return
        note = [Path(self._lock.lock_file).name, str(path), str(self._place(path, self._folder))]
        try:
            (claim.folder / "run.json").write_text(json.dumps(note))
            if os.path.lexists(path) and not (is_replaced and self._has_made(path)):
                _copy(path, claim.original, may_link=is_replaced)
        except OSError as error:
            claim.release()
            problem = f"A run may change {path}, and we cannot make a copy of it first: {error}"
            raise TuneError(problem) from None
        if not (is_heard or is_replaced) and self._matters(path, was_read=True):
            claim.notice_reads()
        claim.ready.touch()
        self._claims[path] = claim

    def _has_made(self, path: Path) -> bool:
        """Whether the run did, if unheard, as through another program."""
        if path.is_dir():
            return path in self._new_folders
        return os.path.lexists(path) and self._began <= path.lstat().st_mtime <= time.time()

    def _settle(self, claim: _Claim) -> None:
        files, path, kind = self._files, claim.path, holds(claim.path, self._home)
        was_read = claim.may_have_been_read()  # Before we read it ourselves.
        is_log = claim.was_read is None and kind not in MODELS and claim.has_only_grown()
        if is_log or not claim.has_changed():
            return
        has_original, earlier = os.path.lexists(claim.original), files.kept_at.get(path)
        writer, kept = files.left_by.pop(path, None), self._place(path, self._folder)
        is_download = earlier is not None and not has_original and _are_same(path, earlier)
        if is_download or not (has_original or earlier or kind is Holds.MODEL):
            files.left_by[path] = self._folder
            if is_download:
                _copy(path, kept)
            return
        if os.path.lexists(path):
            _move(path, kept)
            files.kept_at[path] = kept
            say_once(
                f"The script writes {path_text(path)}. Such files are moved to {KEPT}/ in each "
                "run's folder, and any of yours are put back.",
                topic=KEPT,
            )
        if has_original:
            _move(claim.original, path if writer is None else self._place(path, writer))
        # A script may take an empty folder for a checkpoint. Another run may be about to use it.
        for folder in path.parents if files.is_alone else ():
            if folder in self._new_folders:
                with suppress(OSError):
                    folder.rmdir()

        went_on = has_original and was_read and self._matters(path, was_read)
        is_shared = not files.is_alone and (earlier or writer or claim.was_read is None)
        if claim.clash.exists() or (is_shared and self._matters(path, went_on)):
            self._refuse_sharing(path)
        elif went_on and writer is not None:
            self.error = self.error or RunLostError(f"it read another run's {path_text(path)}")
        elif went_on and kind in MODELS:
            self.error = TuneError(
                f"The script {'reads' if claim.was_read else 'may read'} {path_text(path)} and "
                "then replaces it, so every run would go on from that file. It has been put back.\n"
                f"{_REMEDY}. Or move the file away, and run the same command."
            )

    def _matters(self, path: Path, was_read: bool) -> bool:
        """Whether a score or a winner would be wrong if runs shared the file."""
        kind = holds(path, self._home)
        return kind in MODELS or (was_read and kind is Holds.UNKNOWN)

    def _refuse_sharing(self, path: Path) -> None:
        self.error = TuneError(
            f"Every run writes {path_text(path)}, so runs side by side would mix up their files.\n"
            f"{_REMEDY}. Or run one at a time, with workers=1."
        )

    def _place(self, path: Path, folder: Path) -> Path:
        return own_place(path, self._home, folder / KEPT)


def _are_same(path: Path, other: Path) -> bool:
    return path.is_file() and other.is_file() and filecmp.cmp(path, other)


def _copy(path: Path, target: Path, *, may_link: bool = False) -> None:
    """What is only renamed or removed needs no more than a second name."""

    def copy(source: str | Path, to: str | Path) -> None:
        with suppress(OSError):
            if may_link:
                return os.link(source, to, follow_symlinks=False)
        shutil.copy2(source, to, follow_symlinks=False)

    target.parent.mkdir(parents=True, exist_ok=True)
    if path.is_dir() and not path.is_symlink():
        shutil.copytree(path, target, symlinks=True, copy_function=copy)
    else:
        copy(path, target)


def _move(path: Path, target: Path) -> None:
    if os.path.lexists(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(path, target)
