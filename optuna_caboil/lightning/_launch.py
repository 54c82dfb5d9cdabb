"""Starting the ranks of a search on this machine, and ending all of them together.

A rank is a new interpreter that gets the pickled search on its standard input, so the user's script
never runs twice. That pipe stays open as a lifeline: a rank ends when it closes, as it does when
the parent stops the search or is killed.
"""

import contextlib
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NoReturn

import cloudpickle
import optuna
import torch.distributed as dist

from optuna_caboil.lightning._group import pack_error
from optuna_caboil.lightning._search import Search

_POLL_SECONDS = 0.05
_EXIT_SECONDS = 10.0  # For rank 0 to store that its trial failed.

# Ctrl-C is for the parent to act on. The search's modules are found as the parent finds them.
_BOOTSTRAP = """
import pickle, signal, sys
signal.signal(signal.SIGINT, signal.SIG_IGN)
sys.path[:], folder, search = pickle.load(sys.stdin.buffer)
from optuna_caboil.lightning._launch import serve
serve(folder, search)
"""


def launch(search: Search, size: int) -> optuna.Study:
    try:
        pickled_search = cloudpickle.dumps((search, optuna.logging.get_verbosity()))
    except (pickle.PicklingError, TypeError) as error:
        raise TypeError(
            "optimize_ddp sends make_study, objective and callbacks to new processes, but they "
            f"hold something that cannot be pickled ({error}). Create it inside the function."
        ) from error
    with tempfile.TemporaryDirectory(prefix="caboil-ddp-", ignore_cleanup_errors=True) as folder:
        ranks: list[subprocess.Popen[bytes]] = []
        try:
            for rank in range(size):
                command, env = [sys.executable, "-c", _BOOTSTRAP], _environment(rank, size)
                ranks.append(subprocess.Popen(command, env=env, stdin=subprocess.PIPE))
            for process in ranks:
                assert process.stdin is not None
                with contextlib.suppress(BrokenPipeError):  # _wait tells how it died.
                    pickle.dump((sys.path, folder, pickled_search), process.stdin)
                    process.stdin.flush()
            _wait(ranks, Path(folder))
        finally:
            _end(ranks)
        return pickle.loads(Path(folder, "study").read_bytes())


def _environment(rank: int, size: int) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    defaults = {"OMP_NUM_THREADS": str(max(1, (cores or 1) // size))}
    if sys.platform == "linux":
        defaults["GLOO_SOCKET_IFNAME"] = "lo"  # All ranks are here: open no port to the network.
    # Lightning takes these for torchrun's, even in a Slurm job, and starts no processes itself.
    torchrun = {
        "TORCHELASTIC_RUN_ID": "optuna-caboil",
        "RANK": str(rank),
        "LOCAL_RANK": str(rank),
        "GROUP_RANK": "0",
        "WORLD_SIZE": str(size),
        "LOCAL_WORLD_SIZE": str(size),
    }
    return defaults | dict(os.environ) | torchrun


def _wait(ranks: list[subprocess.Popen[bytes]], folder: Path) -> None:
    """Return when all ranks have succeeded, or raise as soon as one has not."""
    while not any(codes := [process.poll() for process in ranks]):
        if None not in codes:
            return
        time.sleep(_POLL_SECONDS)
    failed = {rank: code for rank, code in enumerate(codes) if code}
    errors = [folder / f"error-{rank}" for rank in failed]
    # A rank that died without a word is the cause of the others' errors.
    for (rank, code), error in zip(failed.items(), errors, strict=True):
        if not error.exists():
            raise RuntimeError(f"Rank {rank} {_fate(code)}, so the search was stopped.")
    raise pickle.loads(min(errors, key=os.path.getmtime).read_bytes())


def _fate(code: int) -> str:
    if code > 0:
        return f"exited with status {code}"
    hint = ", as when the machine runs out of memory" if -code == signal.SIGKILL else ""
    return f"was killed by signal {-code} ({signal.strsignal(-code)}){hint}"


def _end(ranks: list[subprocess.Popen[bytes]]) -> None:
    deadline = time.monotonic() + _EXIT_SECONDS
    try:
        for process in ranks:
            assert process.stdin is not None
            with contextlib.suppress(BrokenPipeError):
                process.stdin.close()
        for process in ranks:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
    finally:
        for process in ranks:
            process.kill()
            process.wait()


def serve(folder: str, pickled_search: bytes) -> None:
    """Run one rank."""
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    search: Search | None = None
    lifeline, parent = os.dup(sys.stdin.fileno()), os.getppid()

    def give_up() -> NoReturn:
        # Not a normal exit, which would wait for collectives that can no longer end.
        timer = threading.Timer(_EXIT_SECONDS, os._exit, [1])
        timer.start()
        try:
            if search is not None:
                search.abandon()
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            if os.getppid() != parent:
                shutil.rmtree(folder, ignore_errors=True)
            os._exit(1)

    def watch_lifeline() -> None:
        os.read(lifeline, 1)
        give_up()

    threading.Thread(target=watch_lifeline, daemon=True).start()
    try:
        search, verbosity = pickle.loads(pickled_search)
        assert search is not None
        optuna.logging.set_verbosity(verbosity)
        study = search.run(dist.FileStore(str(Path(folder, "store")), -1), rank, rank, size)
        if study is not None:
            Path(folder, "study").write_bytes(cloudpickle.dumps(study))
    except BaseException as error:
        try:
            Path(folder, f"error-{rank}").write_bytes(pack_error(error, rank))
        finally:
            give_up()
