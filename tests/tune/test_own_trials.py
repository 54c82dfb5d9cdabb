"""The cache of a search's own running trials never differs from the database."""

import math
from contextlib import closing

import optuna
import pytest
import sqlalchemy

from optuna_caboil.study import storage
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.own_trials import OwnTrialsCache

pytestmark = pytest.mark.filterwarnings("ignore:Heartbeat of storage")


def test_it_follows_our_writes_without_reading_and_sees_all_of_another_commands(tmp_path):
    with closing(Database(f"sqlite:///{tmp_path}/studies.db", 10)) as database:
        ours = optuna.create_study(storage=OwnTrialsCache(database.storage))
        theirs = optuna.load_study(study_name=None, storage=database.storage)
        statements = []
        sqlalchemy.event.listen(
            database.storage.engine, "before_cursor_execute", lambda *seen: statements.append(seen)
        )

        def statements_of_a_look():
            statements.clear()
            seen, count = ours.trials, len(statements)
            assert seen == theirs.trials
            return count

        theirs.enqueue_trial({"x": 0.5})
        queued, new = ours.ask(), ours.ask()
        statements_of_a_look()
        before = storage.all_trials(ours)
        for trial in (queued, new):
            trial.report(trial.suggest_float("x", 0, 1), 1)
            trial.suggest_categorical("kind", ["a", None])
            trial.report(math.inf, 2)
            trial.set_user_attr("shape", "replaced")
            trial.set_user_attr("shape", (1, 2))
            storage.set_system_attr(ours, trial, "note", {"a": 1})
        assert statements_of_a_look() == 1
        assert [trial.params for trial in before] == [{}, {}]

        foreign = theirs.ask()
        for change in (
            lambda: foreign.report(1, 1),
            lambda: foreign.report(2, 2),
            lambda: theirs.tell(foreign, 2),
            lambda: theirs.tell(new.number, state=optuna.trial.TrialState.FAIL),
            lambda: ours.tell(queued, 1),
        ):
            change()
            statements_of_a_look()
        with pytest.raises(optuna.exceptions.UpdateFinishedTrialError):
            new.report(1, 3)
