"""The tuners that race: ours, and their careful and expert peers."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from optuna import pruners, samplers
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from benchmarks.protocol import OptunaTuner
from benchmarks.suites.task import Task
from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from optuna_caboil.policy.settings import Settings

_CAREFUL = {"n_startup_trials": 4}
_EPOCHS = {"fidelity": "epochs"}


def _none(steps: int) -> BasePruner:
    return pruners.NopPruner()


def _ours(steps: int) -> BasePruner:
    return CABOILPruner(max_steps=steps)


def _ours_untold(steps: int) -> BasePruner:
    return CABOILPruner()


def _median(steps: int) -> BasePruner:
    return pruners.MedianPruner(n_startup_trials=2)


def _halving(steps: int) -> BasePruner:
    return pruners.SuccessiveHalvingPruner(max(1, round(steps / 16)), reduction_factor=3)


@dataclass(frozen=True)
class Entry:
    """How to build a tuner for a task."""

    label: str
    sampler: Callable[..., BaseSampler] = CABOILSampler
    pruner: Callable[[int], BasePruner] = _ours
    options: dict[str, Any] = field(default_factory=dict)
    returns_when_stopped: bool = False
    settings: Settings | None = None
    has_baseline: bool = False  # As caboil-tune does, it first trains the task's usual values.
    first: Callable[[Task], dict[str, Any]] | None = None  # What is enqueued.
    reach: float | None = 10  # See `OwnValues.with_ranges`.

    def build(self, seed: int, task: Task) -> OptunaTuner:
        known = {"default_params": task.usual_params()} if self.has_baseline else {}
        sampler = self.sampler(seed=seed, **self.options, **known)
        if self.settings and isinstance(sampler, CABOILSampler):
            sampler._settings = self.settings
        return OptunaTuner(
            sampler,
            self.pruner(task.steps),
            asks_epochs="fidelity" in self.options,
            returns_when_stopped=self.returns_when_stopped,
            first=self.first(task) if self.first else None,
        )


def _wider(entries: dict[str, Entry]) -> dict[str, Entry]:
    return {
        f"{name}-100": replace(entry, label=f"{entry.label}, a factor of 100", reach=100)
        for name, entry in entries.items()
    }


_CAREFUL_PEERS = {
    name: Entry(f"Careful {label}", sampler, pruner, _CAREFUL, returns, first=Task.centre)
    for name, label, sampler, pruner, returns in (
        ("tpe-halving", "TPE, halving", samplers.TPESampler, _halving, False),
        ("tpe-median", "TPE, MedianPruner", samplers.TPESampler, _median, False),
        ("gp-halving", "GPSampler, halving", samplers.GPSampler, _halving, True),
    )
}
_EXPERTS = {
    f"expert-{name}": replace(
        peer, label=peer.label.replace("Careful", "Expert"), first=lambda task: task.usual_params()
    )
    for name, peer in _CAREFUL_PEERS.items()
}
PEERS = {
    **_EXPERTS,
    **_wider(_EXPERTS),
    **_CAREFUL_PEERS,
    "default": Entry("Optuna's defaults", samplers.TPESampler, lambda _: pruners.MedianPruner()),
    "gp": Entry("GPSampler", samplers.GPSampler, _none),
    "random": Entry("Random search", samplers.RandomSampler, _none),
}
_COMMAND = {"command": Entry("Ours, given the values", has_baseline=True)}
OURS = {
    "pruned": Entry("CA-BOIL and its pruner"),
    **_COMMAND,
    **_wider(_COMMAND),
    "no-ranges": Entry("Ours, given the values and no ranges", has_baseline=True, reach=None),
    "enqueued": Entry("Ours, the values enqueued", first=lambda task: task.usual_params()),
    "no-max-steps": Entry("Ours without max_steps", pruner=_ours_untold),
    "resuming": Entry(
        "Ours, resuming", pruner=lambda steps: CABOILPruner(max_steps=steps, resumable=True)
    ),
    "alone": Entry("CA-BOIL alone", pruner=_none),
    "fidelity": Entry("CA-BOIL choosing the epochs", pruner=_none, options=_EPOCHS),
    "boil": Entry("BOIL alone", BOILSampler, _none),
    "boil-fidelity": Entry("BOIL choosing the epochs", BOILSampler, _none, _EPOCHS),
    "kappa-0": Entry("Alone, kappa 0", pruner=_none, options={"kappa": 0}),
}
TUNERS = OURS | PEERS

_WITH_CURVES = ["pruned", "tpe-halving", "tpe-median", "gp-halving", "random"]
RACES = {
    "generated": ["pruned", *_EXPERTS, *_CAREFUL_PEERS, "default"],
    "nameless": ["pruned"],
    "own-values": ["command", "command-100", "no-ranges", *_EXPERTS, *_wider(_EXPERTS)],
    "boosting": ["pruned", "alone", "tpe-halving", "tpe-median", "default"],
    "long": ["pruned", "default", "tpe-halving", "tpe-median"],
    "smooth": ["alone", "default", "gp"],
    "recorded": _WITH_CURVES,
    "late": _WITH_CURVES,
    "fmnist": _WITH_CURVES,
    "lcbench": _WITH_CURVES,
    "xgboost": ["alone", "tpe-halving", "gp-halving", "random"],
}
