"""Finding a command's options: in its arguments, and by the tap in its program."""

import shlex
import sys
from contextlib import closing
from pathlib import Path

import pytest

from optuna_caboil.runner.protocol import Job
from optuna_caboil.tune.tasks.options import options_of, with_options
from optuna_caboil.tune.trial.child import Child

SUBCOMMANDS = """
import argparse
parser = argparse.ArgumentParser()
parser.add_argument("--weight-decay", type=float, default=0.1)
parser.add_argument("--clip", type=float)
parser.add_argument("--api-key", default="made-up")
fit = parser.add_subparsers().add_parser("fit")
fit.add_argument("-m", "--momentum", type=float, default=0.9)
fit.add_argument("--batch-size", type=int, choices=[8, 16], default=8)
fit.add_argument("--betas", type=float, nargs=2, default=[0.9, 0.99])
parser.parse_args()
other = argparse.ArgumentParser()
other.add_argument("--lr", type=float)
other.parse_args(["--lr", "1"])
"""
HYDRA = """
import hydra
from hydra.core.config_store import ConfigStore
config = {"optim": {"lr": 0.1, "momentum": 0.9, "head_lr": "${optim.lr}"}, "amp": True}
ConfigStore.instance().store("config", config)
hydra.main(None, "config", version_base="1.3")(lambda config: None)()
"""
HUGGING_FACE = """
from transformers import HfArgumentParser, TrainingArguments
HfArgumentParser(TrainingArguments).parse_known_args()
"""
LIGHTNING_CLI = """
from lightning.pytorch import LightningDataModule, LightningModule
from lightning.pytorch.cli import LightningCLI
class Net(LightningModule):
    def __init__(self, lr: float = 0.1, batch_size: int = 1): super().__init__()
class Data(LightningDataModule):
    def __init__(self, batch_size: int = 8): super().__init__()
class CLI(LightningCLI):
    def add_arguments_to_parser(self, parser):
        parser.link_arguments("data.batch_size", "model.batch_size")
    def before_instantiate_classes(self): raise SystemExit
CLI(Net, Data)
"""
TYRO = """
import dataclasses, tyro
@dataclasses.dataclass
class Args:
    learning_rate: float = 0.1
    gae_lambda: float = 0.95
    env_id: str = "a"
tyro.cli(Args)
"""


def numbers(options):
    return {option.spelling: option.value for option in options.values() if option.is_number}


def tapped(script, arguments):
    Path("train.py").write_text(script)
    words = [sys.executable, *shlex.split(arguments)]
    with closing(Child(words, Path.cwd(), {})) as child:
        sent = [event for event in child.events(Job()) if isinstance(event, dict)]
        assert child.status == 0
    messages = [message for message in sent if message["kind"] == "options"]
    assert "made-up" not in str(messages)
    return words, options_of(words, messages)


def test_typed_options_of_every_form():
    command = "WD=0.1 python a.py --lr 1e-3 -beta1 .9 --x=-2 +o.lr=1 A.B_C 3 --clip off -v --s a"
    found = numbers(options_of([*command.split(), "--betas", "0.9", "0.99"]))
    expected = {"WD": 0.1, "--lr": 1e-3, "-beta1": 0.9, "--x": -2, "+o.lr": 1, "A.B_C": 3}
    assert found == expected | {"--clip": None}


@pytest.mark.parametrize("program", ["train.py", "-m train"])
def test_argparse_with_a_subcommand_and_a_short_option(folder, program):
    words, options = tapped(SUBCOMMANDS, f"{program} fit -m 0.5")
    assert numbers(options) == {"--momentum": 0.5, "--weight-decay": 0.1, "--clip": None}
    changed = with_options(words, [(options["weight_decay"], "2"), (options["momentum"], "3")])
    assert changed[1:] == f"{program} --weight-decay=2 fit --momentum 3".split()


def test_a_program_that_another_starts_may_not_get_our_arguments(folder):
    start = "import subprocess, sys; subprocess.run([sys.executable, 'train.py'])"
    assert numbers(tapped(SUBCOMMANDS, f"-c {shlex.quote(start)}")[1]) == {}


def test_hydra(folder):
    _, options = tapped(HYDRA, "train.py optim.lr=0.2")
    assert numbers(options) == {"optim.lr": 0.2, "optim.momentum": 0.9}


def test_tyro(folder):
    _, options = tapped(TYRO, "train.py --learning_rate 0.2")
    assert numbers(options) == {"--learning_rate": 0.2, "--gae-lambda": 0.95}
    assert "env_id" in options


@pytest.mark.slow
def test_hugging_faces_parser(folder):
    found = numbers(tapped(HUGGING_FACE, "train.py")[1])
    assert (found["--learning_rate"], found["--per_device_train_batch_size"]) == (5e-5, 8)


@pytest.mark.slow
def test_lightning_cli(folder):
    found = numbers(tapped(LIGHTNING_CLI, "train.py fit")[1])
    assert (found["--model.lr"], found["--data.batch_size"]) == (0.1, 8)
    assert "--model.batch_size" not in found
