"""Whether a trial goes on with an earlier one's run, and under which seed."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from optuna.trial import FrozenTrial, Trial

from optuna_caboil.study import keys, resumption, storage
from optuna_caboil.study.trials import code_of, is_confirming
from optuna_caboil.tune.search.checkpoints import hand_over, resume_path, set_aside
from optuna_caboil.tune.storage.retries import could_not_go_on, forerunners


class MisfitError(Exception):
    """The checkpoint cannot be used. All ranks raise it together, before any training counts."""

    def __init__(self, in_training: bool = False) -> None:
        super().__init__()
        self.in_training = in_training  # It loaded, so the fault may also be the code's or data's.


class FirstBatchTrained(Exception):
    """Ends a fit that was only to show that a new run trains."""


@dataclass(frozen=True)
class Start:
    seed: int
    resumes: int | None = None  # The trial whose files are now this one's.


def take_up_run(trial: Trial, folder: Path, seed_of: Callable[[FrozenTrial], int]) -> Start:
    """Once the trial has its parameters, on the rank that holds the study."""
    study = trial.study
    trials = storage.all_trials(study)
    stored = trials[trial.number]
    set_aside(folder, trial.number)
    earlier = [trials[number] for number in forerunners(stored, trials)]
    earlier = [other for other in earlier if _is_same_run(other, stored)]
    others = () if is_confirming(stored) else trials  # Each confirming run has a seed of its own.
    stuck = [t for t in others if could_not_go_on(t) and _is_same_run(t, stored)]
    source = next((t for t in earlier + stuck if resume_path(folder, t.number).exists()), None)
    seed = seed_of(source or next(iter(earlier), stored))
    trial.set_user_attr(keys.TRAINING_SEED, seed)
    if source is None:
        if resumption.continued(stored) is not None:
            start_afresh(trial)
        return Start(seed)
    # Stored first: if this worker dies now, its retry finds the files under either number.
    resumption.declare(study, stored, source.number)
    if code := code_of(source):
        storage.set_system_attr(study, stored, keys.TRAINED_WITH, code)
    hand_over(folder, source.number, trial.number)
    return Start(seed, source.number)


def start_afresh(trial: Trial, code: str | None = None) -> None:
    resumption.declare(trial.study, trial, None)
    if code is not None:
        storage.set_system_attr(trial.study, trial, keys.TRAINED_WITH, code)


def _is_same_run(earlier: FrozenTrial, later: FrozenTrial) -> bool:
    has_same_code = code_of(earlier) == code_of(later)
    # Confirming runs count only if they were trained with today's code.
    return earlier.params == later.params and (has_same_code or not is_confirming(later))
