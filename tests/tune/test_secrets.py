"""No piece of a password reaches Hydra, which saves and prints what it is given."""

from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

from optuna_caboil.study.databases import read_url
from optuna_caboil.tune.config import conf_files
from optuna_caboil.tune.config.arguments import prepare
from optuna_caboil.tune.errors import TuneError
from optuna_caboil.tune.storage.urls import reading_url, secrets_for, storage_url

pytestmark = pytest.mark.usefixtures("project")

PASSWORDS = [f"Zq7x{mark}Wk9v" for mark in (",", "@", "&", " ", "/", ":", "?", "#", "]", ";", "'")]
URLS = ["postgresql://me:{}@db/a", "postgres://me@/a?host=/tmp&password={}"]
SLIPS = ["postgresql:/me:{}@db/a", "postgresql//me:{}@db/a", "me:{}@db/a", "host=db password={}"]


def composed(*arguments):
    with hydra.initialize_config_module(conf_files.PACKAGE, version_base="1.3"):
        return hydra.compose("config", prepare(["task=line.yaml", *arguments]))


@pytest.mark.parametrize(
    "place",
    [
        *("storage={}", "storge={}", "task.storage={}", "hydra.storage={}", "task={}", "{}"),
        *("warm_start={}", "warm_start=[old,{}]", "warm_start=[{},old]", "warm_start=old,{}"),
        *("warmstart=[old,{}]", "warm-start=[old,{}]", "--storage={}", "task.a=['b={}','c=1']"),
    ],
)
def test_wherever_a_url_is_typed(place):
    for argument in (place.format(url.format(word)) for url in URLS + SLIPS for word in PASSWORDS):
        try:
            seen = " ".join(prepare([argument]))
        except TuneError as error:
            seen = str(error)
        assert "Zq7x" not in seen, argument
        assert "Wk9v" not in seen, argument


@pytest.mark.parametrize("url", URLS)
def test_both_commands_read_the_whole_password(url):
    for password in PASSWORDS:
        typed = url.format(password)
        read = read_url(typed)
        assert (read.drivername, read.password) == ("postgresql+psycopg", password)
        stored = storage_url(typed, Path())
        assert stored == read._replace(password=None).render_as_string()
        assert secrets_for(stored) == {"password": password}

        first, source, last = composed(f"warm_start=[a,{typed},'b']").warm_start
        assert (first, read_url(reading_url(source)), last) == ("a", read, "b")


def test_a_task_still_gets_its_secrets(project):
    url = "https://me:Zq7x,Wk9v@data/a"
    project.edit("metric:", f"in_file: '{url}'\nmetric:")
    typed = (f"task.url={url}", "task.db_password=Wk9v", f"task.overrides=['a={url}','b_token=0']")
    task = composed(*typed).task
    assert "Wk9v" not in OmegaConf.to_yaml(task)
    assert (task.in_file, task.url, task.db_password) == (url, url, "Wk9v")
    assert task.overrides == [f"a={url}", "b_token=0"]


def test_a_sweep_that_trains_with_one_writes_it_nowhere(project):
    argument = "task.module.note=postgresql://me:Zq7x,Wk9v@db/a"
    results = [
        project.tune("-m", argument, "n_trials=1", "baseline=true", "task.module.lr=0.1"),
        project.tune(argument, "--cfg=job", "--resolve"),
    ]
    assert list(Path("results").rglob("multirun.yaml"))
    assert project.files_holding("Wk9v") == []
    assert not any("Wk9v" in result.out + result.err for result in results)
