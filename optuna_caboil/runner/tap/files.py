"""Tells the search of the code that a program reads, and of each file before it is changed.

The program waits for the search's answer, which by then has hashed or copied the file.
"""

from __future__ import annotations

import _thread
import functools
import os
import sys

TYPE_CHECKING = False  # Importing typing would double what the tap costs at each start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# Set where writes are to be told. It lists the files that the search knows to be read.
VARIABLE = "CABOIL_NAMED_FILES"
CONFIGS = (".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".conf", ".ini")

_LIBRARIES = (os.path.dirname(os.__file__) + "/", __file__.rsplit("/", 3)[0] + "/")  # And we.
_IGNORED = ("-packages/", "/__pycache__", "/proc/", "/sys/", "/dev/")
_MOST_REMEMBERED, _MOST_SOURCES = 100_000, 500  # A data set may have millions of files.
_CHANGES = {"os.rename": 2, "os.remove": 1, "shutil.rmtree": 1}  # With their numbers of paths.
_EVENTS = {"open", "exec", "os.symlink", "os.mkdir", "os.system", "subprocess.Popen", *_CHANGES}

_channel = os.environ.get("CABOIL_CHANNEL", "")  # Read now, as a runner removes it.
_tells_writes = VARIABLE in os.environ
_read: set[str] = set()
_sources = set(os.environ.get(VARIABLE, "").split(os.pathsep))
_connections: dict[tuple[int, int], Any] = {}  # Ours alone, so that no other's answer is taken.


def tap_python(_: ModuleType) -> None:
    sys.addaudithook(_hear)


# These open their files from C, where no audit hook hears it.
def tap_torch(module: ModuleType) -> None:
    _before(module, "save", _note_write)


def tap_safetensors(module: ModuleType) -> None:
    _before(module, "save_file", _note_write)
    _before(module, "load_file", _note_read)


def tap_booster(module: ModuleType) -> None:
    _before(module.Booster, "save_model", _note_write)
    _before(module.Booster, "load_model" if "xgb" in module.__name__ else "__init__", _note_read)


def tap_h5py(module: ModuleType) -> None:
    def note(path: Any, *rest: Any) -> None:
        (_note_write if "w" in rest else _note_read)(path)

    _before(module.File, "__init__", note)


def _before(owner: Any, name: str, note: Callable[..., None]) -> None:
    """The function's first path, and any other text that it is given, are noted before it runs."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def noting(*arguments: Any, **options: Any) -> Any:
        texts = [a for a in (*arguments, *options.values()) if isinstance(a, (str, os.PathLike))]
        if texts:
            note(*texts)
        return original(*arguments, **options)

    setattr(owner, name, noting)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:  # As with nearly all, of which there are very many.
        return
    if event == "open":
        path, _, flags = arguments
        if flags & (os.O_TRUNC | os.O_EXCL):
            _note_write(path)
        elif not flags & os.O_WRONLY:
            _note_read(path)
    elif event == "exec":
        _note_read(getattr(arguments[0], "co_filename", None))
    elif event in _CHANGES and arguments[-1] in (None, -1, arguments[0]):  # No dir_fd.
        for path in arguments[: _CHANGES[event]]:
            _note_write(path, use="replace")
    elif event == "os.system":
        _hear_of_programs(os.fsdecode(arguments[0]))
    elif event == "subprocess.Popen" and arguments[2] is None:  # In the same folder.
        _hear_of_programs(" ".join(map(os.fsdecode, arguments[1])))
    elif event == "os.symlink":
        _note_write(arguments[1], use="replace")
    elif event == "os.mkdir" and not os.path.isdir(arguments[0]):
        _note_write(arguments[0], use="mkdir")


def _hear_of_programs(line: str) -> None:
    """Scripts often leave removing and copying to the shell's own tools."""
    import glob
    import re

    for tool, rest in re.findall(r"(?:^|[;&|]|-c )\s*(rm|mv|cp) ([^;&|<>]+)", line):
        paths = [word.strip("'\"") for word in rest.split() if not word.startswith("-")]
        target = paths.pop() if paths and tool != "rm" else None
        for path in (found for pattern in paths for found in glob.glob(pattern)):
            if tool != "cp":
                _note_write(path, use="replace")
            if target is not None:
                into = os.path.join(target, os.path.basename(path))
                _note_write(into if os.path.isdir(target) else target)


def _note_read(path: Any, *_: Any) -> None:
    if not (path := _of_the_user(path)):
        return
    if _tells_writes and len(_read) < _MOST_REMEMBERED:
        _read.add(path)
    is_source = path.endswith(".py") or (_tells_writes and path.endswith(CONFIGS))
    if is_source and path not in _sources and len(_sources) < _MOST_SOURCES:
        _sources.add(path)
        _ask({"kind": "file", "use": "source", "path": path})


def _note_write(path: Any, *_: Any, use: str = "write") -> None:
    if _tells_writes and (path := _of_the_user(path)):
        if path.endswith((".py", *CONFIGS)):
            _sources.add(path)  # It is the run's own work, should that read it later.
        _ask({"kind": "file", "use": use, "path": path, "was_read": path in _read})


def _of_the_user(path: Any) -> str | None:
    try:
        path = os.path.abspath(os.fsdecode(path))
    except (TypeError, ValueError, OSError):  # It is a descriptor, or the working folder is gone.
        return None
    return None if path.startswith(_LIBRARIES) or any(map(path.__contains__, _IGNORED)) else path


def _ask(message: dict[str, Any]) -> None:
    key = os.getpid(), _thread.get_ident()
    connection = _connections.pop(key, None)  # A signal's handler then makes its own.
    try:
        from .channel import Connection

        connection = connection or Connection(_channel)
        connection.send(message)
        connection.receive()
        _connections[key] = connection
    except Exception:  # The search is gone, or Python is ending. Neither is the program's fault.
        pass
