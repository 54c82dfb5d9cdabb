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
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from optuna_caboil.tune.config.command_line import SOURCES
from optuna_caboil.tune.errors import RunLostError, TuneError
from optuna_caboil.tune.output.quiet import say_once
from optuna_caboil.tune.output.words import path_text
from optuna_caboil.tune.tasks.output_options import own_place
from optuna_caboil.tune.trial.file_names import KEPT, Holds, holds

_OURS = re.compile(r"[^/]*-[0-9a-f]{8}\b|(\.originals|first-runs|unread|trial_mode)/")
_MODELS = (Holds.MODEL, Holds.TENSORS)
_LARGEST_GUESSED = 500_000_000  # Bytes. Such a file is copied before each run.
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
        self.left_by: dict[Path, Path] = {}  # A file that stayed, and its run's folder.
        self.kept_at: dict[Path, Path] = {}  # One that was moved, and where its latest is.

    def claim(self, path: Path) -> "_Claim":
        return _Claim(self.claims / hashlib.sha256(os.fsencode(path)).hexdigest()[:16])

    def undo_killed_runs(self) -> None:
        for claim in map(_Claim, self.claims.glob("*/")):
            # Its run still holds its lock, or another command is making or ending the claim.
            with suppress(OSError, ValueError):
                lock, path, kept = json.loads(claim.note.read_text())
                with FileLock(self.claims / lock, blocking=False):
                    if claim.ready.exists() and claim.has_changed(Path(path)):
                        say_once(f"A killed run had written {path}. That is now at {kept}.")
                        _move(Path(path), Path(kept))
                        _move(claim.original, Path(path))
                    claim.release()
                (self.claims / lock).unlink(missing_ok=True)


