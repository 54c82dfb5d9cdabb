"""Point what a Trainer's callbacks, profiler and plugins write at the run's own folder.

Lightning has no common word for where they write, so this goes by the names of their arguments
and attributes. A place that may be read as well as written gets a copy.
"""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from lightning.pytorch import Callback
from lightning.pytorch.callbacks import SpikeDetection
from lightning.pytorch.plugins.io import CheckpointIO
from lightning.pytorch.profilers import Profiler

from optuna_caboil.runner.place_names import FILE, FOLDER, INPUT, OUTPUT, SUFFIX

WRITERS = (Callback, Profiler, CheckpointIO)
_LARGEST_COPY = 50_000_000  # Bytes. More than that is taken for an input, such as a teacher.
_MOST_FILES_COPIED = 1000
_stand_ins: dict[Path, Path] = {}  # The run's own place for each one that the program has named.


def redirect(writers: Iterable[Any], folder: Path) -> None:
    """In place, with the writers that they hold. Their other attributes are data."""
    pending, seen = list(writers), set()
    while pending:
        if id(writer := pending.pop()) in seen or not isinstance(writer, WRITERS):
            continue
        seen.add(id(writer))
        vars(writer).update(_moved_paths(vars(writer), folder))
        pending += vars(writer).values()
        if isinstance(writer, SpikeDetection) and writer.exclude_batches_path is None:
            folder.mkdir(parents=True, exist_ok=True)
            writer.exclude_batches_path = str(folder)  # It would take the working folder.


def redirected(arguments: dict[Any, Any], folder: Path) -> dict[Any, Any]:
    """A constructor's arguments at any depth. Those that hold no path are the same objects."""
    inner = {key: value for key, value in arguments.items() if type(value) is dict}
    changes = {
        key: new for key in inner if (new := redirected(inner[key], folder)) is not inner[key]
    }
    changes |= _moved_paths(arguments, folder)
    return arguments | changes if changes else arguments


def stand_in(path: Any) -> Path | None:
    """Where the run writes what the program believes to be at this path, if that is elsewhere."""
    if isinstance(path, str | Path):
        named = Path(os.path.abspath(os.path.expanduser(path)))
        for place in filter(_stand_ins.__contains__, [named, *named.parents]):
            return _stand_ins[place] / named.relative_to(place)
    return None


def _moved_paths(values: dict[Any, Any], folder: Path) -> dict[str, Any]:
    names = {key: str(key).lower().strip("_") for key in values}
    has_folder = any(map(FOLDER.search, names.values()))
    moved = {}
    for key, name in names.items():
        if isinstance(value := values[key], str | Path) and _is_place(str(value), name, has_folder):
            target = _moved(str(value), folder, is_output=bool(OUTPUT.search(name)))
            if target is not None:
                moved[key] = type(value)(target)
    return moved


def _is_place(text: str, name: str, has_folder: bool) -> bool:
    """Whether something may be written there.

    Args:
        has_folder: Whether its owner has a folder, within which a file's name then lies.
    """
    if not text or (INPUT.search(name) and not OUTPUT.search(name)):
        return False
    if FOLDER.search(name):
        return True
    if not FILE.search(name):
        return False
    if os.path.isabs(text) or text.startswith("~") or ".." in Path(text).parts:
        return True
    if has_folder and (name.endswith("name") or len(Path(text).parts) == 1):
        return False
    # A bare word may be a setting or the name of a model in a hub.
    is_path = name == "path" or (name.endswith(("path", "file")) and OUTPUT.search(name))
    return bool(is_path or SUFFIX.search(text) or os.path.exists(text))


def _moved(text: str, folder: Path, *, is_output: bool) -> Path | None:
    """The place in the run's folder that stands for this one, or None if this one stays."""
    source = Path(os.path.abspath(os.path.expanduser(text)))
    if source.resolve().is_relative_to(folder.resolve()) or text == os.devnull:
        return None
    # Copies lie apart, or Lightning might find the user's checkpoint among them and resume from it.
    target = folder / source.name if is_output else folder / "files" / source.name
    # Nothing is copied from another run, or from a folder that holds the results.
    is_ours = source.is_relative_to(folder.parent) or folder.is_relative_to(source)
    may_be_read = not is_output and not is_ours and source.exists() and not target.exists()
    if (not is_output and "://" in text) or (may_be_read and _is_large(source)):
        return None
    (target if source.is_dir() else target.parent).mkdir(parents=True, exist_ok=True)
    if may_be_read and source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True, ignore_dangling_symlinks=True)
    elif may_be_read:
        shutil.copy(source, target)
    if is_output:
        _stand_ins[source] = target
    return target


def _is_large(source: Path) -> bool:
    size = 0
    for count, path in enumerate(source.rglob("*") if source.is_dir() else [source]):
        size += path.stat().st_size if path.is_file() else 0
        if size > _LARGEST_COPY or count > _MOST_FILES_COPIED:
            return True
    return False
