"""Searches for the DDP tests. torchrun runs it as a script."""

import functools
import json
import os
import signal
import sys
import time
from pathlib import Path

import optuna
import torch
from torch.distributed import run as torchrun

from optuna_caboil.lightning import CABOILCallback, optimize_ddp
from tests.lightning.toys import Scripted, make_trainer


def open_study(folder, name="search", **options):
    storage = f"sqlite:///{folder}/study.db"
    return optuna.create_study(study_name=name, storage=storage, load_if_exists=True, **options)


def ddp_trainer(*callbacks, **options):
    return make_trainer(*callbacks, strategy="ddp", devices=2, **options)


def note(folder, **facts):
    """Add a line to this rank's file."""
    with Path(folder, f"rank-{os.environ['RANK']}").open("a") as file:
        print(json.dumps(facts | {"pid": os.getpid()}), file=file)


def notes(folder, rank):
    return [json.loads(line) for line in Path(folder, f"rank-{rank}").read_text().splitlines()]


def run_out_of_memory():
    raise torch.OutOfMemoryError("no memory left")


def kill_self():
    os.kill(os.getpid(), signal.SIGKILL)


def kill_parent():
    os.kill(os.getppid(), signal.SIGKILL)
    time.sleep(600)


def failing_objective(folder, mishap, ranks, trial):
    """In the second epoch of trial 1, the mishap befalls these ranks."""

    class Model(Scripted):
        def training_step(self, batch):
            if (trial.number, self.current_epoch) == (1, 1) and self.global_rank in ranks:
                mishap()
            return super().training_step(batch)

    note(folder, x=trial.suggest_float("x", 0, 1))
    callback = CABOILCallback(trial, "score")
    ddp_trainer(callback, max_epochs=2).fit(Model())
    return callback.best_score


def failing_search(folder, mishap, ranks, name="search"):
    return optimize_ddp(
        lambda: open_study(folder, name),
        functools.partial(failing_objective, folder, mishap, ranks),
        devices=2,
        accelerator="cpu",
        n_trials=3,
        catch=Exception,
    )


def under_torchrun(folder):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    options = ["--nproc-per-node=2", "--local-addr=127.0.0.1", "--start-method=fork", "--run-path"]
    options += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    torchrun.main([*options, __file__, str(folder)])


if __name__ == "__main__":
    failing_search(sys.argv[1], run_out_of_memory, {0, 1}, name="together")
    failing_search(sys.argv[1], run_out_of_memory, {1}, name="alone")
