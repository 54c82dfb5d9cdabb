"""Whether a trial goes on with an earlier one's run, and under which seed."""

import sys

from optuna.trial import Trial

from optuna_caboil.runner.protocol import Ended
from optuna_caboil.study import keys, resumption, storage
from optuna_caboil.study.trials import is_confirming
from optuna_caboil.tune.errors import RunFailedError
from optuna_caboil.tune.search.checkpoints import hand_over, remove_files, resume_path, set_aside
from optuna_caboil.tune.search.failures import describe
from optuna_caboil.tune.search.idle import telling_seed
from optuna_caboil.tune.search.training import Training
from optuna_caboil.tune.storage.retries import could_not_go_on, forerunners

_TRIES_TO_RESUME = 2  # A busy device or a disk that stutters is no fault of the checkpoint.


class Resumption:
    """How a trial's next attempt begins. It is made once the trial has its parameters.

    Attributes:
        resumes: Whether from the checkpoint of an earlier trial, whose files are now this one's.
        is_probing: Whether it is only to show that a new run can train. If that fails too, the
            checkpoint was not to blame: the trial fails, and the files stay.
    """

    def __init__(self, trial: Trial, training: Training) -> None:
        self._trial, self._folder, study = trial, training.folder, trial.study
        self.is_probing, self._misfits = False, list[str]()
        trials = storage.all_trials(study)
        stored = trials[trial.number]
        set_aside(self._folder, trial.number)
        earlier = [trials[number] for number in forerunners(stored, trials)]
        earlier = [other for other in earlier if other.params == stored.params]
        others = () if is_confirming(stored) else trials  # Each such run has a seed of its own.
        stuck = [t for t in others if could_not_go_on(t) and t.params == stored.params]
        saved = [t for t in earlier + stuck if resume_path(self._folder, t.number).exists()]
        self.resumes, self._source = bool(saved), saved[0].number if saved else None

        self.seed = training.seed_of(next(iter(saved or earlier), stored))
        draws_seeds = training.settings.task.is_command and not training.spec.is_repeatable
        if draws_seeds and not (saved or earlier or is_confirming(stored)):
            self.seed = telling_seed(stored, study) or self.seed
        trial.set_user_attr(keys.TRAINING_SEED, self.seed)
        # Stored first: if the search is killed now, its retry finds the files under either number.
        if saved or resumption.continued(stored) is not None:
            resumption.declare(study, stored, self._source)
        if saved:
            hand_over(self._folder, saved[0].number, trial.number)

    def starts_again_after(self, ended: Ended) -> bool:
        """Whether the trial needs another attempt, as its checkpoint could not be used."""
        if self.is_probing and ended.state == "finished":
            self._drop_checkpoint()
        elif self.resumes and ended.state == "misfit":
            self._misfits.append(ended.error)
            self.resumes = len(self._misfits) < _TRIES_TO_RESUME
            self.is_probing = not self.resumes and ended.in_training
            if not self.resumes and not self.is_probing:
                self._drop_checkpoint()
        else:
            return False
        return True

    def _drop_checkpoint(self) -> None:
        trial, self.is_probing = self._trial, False
        print(
            f"Trial {trial.number} starts afresh, as the checkpoint of trial {self._source} "
            f"cannot be used ({describe(RunFailedError(self._misfits[-1]))}).",
            file=sys.stderr,
        )
        remove_files(self._folder, trial.number)
        resumption.declare(trial.study, trial, None)