class _Claim:
    """A folder that says which run is writing a file, and holds the file as it was before."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.note, self.original = folder, folder / "run.json", folder / "original"
        self.ready = folder / "ready"  # Made once the copy is whole.
        self.clash = folder / "clash"  # Made by another run that writes the file meanwhile.

    def has_changed(self, path: Path) -> bool:
        if not os.path.lexists(self.original):
            return os.path.lexists(path)
        return not _are_same(path, self.original)

    def release(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)


class FileWatch:
    """One run's writes. It is entered before the run starts, and left once that is gone.

    Args:
        untapped: The command and its scripts as text, if no tap may tell what they write.

    Attributes:
        error: Why the run's score cannot count.
    """

    def __init__(self, files: FixedFiles, home: Path, folder: Path, untapped: str = "") -> None:
        self._files, self._home, self._folder, self._untapped = files, home, folder, untapped
        self._was_read: dict[Path, bool | None] = {}  # Of those claimed. None is not known.
        self._new_folders: set[Path] = set()
        self._began = 0.0
        self._lock = FileLock(files.claims / f"{uuid.uuid4().hex}.lock", thread_local=False)
        self.error: Exception | None = None

    def __enter__(self) -> None:
        with self._files.lock:
            self._files.undo_killed_runs()
        self._began = time.time()
        for path in self._named_models():
            self.note(path, "write", None)

    def note(self, path: Path, use: str, was_read: bool | None) -> None:
        """Before the run does this: ``write`` the file, ``replace`` or remove it, or ``mkdir``."""
        path = path.resolve() if use == "write" else path.parent.resolve() / path.name
        results = self._files.results
        if use == "replace" and results.is_relative_to(path):
            raise TuneError(
                f"The script was about to remove {path_text(path)}, which holds the searches' "
                "results. Give them another place, as with results_dir=tuning."
            )
        # A script may well have a folder called results too.
        within = path.relative_to(results).as_posix() if path.is_relative_to(results) else ""
        is_ours = path.is_relative_to(self._folder.resolve()) or _OURS.match(within)
        is_seen_to = is_ours or not self._was_read.keys().isdisjoint(path.parents)
        if use == "mkdir":
            self._new_folders.add(path)
        elif path in self._was_read:
            if self._was_read[path] is None:
                self._was_read[path] = was_read
        elif not is_seen_to and self._needs_a_claim(path):
            with self._files.lock:
                self._claim(path, use, was_read)

    def __exit__(self, *_: object) -> None:
        for path in self._named_models():  # Those that are new.
            self.note(path, "replace", None)
        with self._files.lock:
            for path in reversed(self._was_read):
                claim = self._files.claim(path)
                if claim.has_changed(path):
                    self._settle(path, claim)
                claim.release()
            if self._lock.is_locked:
                self._lock.release(force=True)
                Path(self._lock.lock_file).unlink(missing_ok=True)
                with suppress(OSError):
                    self._files.claims.rmdir()

    def _needs_a_claim(self, path: Path) -> bool:
        """New data stays for all runs, and may be a million files."""
        kind = holds(path, self._home)
        return os.path.lexists(path) if kind is Holds.DATA else kind is not Holds.OTHERS

    def _claim(self, path: Path, use: str, was_read: bool | None) -> None:
        claim = self._files.claim(path)
        self._lock.acquire()  # It tells other commands that the run is alive.
        try:
            claim.folder.mkdir(parents=True)
        except FileExistsError:
            if was_read is not None and self._matters(path, was_read):
                self._refuse_sharing(path)
                with suppress(OSError):
                    claim.clash.touch()
            return
        note = [Path(self._lock.lock_file).name, str(path), str(self._place(path, self._folder))]
        try:
            claim.note.write_text(json.dumps(note))
            if os.path.lexists(path) and not (use == "replace" and self._has_made(path)):
                _copy(path, claim.original, may_link=use == "replace")
        except OSError as error:
            claim.release()
            problem = f"A run is about to change {path}, which cannot be copied: {error}"
            raise TuneError(problem) from None
        claim.ready.touch()
        self._was_read[path] = was_read

    def _has_made(self, path: Path) -> bool:
        """Whether the run did, if unheard, as through another program."""
        if path.is_dir():
            return path in self._new_folders
        return self._began <= path.lstat().st_mtime <= time.time()

    def _settle(self, path: Path, claim: _Claim) -> None:
        files, was_read = self._files, self._was_read[path]
        has_original, earlier = os.path.lexists(claim.original), files.kept_at.get(path)
        writer, kept = files.left_by.pop(path, None), self._place(path, self._folder)
        is_model = holds(path, self._home) is Holds.MODEL
        is_download = earlier is not None and not has_original and _are_same(path, earlier)
        if is_download or not (has_original or earlier or is_model):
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
        self._remove_new_folders(path)

        went_on = has_original and was_read is not False and self._matters(path, True)
        is_shared = not files.is_alone and (earlier or writer or was_read is None)
        if claim.clash.exists() or (is_shared and self._matters(path, went_on)):
            self._refuse_sharing(path)
        elif went_on and writer is not None:
            self.error = self.error or RunLostError(f"it read another run's {path_text(path)}")
        elif went_on and holds(path, self._home) in _MODELS:
            self.error = TuneError(
                f"The script {'reads' if was_read else 'may read'} {path_text(path)} and then "
                "replaces it, so every run would go on from that file. It is put back as it was.\n"
                f"Move it away, and run the same command. Or: {_REMEDY}."
            )

    def _matters(self, path: Path, was_read: bool) -> bool:
        """Whether a score or a winner would be wrong if runs shared the file."""
        kind = holds(path, self._home)
        return kind in _MODELS or (was_read and kind is Holds.UNKNOWN)

    def _refuse_sharing(self, path: Path) -> None:
        self.error = TuneError(
            f"Every run writes {path_text(path)}, so runs side by side would get each other's.\n"
            f"{_REMEDY}. Or run one at a time, with workers=1."
        )

    def _remove_new_folders(self, path: Path) -> None:
        """A script may take an empty one for a checkpoint. Another run may be about to use it."""
        for folder in path.parents if self._files.is_alone else ():
            if folder in self._new_folders:
                with suppress(OSError):
                    folder.rmdir()

    def _place(self, path: Path, folder: Path) -> Path:
        return own_place(path, self._home, folder / KEPT)

    def _named_models(self) -> Iterator[Path]:
        for name in set(re.findall(r"[\w.-]+\.[A-Za-z]\w*", self._untapped)):
            is_model = holds(self._home / name, self._home) in _MODELS
            if is_model and not name.lower().endswith(SOURCES):
                found = (p for depth in range(3) for p in self._home.glob("*/" * depth + name))
                yield from (p for p in found if p.is_file() and p.stat().st_size < _LARGEST_GUESSED)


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
