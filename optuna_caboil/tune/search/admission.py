"""Decide, one command at a time, whether a study may have another trial."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress

from optuna.exceptions import UpdateFinishedTrialError
from optuna.study import Study
from optuna.trial import FrozenTrial, Trial, TrialState

from optuna_caboil.models.agreement import best_of
from optuna_caboil.models.run import Role
from optuna_caboil.study import keys, storage
from optuna_caboil.study.table import read_table
from optuna_caboil.study.trials import (
    earlier_attempts,
    is_finishing_run,
    role_of,
    sign_of,
    to_config,
)
from optuna_caboil.study.winner import best_trial, front_trials
from optuna_caboil.tune.search.checkpoints import remove_unneeded
from optuna_caboil.tune.search.limits import Limits
from optuna_caboil.tune.search.start.enqueued import is_asked_for
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import enqueue, retry_lost
from optuna_caboil.tune.tasks.project import Scores

# A run's length is projected from its first steps, which are its slowest.
_LEAST_TIME_FOR_LAST_RUN = 0.5
_TRIES_FOR_A_SHORTER_RUN = 3  # While every run so far would outlast the timeout.


class Admission(ABC):
    """Holds the database's lock from counting the trials until the new one exists.

    So ``n_trials`` is exact over all commands, and no two of them take the same queued trial.

    Attributes:
        is_worth_waiting: Whether trials were running when one was last refused. If they are
            another command's, that may die, and they then need running again.
    """

    def __init__(self, training: Training, study: Study) -> None:
        self.training, self.study, self.limits = training, study, Limits(training, study)
        self.is_worth_waiting = True

    def ask(self, own: Collection[int]) -> Trial | None:
        """A new trial, if there is room for one. ``own`` are this command's open trials."""
        self.is_worth_waiting = not self.training.sources.edited_meanwhile()
        if not self.is_worth_waiting:
            return None
        with self.training.database.locked(self.study.study_name) as lock:
            trials = self._trials_after_burying_the_dead(own)
            if not self._make_ready(trials):
                has_time = self.limits.have_time(trials, _LEAST_TIME_FOR_LAST_RUN)
                self.is_worth_waiting = has_time and _is_any_running(trials)
                return None
            trial = self.study.ask()
            lock.acquire()  # An outage may have ended it.
            return trial if self._enter(trial.number) else None

    @abstractmethod
    def scores_to_beat(self, trial: FrozenTrial) -> list[Scores]:
        """The trial saves a checkpoint only if it is ahead of each in some objective."""

    @abstractmethod
    def remove_beaten_files(self) -> None: ...

    @abstractmethod
    def _make_ready(self, trials: Sequence[FrozenTrial]) -> bool:
        """Returns whether a trial may start. If it is to be a certain one, that is queued."""

    def _enter(self, number: int) -> bool:
        """If another command took the last place during an outage, it goes back into the queue."""
        others = list(storage.all_trials(self.study))
        trial = others.pop(number)
        needs_no_place = is_finishing_run(trial) or earlier_attempts(trial)
        # The queue is taken in order, so this one must not bar the way of a run that is owed.
        if needs_no_place or self.limits.have_count(others) or self._owes_a_run(others):
            self._start_heartbeat(trial, self.training.seat())
            return True
        storage.set_state(self.study, trial, TrialState.WAITING)
        return False

    def _trials_after_burying_the_dead(self, own: Collection[int]) -> list[FrozenTrial]:
        trials = storage.all_trials(self.study)
        foreign = [t for t in trials if t.state == TrialState.RUNNING and t.number not in own]
        for trial in foreign:
            # Its command died before the first heartbeat, and without one it would never go stale.
            if keys.WORKER not in trial.system_attrs:
                with suppress(UpdateFinishedTrialError):
                    self._start_heartbeat(trial, "unknown")
        for trial in self.training.database.storage.lost(self.study, foreign) if foreign else ():
            with suppress(UpdateFinishedTrialError):  # It has ended just now.
                storage.set_state(self.study, trial, TrialState.FAIL)
        retry_lost(self.study, storage.all_trials(self.study))
        return storage.all_trials(self.study)

    def _start_heartbeat(self, trial: FrozenTrial, worker: str) -> None:
        storage.record_heartbeat(self.training.database.storage, trial)
        storage.set_system_attr(self.study, trial, keys.WORKER, worker)

    def _owes_a_run(self, trials: Sequence[FrozenTrial]) -> bool:
        """The baseline and what the user has queued are trained whatever else is used up."""
        is_waiting = any(t.state == TrialState.WAITING and is_asked_for(t) for t in trials)
        return is_waiting and self.limits.have_time(trials)


