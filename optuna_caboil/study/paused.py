"""Which paused runs are worth their checkpoints."""

from optuna.study import Study

from optuna_caboil.policy import stopping
from optuna_caboil.study import storage
from optuna_caboil.study.reader import Reader
from optuna_caboil.study.trials import sign_of


def by_promise(study: Study) -> list[int]:
    """The numbers of the paused trials that could still go on, the likeliest first."""
    reader = Reader(sign_of(study), fidelity=None, max_steps=None, notices=None)
    history = reader.read(storage.all_trials(study), budget=None)
    return [run.number for run in stopping.by_promise(history)]
