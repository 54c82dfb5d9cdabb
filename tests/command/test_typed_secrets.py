"""A secret that is typed into a command reaches the command, and nothing else."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from optuna_caboil.processes.environment import unresolved, with_public_names
from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.config.command_line import without_typed_secrets
from optuna_caboil.tune.tasks.template import resolved
from tests.command.conftest import PYTHON, QUADRATIC

pytestmark = pytest.mark.usefixtures("folder")

SECRET = "Zq7xWk9vZq7xWk9vZq7xWk9v"


def kept_files():
    return b"".join(path.read_bytes() for path in Path("results").rglob("*") if path.is_file())


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("HF_TOKEN=@ python a.py", "HF_TOKEN"),
        ("env AWS_SECRET_ACCESS_KEY=@ python a.py", "AWS_SECRET_ACCESS_KEY"),
        ("MISTRAL_KEY=@ python a.py", "MISTRAL_KEY"),
        ("a --api-key @", "API_KEY"),
        ("a --apiKey=@", "APIKEY"),
        ("a --hub_token @ --lr 1", "HUB_TOKEN"),
        ("a -password @", "PASSWORD"),
        ("a --key @", "KEY"),
        ("HF_TOKEN_WRITE=@ a", "HF_TOKEN_WRITE"),
        ("a --api-key-2 @", "API_KEY_2"),
        ("a --db-pw @", "DB_PW"),
        ("a --jwt=@", "JWT"),
        ("a --notify https://chat.test/api/webhooks/@", "TOKEN"),
        ("a +logger.comet.api_key=@", "LOGGER_COMET_API_KEY"),
        ("a \"db.pass='@'\"", "DB_PASS"),
        ("a WANDB.TOKEN @", "WANDB_TOKEN"),
        ("docker run --env=HF_TOKEN=@ image", "HF_TOKEN"),
        ("sh -c 'DB_PASSWD=@'", "DB_PASSWD"),
        ("sh -c 'a --client-secret @ --lr 1'", "CLIENT_SECRET"),
        ("""a '{"lr": 1, "access_token": "@"}'""", "ACCESS_TOKEN"),
        ("a --header 'Authorization: Bearer @'", "TOKEN"),
        ("a 'https://host/file?v=1&api_key=@&b=2'", "API_KEY"),
    ],
)
def test_only_the_secret_moves_to_a_variable(typed, name):
    command = typed.replace("@", SECRET)
    hidden = without_typed_secrets(command)
    assert list(map(resolved, hidden)) == shlex.split(command)
    assert with_public_names(hidden) == shlex.split(typed.replace("@", f"${{oc.env:{name}}}"))
    assert SECRET not in " ".join(prepare([f"task.command={command}"]))


@pytest.mark.parametrize(
    "typed", ["--db=redis://:{}@db:1/a", "https://{}@host/a.git", "--login hf_{}", "me:{}@db/a"]
)
def test_a_secret_is_also_known_by_its_form(typed):
    words = ["a", *typed.format(SECRET).split()]
    hidden = without_typed_secrets(words)
    assert SECRET not in str(hidden)
    assert list(map(resolved, hidden)) == words


@pytest.mark.parametrize(
    "arguments",
    [
        "--eos_token EOS --max-tokens 100 --max_new_token 20 --tokenizer gpt2 --cls-token=avg",
        "--use_auth_token True --key val_loss --text_key sentence1 --two-pass 1 --monkey yes",
        "--credentials train.py --password '' --token ${oc.env:A} --api-key {key} --token --lr",
        "--url http://host:80/a --model sk-learn --data hf_datasets",
    ],
)
def test_what_only_looks_like_a_secret_stays(arguments):
    assert without_typed_secrets(f"a {arguments}") == f"a {arguments}"


def test_a_short_or_escaped_secret_is_hidden_in_output():
    secrets = ["1234", 'it\'s\\a "b"']
    without_typed_secrets(["a", "--password", secrets[0], "--token", secrets[1]])
    printed = f"1234 0.1234 {secrets}"
    assert unresolved(printed) == (
        "${oc.env:PASSWORD} 0.1234 ['${oc.env:PASSWORD}', '${oc.env:TOKEN}']"
    )


def test_a_search_keeps_none_and_a_new_secret_goes_on_with_the_study(folder):
    os.environ["MY_TOKEN"] = "Zq7x-own"
    folder.script("print(sys.argv, os.environ['HF_TOKEN'])" + QUADRATIC)
    arguments = "--a=${oc.env:MY_TOKEN} --api-key Zq7x-key --db=postgresql://me:Zq7x-word@db/x"
    folder.task(command=f"HF_TOKEN=Zq7x-first {PYTHON} train.py {arguments}")
    printed = folder.tune("n_trials=1")
    folder.task(command=f"HF_TOKEN=Zq7x-second {PYTHON} train.py {arguments}")
    printed += folder.tune("n_trials=2")
    assert len(folder.studies()) == 1
    assert "Zq7x" not in printed
    assert b"Zq7x" not in kept_files()

    assert "HF_TOKEN, API_KEY, PASSWORD, which the command reads" in printed
    shell = {"MY_TOKEN": "Zq7x-own", "API_KEY": "Zq7x-key", "PASSWORD": "Zq7x-word"}
    subprocess.run(folder.best()["command"], shell=True, check=True, env=shell)
    given = shlex.split(arguments.replace("${oc.env:MY_TOKEN}", "Zq7x-own"))
    assert [call[:4] for call in folder.calls()] == [given] * 3


def test_a_sweeps_secret_constant_reaches_its_config_but_not_the_results(folder):
    command = [sys.executable, "-S", "${program}", "${args_json_file}"]
    parameters = {"hf_token": {"value": SECRET}, "lr": {"values": [1]}}
    sweep = {"program": "train.py", "metric": {"name": "val_loss"}, "command": command}
    Path("tune.yaml").write_text(yaml.safe_dump(sweep | {"parameters": parameters}))
    folder.script("print('val_loss:', len(json.load(open(sys.argv[1]))['hf_token']))")
    assert SECRET not in folder.tune("n_trials=1")
    assert folder.best()["value"] == len(SECRET)
    assert SECRET.encode() not in kept_files()


@pytest.mark.parametrize(
    ("arguments", "fingerprint"),
    [
        ("--epochs 3", "8c8f6ddf"),
        ("--db=postgresql://me:word@db/x a.url=https://me:word@db --password=word", "d3bd4f80"),
    ],
)
def test_a_released_study_keeps_its_name(folder, arguments, fingerprint):
    folder.task(command=f"echo {arguments}")
    assert folder.project().check().fingerprint == fingerprint