class SearchAdmission(Admission):
    """The limits decide, but the user must leave with a finished run, however short the search."""

    def is_over(self) -> bool:
        """Whether nothing is left to do, so that no process need be started."""
        trials = storage.all_trials(self.study)
        states = {trial.state for trial in trials}
        is_idle = TrialState.COMPLETE in states and TrialState.RUNNING not in states
        return is_idle and not self._owes_a_run(trials) and not self.limits.have_room(trials)

    def scores_to_beat(self, trial: FrozenTrial) -> list[Scores]:
        return [member.values for member in front_trials(self.study)]

    def remove_beaten_files(self) -> None:
        remove_unneeded(self.study, self.training.folder, self.training.settings)

    def _make_ready(self, trials: Sequence[FrozenTrial]) -> bool:
        if self._owes_a_run(trials):
            return True
        needs_run = self._needs_finishing_run(trials)
        may_start = self._see_to_finishing_run(trials) if needs_run else None
        if may_start is None:
            may_start = self.limits.have_room(trials)
        if may_start:
            self.limits.grid.queue_untried(storage.all_trials(self.study))
        return may_start

    def _needs_finishing_run(self, trials: Sequence[FrozenTrial]) -> bool:
        """Whether there is no best trial. One that then breaks a constraint gets no successor."""
        was_run = any(
            trial.state == TrialState.COMPLETE and is_finishing_run(trial)
            for trial in trials
            if role_of(trial) is Role.LEADER and not is_asked_for(trial)  # It took up a run.
        )
        prunes = self.training.settings.method.prunes
        return prunes and not was_run and best_trial(self.study, trials) is None

    def _see_to_finishing_run(self, trials: Sequence[FrozenTrial]) -> bool | None:
        """Returns whether a trial may start, or None while it is too early for that run."""
        limits, table = self.limits, read_table(self.study, trials)
        rows = table.standing(TrialState.PRUNED)
        fitting = [row for row in rows if limits.have_time([row.trial], _LEAST_TIME_FOR_LAST_RUN)]
        if not limits.have_time([]):
            return False
        if rows and not fitting:
            return len(rows) < _TRIES_FOR_A_SHORTER_RUN and limits.have_means(trials)
        if any(t.state == TrialState.WAITING and is_finishing_run(t) for t in trials):
            return True
        leader = best.trial if (best := best_of(fitting, sign_of(self.study))) else None
        if leader is None and any(trial.state == TrialState.COMPLETE for trial in trials):
            return None
        is_last = not limits.have_means(trials, 2) or not limits.have_time(trials, then=leader)
        running = table.standing(TrialState.RUNNING)
        is_coming = any(row.run.is_exempt or is_finishing_run(row.trial) for row in running)
        if not is_last or is_coming or (_is_any_running(trials) and not limits.have_means(trials)):
            return None
        attrs: dict[str, object] = {keys.FINISHING_RUN: True}
        if leader is not None:  # With a plan, other commands' samplers know that it is seen to.
            config = to_config(leader.params, leader.distributions)
            plan = {"role": Role.LEADER.value, "config": config, "repeats": leader.number}
            attrs |= {keys.PLAN: plan, keys.TAKES_UP: leader.number}
        enqueue(self.study, leader.params if leader else {}, attrs)
        return True


def _is_any_running(trials: Sequence[FrozenTrial]) -> bool:
    return any(trial.state == TrialState.RUNNING for trial in trials)
