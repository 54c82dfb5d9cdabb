import socket
import sqlite3
import subprocess
import sys
from contextlib import closing

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend

from optuna_caboil.analysis import load_studies, trial_table
from optuna_caboil.analysis._sources import read_source
from optuna_caboil.analysis.cli import main
from optuna_caboil.study import keys, storage
from tests.analysis.studies import study


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_folder_file_and_url_are_read_and_left_unchanged(tmp_path):
    folder = tmp_path / "résultats #1"
    folder.mkdir()
    url = f"sqlite:///{folder / 'studies.db'}"
    study("s", [(0.5, 2)], storage=url)
    before = contents(tmp_path)
    for source in (folder, folder / "studies.db", url):
        assert list(trial_table(source).score) == [0.5]
    with pytest.raises(optuna.exceptions.StorageInternalError):
        load_studies(folder)[0].set_user_attr("written", True)
    assert contents(tmp_path) == before


def test_a_journal_file_is_read(tmp_path):
    path = tmp_path / "journal.log"
    study("s", [(0.5, 2)], storage=optuna.storages.JournalStorage(JournalFileBackend(str(path))))
    assert list(trial_table(path).cost) == [2]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("{}", "there is no file"),
        ("{}/missing.db", "there is no file"),
        ("sqlite:///{}/missing.db", "there is no file"),
        ("{}/missing.csv", "No such file"),
        ("{}/empty.db", "not an Optuna database"),
        ("{}/notes.txt", "not an Optuna database"),
        ("sqlite:///{}/other.db", "not an Optuna database"),
        ("{}/other.csv", "not a report's trials.csv"),
        ("://{}", "not a valid storage URL"),
    ],
)
def test_a_bad_source_gets_one_line_and_is_left_alone(tmp_path, capsys, source, message):
    (tmp_path / "empty.db").touch()
    (tmp_path / "notes.txt").write_text("Not a database. " * 20)
    (tmp_path / "other.csv").write_text("a,b\n1,2\n")
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE studies (topic TEXT)")
    before = contents(tmp_path)
    assert main([source.format(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "url",
    [
        "postgresql+psycopg://me:hunter2@127.0.0.1:{}/db",
        "postgresql+psycopg://me@127.0.0.1:{}/db?password=hunter2",
        "postgresql+psycopg://me:my hunter2@127.0.0.1:{}/db",
        "nosuchdriver://me:x@hunter2@127.0.0.1:{}/db",
    ],
)
def test_a_password_reaches_no_message(url, capsys):
    with socket.socket() as never_listening:
        never_listening.bind(("127.0.0.1", 0))
        url = url.format(never_listening.getsockname()[1])
        assert main([url]) == 1
        with pytest.raises(SystemExit):
            main(["results", url])
    printed = capsys.readouterr().err
    assert "Cannot read" in printed
    assert "hunter2" not in printed


def test_studies_that_cannot_be_reported_are_skipped_with_a_note():
    newer = study("newer", [(1, 1)])
    storage.set_study_attr(newer, keys.STUDY_FORMAT, keys.FORMAT_VERSION + 1)
    skipped = [study("empty", []), newer]
    reading = read_source([*skipped, study("good", [(1, 1), (2, None)])])
    assert [record.name for record in reading.studies] == ["good"]
    causes = ["no trial that has ended", "Upgrade", "1 of its trials"]
    assert all(cause in note for cause, note in zip(causes, reading.notes, strict=True))
    with pytest.raises(ValueError, match=r"no study to report.*'empty'"):
        read_source(skipped)


def test_without_the_extras_the_command_names_one_and_the_dashboard_does_nothing():
    script = """
import sys
sys.modules.update(dict.fromkeys(["pandas", "matplotlib", "jinja2", "plotly", "optuna_dashboard"]))
import optuna
from optuna_caboil.analysis import cli, dashboard
study = optuna.create_study()
study.optimize(lambda trial: 1.0, n_trials=1)
dashboard.publish_figures(study)
print(study._storage.get_study_system_attrs(study._study_id))
sys.exit(cli.main(["results"]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "{}\n")
    assert done.stderr.endswith("run pip install 'optuna-caboil[report]'.\n")
