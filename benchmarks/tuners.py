"""The tuners that race: ours, their peers, and ours with one setting changed."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from optuna import pruners, samplers
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from benchmarks.asha import ResumingHalving
from benchmarks.protocol import OptunaTuner, Tuner
from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from optuna_caboil.policy.settings import Settings


def _none(steps: int) -> BasePruner:
    return pruners.NopPruner()


@dataclass(frozen=True)
class Entry:
    """How to build a tuner from a seed and the steps of a full run."""

    label: str
    sampler: Callable[..., BaseSampler]
    pruner: Callable[[int], BasePruner] = _none
    options: dict[str, Any] = field(default_factory=dict)
    returns_when_stopped: bool = False

    def build(self, seed: int, steps: int) -> Tuner:
        sampler, asks_epochs = self.sampler(seed=seed, **self.options), "fidelity" in self.options
        return OptunaTuner(sampler, self.pruner(steps), asks_epochs, self.returns_when_stopped)


class Resuming:
    label = "Random search, ASHA that resumes"

    def build(self, seed: int, steps: int) -> Tuner:
        return ResumingHalving(seed)


def _ours(steps: int) -> BasePruner:
    return CABOILPruner(max_steps=steps)


def _pausing(steps: int) -> BasePruner:
    return CABOILPruner(max_steps=steps, resumable=True)


def _median(steps: int) -> BasePruner:
    return pruners.MedianPruner()


def _halving(steps: int) -> BasePruner:
    return pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=3)


def _ablation(
    name: str, value: float, pruner: Callable[[int], BasePruner] = _ours
) -> dict[str, Entry]:
    def sampler(seed: int) -> BaseSampler:
        changes: dict[str, Any] = {name: value}
        changed = CABOILSampler(seed=seed)
        changed._settings = Settings(**changes)
        return changed

    label = f"{name}={value:g}"
    return {label: Entry(label, sampler, pruner)}


_POLICY_ABLATIONS = {
    **_ablation("first_rung", 1 / 4),
    **_ablation("kept_share", 1),
    **_ablation("proven_among", 1e9),
    **_ablation("optimism", 1e9),
    **_ablation("taking_off", 1e9),
    **_ablation("head_start", 0),
    **_ablation("hedge_share", 0),
    **_ablation("explorer_candidates", 1),
    **_ablation("challengers", 1),
    **_ablation("margin", 0),
    **_ablation("opening_rung", 1, _pausing),
    **_ablation("opening_spread", 1, _pausing),
    **_ablation("paused_share", Settings.kept_share, _pausing),
    **_ablation("dearest_pause", 1e-9, _pausing),
}
_UNPRUNED_ABLATIONS = _ablation("challengers_unpruned", 0, _none)
_EPOCHS = {"fidelity": "epochs"}
TUNERS: dict[str, Entry | Resuming] = {
    "resuming": Entry("CA-BOIL and its pruner, resuming", CABOILSampler, _pausing),
    "pruned": Entry("CA-BOIL and its pruner", CABOILSampler, _ours),
    "pruned-no-max-steps": Entry(
        "The same without max_steps", CABOILSampler, lambda _: CABOILPruner()
    ),
    "fidelity": Entry("CA-BOIL choosing the epochs", CABOILSampler, options=_EPOCHS),
    "alone": Entry("CA-BOIL alone", CABOILSampler),
    "random": Entry("Random search", samplers.RandomSampler),
    "tpe": Entry("TPE", samplers.TPESampler),
    "tpe-median": Entry("TPE, MedianPruner", samplers.TPESampler, _median),
    "tpe-halving": Entry("TPE, successive halving", samplers.TPESampler, _halving),
    "gp": Entry("GPSampler", samplers.GPSampler),
    "gp-halving": Entry(
        "GPSampler, successive halving", samplers.GPSampler, _halving, returns_when_stopped=True
    ),
    "asha": Resuming(),
    "boil": Entry("BOIL alone", BOILSampler),
    "boil-fidelity": Entry("BOIL choosing the epochs", BOILSampler, options=_EPOCHS),
    "kappa-0": Entry("Alone, kappa 0", CABOILSampler, options={"kappa": 0}),
    **_POLICY_ABLATIONS,
    **_UNPRUNED_ABLATIONS,
}

PEERS = ["random", "tpe", "tpe-median", "tpe-halving", "gp", "gp-halving", "asha"]
_WITH_CURVES = ["resuming", "pruned", "alone", *PEERS]
RACES = {
    "live": _WITH_CURVES,
    "recorded": _WITH_CURVES,
    "late": _WITH_CURVES,
    "fmnist": ["fidelity", *_WITH_CURVES],
    "lcbench": ["fidelity", *_WITH_CURVES],
    "xgboost": ["alone", "random", "tpe", "gp"],
}
ABLATIONS = {suite: list(_POLICY_ABLATIONS) for suite in RACES} | {
    "xgboost": [*_UNPRUNED_ABLATIONS, "boil", "kappa-0"]
}
