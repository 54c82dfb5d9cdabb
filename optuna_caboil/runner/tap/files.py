"""Tells the search what code a program reads, and before it changes a file or starts a program.

The program waits for the search's answer, which by then has hashed or copied the files.
"""

from __future__ import annotations

import _thread
import os
import sys

from .patching import before

TYPE_CHECKING = False  # Importing typing would double what the tap costs at each start.
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

# Set where writes are to be told. It lists the files that the search knows to be read.
VARIABLE = "CABOIL_NAMED_FILES"
CONFIGS = (".yaml", ".yml", ".json", ".toml", ".gin", ".cfg", ".conf", ".ini")

_PYTHON, _WE = os.path.dirname(os.__file__) + "/", __file__.rsplit("/", 3)[0] + "/"
_ROOTS = (_PYTHON, _WE, "/proc/", "/sys/", "/dev/")
_IGNORED = ("/site-packages/", "/dist-packages/", "/__pycache__")
_MOST_REMEMBERED, _MOST_SOURCES = 100_000, 500  # A data set may have millions of files.
_CHANGES = {"os.rename": 2, "os.remove": 1, "shutil.rmtree": 1}  # With their numbers of paths.
_STARTS = ("os.system", "os.exec", "subprocess.Popen")
_EVENTS = {"open", "exec", "os.symlink", "os.mkdir", *_STARTS, *_CHANGES}

_channel = os.environ.get("CABOIL_CHANNEL", "")  # Read now, as a runner removes it.
_tells_writes = VARIABLE in os.environ
_read: set[str] = set()
_sources = set(os.environ.get(VARIABLE, "").split(os.pathsep))
_connections: dict[tuple[int, int], Any] = {}  # Ours alone, so that no other's answer is taken.


def tap_python(_: ModuleType) -> None:
    sys.addaudithook(_hear)


# These open their files from C, where no audit hook hears it.
def tap_torch(module: ModuleType) -> None:
    before(module, "save", _with_the_path(_note_write))


def tap_safetensors(module: ModuleType) -> None:
    before(module, "save_file", _with_the_path(_note_write))
    before(module, "load_file", _with_the_path(_note_read))


def tap_booster(module: ModuleType) -> None:
    loading = "load_model" if "xgb" in module.__name__ else "__init__"
    before(module.Booster, "save_model", _with_the_path(_note_write))
    before(module.Booster, loading, _with_the_path(_note_read))


def tap_h5py(module: ModuleType) -> None:
    def note(_: Any, name: Any, mode: str = "r", *__: Any, **___: Any) -> None:
        {"w": _note_write, "r": _note_read}.get(mode, _note_update)(name)

    before(module.File, "__init__", note)


def _with_the_path(note: Callable[[Any], None]) -> Callable[..., None]:
    def observer(*arguments: Any, **options: Any) -> None:
        note(next(a for a in (*arguments, *options.values()) if isinstance(a, (str, os.PathLike))))

    return observer


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _EVENTS:  # As with nearly all, of which there are very many.
        return
    if event == "open":
        path, _, flags = arguments
        if flags & (os.O_TRUNC | os.O_EXCL):
            _note_write(path)
        elif flags & os.O_RDWR and not flags & os.O_APPEND:
            _note_update(path)
        elif not flags & os.O_WRONLY:
            _note_read(path)
    elif event == "exec":
        _note_read(getattr(arguments[0], "co_filename", None))
    elif event in _CHANGES and arguments[-1] in (None, -1, arguments[0]):  # No dir_fd.
        for path in arguments[: _CHANGES[event]]:
            _note_write(path, use="replace")
    elif event in _STARTS and _tells_writes:
        words = arguments if event == "os.system" else arguments[1]
        _note_program(words, arguments[2] if event == "subprocess.Popen" else None)
    elif event == "os.symlink":
        _note_write(arguments[1], use="replace")
    elif event == "os.mkdir" and not os.path.isdir(arguments[0]):
        _note_write(arguments[0], use="mkdir")


def _note_program(words: Any, folder: Any) -> None:
    """Only one that the user's own code starts. Libraries run git, compilers and the like."""
    caller: Any = sys._getframe(2)
    while caller.f_back and caller.f_globals.get("__name__") in ("os", "subprocess"):
        caller = caller.f_back
    if _of_the_user(caller.f_code.co_filename):
        path, words = os.path.abspath(os.fsdecode(folder or ".")), [*map(os.fsdecode, words)]
        _ask({"kind": "file", "use": "run", "path": path, "words": words})


def _note_read(path: Any) -> None:
    if not (path := _of_the_user(path)):
        return
    if _tells_writes and len(_read) < _MOST_REMEMBERED:
        _read.add(path)
    is_source = path.endswith(".py") or (_tells_writes and path.endswith(CONFIGS))
    if is_source and path not in _sources and len(_sources) < _MOST_SOURCES:
        _sources.add(path)
        _ask({"kind": "file", "use": "source", "path": path})


def _note_write(path: Any, use: str = "write") -> None:
    if _tells_writes and (path := _of_the_user(path)):
        if path.endswith((".py", *CONFIGS)):
            _sources.add(path)  # It is the run's own work, should that read it later.
        _ask({"kind": "file", "use": use, "path": path, "was_read": path in _read})


def _note_update(path: Any) -> None:
    _note_write(path, use="update")
    _note_read(path)


def _of_the_user(path: Any) -> str | None:
    try:
        path = os.path.abspath(os.fsdecode(path))
    except (TypeError, ValueError, OSError):  # It is a descriptor, or the working folder is gone.
        return None
    return None if path.startswith(_ROOTS) or any(map(path.__contains__, _IGNORED)) else path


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
