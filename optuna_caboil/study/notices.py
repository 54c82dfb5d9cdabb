"""Warnings that a study gives once, whichever sampler, pruner or budget meets their cause."""

import warnings
from weakref import WeakKeyDictionary

from optuna.study import Study
from optuna.trial import FrozenTrial

from optuna_caboil.study import keys, storage

_given: WeakKeyDictionary[object, set[tuple[object, str]]] = WeakKeyDictionary()


class Notices:
    def __init__(self, study: Study) -> None:
        self._given = _given.setdefault(storage.storage_of(study), set())
        self._study = storage.study_key(study)

    def warn_once(self, topic: str, message: str) -> None:
        if (self._study, topic) not in self._given:
            self._given.add((self._study, topic))
            warnings.warn(f"optuna-caboil: {message}", UserWarning, stacklevel=2)

    def cost_is_bad(self, trial: FrozenTrial) -> None:
        self.warn_once(
            f"cost {trial.number}",
            f"Trial {trial.number} has cost={trial.user_attrs[keys.COST]!r}, so its cost is left "
            "out of the model. Set the user attribute 'cost' to a finite number of at least 0.",
        )

    def costs_are_estimated(self) -> None:
        self.warn_once(
            "estimated costs",
            "Some trials ended early with no 'cost', although others have one, so theirs is "
            "estimated from their steps. Set the user attribute 'cost' to the total so far before "
            "each trial.should_prune().",
        )
