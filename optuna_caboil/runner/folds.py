"""Which of a program's fits make up its score.

Fits that train the same kind of model apart from each other are folds or seeds, and their mean
counts. A fit whose weights a later one trains further, or a fit of another kind of model, was only
a stage on the way, such as pretraining. Weights are known again by their checksums.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from torch import Tensor, nn

from optuna_caboil.runner.objects import checksum, is_dense

SEVERAL_FITS = (
    "The program calls fit more than once. If the fits train the same model anew, as folds do, a "
    "run's score is their mean. Otherwise it is that of the last fit that logs the metric."
)
_TENSORS, _NUMBERS = 16, 256  # Of a model and of each tensor, that are looked at in every step.

_Marks = set[tuple[str, int]]


@dataclass
class _Fit:
    model: list[str]  # Its class, and the names of its weights.
    untrained: _Marks
    builds_on: set[int]
    trained: _Marks = field(default_factory=set)
    has_score: bool = False


class Folds:
    def __init__(self) -> None:
        self._fits: list[_Fit] = []

    def begin(self, module: nn.Module, *, has_progress: bool) -> None:
        """``has_progress`` is whether the Trainer counts on from earlier training."""
        weights, builds_on = dict(module.named_parameters()), set[int]()
        marks = _marks(weights.items())
        for number, fit in enumerate(self._fits):
            if not marks or marks & fit.trained:  # A sharded model's cannot be compared.
                builds_on |= {number, *fit.builds_on}
        if not has_progress or len(self._fits) - 1 not in builds_on:  # Or else it is the same fit.
            self._fits.append(_Fit([type(module).__name__, *weights], marks, builds_on))

    def note(self, module: nn.Module) -> None:
        """The program may keep the weights as they are now, for a later fit."""
        weights = [(name, w) for name, w in module.named_parameters() if w.requires_grad]
        for fit in self._fits[-1:]:
            fit.trained |= _marks(weights[:: -(len(weights) // _TENSORS + 1)]) - fit.untrained

    def score(self, module: nn.Module) -> tuple[int, list[int]]:
        """The latest fit has a step. Returns its number, and those of the other folds."""
        self.note(module)
        *earlier, latest = self._fits
        latest.has_score = True
        stages = {number for fit in self._fits if fit.has_score for number in fit.builds_on}
        alike = (n for n, fit in enumerate(earlier) if fit.has_score and fit.model == latest.model)
        return len(earlier), [number for number in alike if number not in stages]


def _marks(weights: Iterable[tuple[str, Tensor]]) -> _Marks:
    plain = ((name, w) for name, w in weights if type(w) is nn.Parameter and is_dense(w))
    return {(name, checksum(weight, _NUMBERS)) for name, weight in plain if weight.numel()}
