"""Decide, one command at a time, whether the study may have another trial."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import optuna
from optuna.exceptions import UpdateFinishedTrialError
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.models.agreement import best_of
from optuna_caboil.models.run import Role
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import (
    earlier_attempts,
    is_baseline,
    is_finishing_run,
    role_of,
    sign_of,
    to_config,
)
from optuna_caboil.study.winner import best_trial, front_trials
from optuna_caboil.tune.search.checkpoints import remove_unneeded
from optuna_caboil.tune.search.grid import unfailed_point
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.start.enqueued import is_users
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.database import Database
from optuna_caboil.tune.storage.retries import enqueue, retry_lost
from optuna_caboil.tune.tasks.project import Scores

# A run's length is projected from its first steps, which are its slowest.
_LEAST_TIME_FOR_LAST_RUN = 0.5
_TRIES_FOR_A_SHORTER_RUN = 3  # While every run so far would outlast the timeout.


class Admission:
    """Holds the database's lock from counting the trials until the new one exists.

    So ``n_trials`` is exact over all commands, and no two of them take the same queued trial.

    Attributes:
        is_worth_waiting: Whether trials were running when one was last refused. If they are
            another command's, that may die, and they then need running again.
    """

    def __init__(self, training: Training, database: Database, study: optuna.Study) -> None:
        self._training, self._database, self._study = training, database, study
        self._limits = Limits(training, study)
        self.is_worth_waiting = True

    def ask(self, own: Collection[int]) -> Trial | None:
        """A new trial, if there is room for one. ``own`` are this command's open trials."""
        if edited := self._training.sources.edited_meanwhile():
            self._training.sources.stopped_by, self.is_worth_waiting = edited, False
            return None
        with self._database.locked(self._study.study_name) as lock:
            trials = self._trials_after_burying_the_dead(own)
            running = any(trial.state == TrialState.RUNNING for trial in trials)
            if not self._may_start(trials, running):
                has_time = self._limits.have_time(trials, _LEAST_TIME_FOR_LAST_RUN)
                self.is_worth_waiting = running and has_time
                return None
            self.is_worth_waiting = True
            self._queue_untried_point()
            trial = self._study.ask()
            lock.acquire()  # An outage may have ended it.
            return trial if self._enter(trial.number) else None

    def scores_to_beat(self, trial: FrozenTrial) -> list[Scores]:
        """The trial saves a checkpoint only if it is ahead of each in some objective."""
        return [member.values for member in front_trials(self._study)]

    def remove_beaten_files(self) -> None:
        remove_unneeded(self._study, self._training.folder, self._training.settings)

    def is_over(self) -> bool:
        """Whether nothing is left to do, so that no process need be started."""
        trials = storage.all_trials(self._study)
        states = {trial.state for trial in trials}
        settled = TrialState.COMPLETE in states and TrialState.RUNNING not in states
        return settled and not self._owes_a_run(trials) and not self._limits.have_room(trials)

    def _enter(self, number: int) -> bool:
        """If another command took the last place during an outage, it goes back into the queue."""
        others = list(storage.all_trials(self._study))
        trial = others.pop(number)
        has_place = is_finishing_run(trial) or self._limits.have_count(others)
        has_place = has_place or bool(earlier_attempts(trial))  # It takes that one's place.
        # The queue is taken in order, so this one must not bar the way of a run that is owed.
        has_place = has_place or self._owes_a_run(others)
        if has_place:
            self._start_heartbeat(trial, self._training.seat())
        else:
            storage.set_state(self._study, trial, TrialState.WAITING)
        return has_place

    def _trials_after_burying_the_dead(self, own: Collection[int]) -> list[FrozenTrial]:
        trials = storage.all_trials(self._study)
        foreign = [t for t in trials if t.state == TrialState.RUNNING and t.number not in own]
        for trial in foreign:
            # Its command died before the first heartbeat, and without one it would never go stale.
            if keys.WORKER not in trial.system_attrs:
                with suppress(UpdateFinishedTrialError):
                    self._start_heartbeat(trial, "unknown")
        for trial in self._database.storage.lost(self._study, foreign) if foreign else ():
            with suppress(UpdateFinishedTrialError):  # It has ended just now.
                storage.set_state(self._study, trial, TrialState.FAIL)
        retry_lost(self._study, storage.all_trials(self._study))
        return storage.all_trials(self._study)

    def _start_heartbeat(self, trial: FrozenTrial, worker: str) -> None:
        storage.record_heartbeat(self._database.storage, trial)
        storage.set_system_attr(self._study, trial, keys.WORKER, worker)

    def _may_start(self, trials: Sequence[FrozenTrial], running: bool) -> bool:
        if self._owes_a_run(trials):
            return True
        limits, has_room = self._limits, self._limits.have_room(trials)
        if not self._needs_finishing_run(trials):
            return has_room
        # The user must leave with a finished run, however short the search.
        table = read_table(self._study, trials)
        rows = table.standing(TrialState.PRUNED)
        fitting = [row for row in rows if limits.have_time([row.trial], _LEAST_TIME_FOR_LAST_RUN)]
        if not limits.have_time([]):
            return False
        if rows and not fitting:
            return len(rows) < _TRIES_FOR_A_SHORTER_RUN and limits.have_means(trials)
        if any(t.state == TrialState.WAITING and is_finishing_run(t) for t in trials):
            return True
        best = best_of(fitting, sign_of(self._study))
        leader = best.trial if best else None
        if leader is None and any(trial.state == TrialState.COMPLETE for trial in trials):
            return has_room
        is_last = not limits.have_means(trials, 2) or not limits.have_time(trials, then=leader)
        is_coming = any(
            row.run.is_exempt or is_finishing_run(row.trial)
            for row in table.standing(TrialState.RUNNING)
        )
        if is_last and not is_coming and (limits.have_means(trials) or not running):
            self._enqueue_finishing_run(leader)
            return True
        return has_room

    def _queue_untried_point(self) -> None:
        grid, settings = self._limits.grid, self._training.settings
        point = grid.next_point(storage.all_trials(self._study)) if grid.points else None
        if point is None and not settings.method.is_ours:
            point = unfailed_point(settings, self._study)
        if point:
            enqueue(self._study, point, {})

    def _owes_a_run(self, trials: Sequence[FrozenTrial]) -> bool:
        """The baseline and what the user has queued are trained whatever else is used up."""
        is_waiting = any(t.state == TrialState.WAITING and _is_asked_for(t) for t in trials)
        return is_waiting and self._limits.have_time(trials)

    def _needs_finishing_run(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether there is no best trial. One that then breaks a constraint gets no successor."""
        was_run = any(
            trial.state == TrialState.COMPLETE and is_finishing_run(trial)
            for trial in trials
            if role_of(trial) is Role.LEADER and not _is_asked_for(trial)  # It took up a run.
        )
        prunes = self._training.settings.method.prunes
        return prunes and not was_run and best_trial(self._study, trials) is None

    def _enqueue_finishing_run(self, leader: FrozenTrial | None) -> None:
        if leader is None:
            enqueue(self._study, {}, {keys.FINISHING_RUN: True})
            return
        # With a plan, the samplers of other workers know that this run is seen to.
        config = to_config(leader.params, leader.distributions)
        plan = {"role": Role.LEADER.value, "config": config, "repeats": leader.number}
        attrs = {keys.FINISHING_RUN: True, keys.PLAN: plan, keys.TAKES_UP: leader.number}
        enqueue(self._study, leader.params, attrs)


def _is_asked_for(trial: FrozenTrial) -> bool:
    """Whether the user chose it, and not the search."""
    return is_baseline(trial) or is_users(trial)
