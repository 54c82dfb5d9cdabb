"""The tuners that race: ours, Optuna's, and ours with one ingredient changed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

from optuna import pruners, samplers
from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler

from benchmarks.asha import ResumingHalving
from benchmarks.protocol import OptunaTuner, Tuner
from optuna_caboil import BOILSampler, CABOILPruner, CABOILSampler
from optuna_caboil.models.summaries import BestSoFar, SigmoidCompression
from optuna_caboil.policy.strategies import FullRuns


@dataclass(frozen=True)
class Entry:
    """How to build a tuner from a seed and the steps of a full run.

    Args:
        patches: Names in ``optuna_caboil`` to replace, as ablations are no public options.
    """

    label: str
    sampler: Callable[..., BaseSampler]
    pruner: Callable[[int], BasePruner] = lambda steps: pruners.NopPruner()
    options: dict[str, Any] = field(default_factory=dict)
    returns_when_stopped: bool = False
    patches: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def built(self, seed: int, steps: int) -> Iterator[Tuner]:
        with ExitStack() as stack:
            for name, value in self.patches.items():
                stack.enter_context(mock.patch(f"optuna_caboil.{name}", value))
            sampler, asks_epochs = (
                self.sampler(seed=seed, **self.options),
                "fidelity" in self.options,
            )
            yield OptunaTuner(sampler, self.pruner(steps), asks_epochs, self.returns_when_stopped)


class Resuming:
    label = "Random search, ASHA that resumes"

    @contextmanager
    def built(self, seed: int, steps: int) -> Iterator[Tuner]:
        yield ResumingHalving(seed)


def _ours(steps: int) -> BasePruner:
    return CABOILPruner(max_steps=steps)


def _median(steps: int) -> BasePruner:
    return pruners.MedianPruner()


def _halving(steps: int) -> BasePruner:
    return pruners.SuccessiveHalvingPruner(min_resource=2, reduction_factor=3)


def _pruned_without(label: str, patches: dict[str, Any]) -> Entry:
    return Entry(label, CABOILSampler, _ours, patches=patches)


class _Uncompressed(SigmoidCompression):
    def targets(self, observed: Any, picks: Any) -> Any:
        return BestSoFar().targets(observed, picks)


_EPOCHS = {"fidelity": "epochs"}
TUNERS: dict[str, Entry | Resuming] = {
    "pruned": Entry("CA-BOIL and its pruner", CABOILSampler, _ours),
    "pruned-no-max-steps": Entry(
        "The same without max_steps", CABOILSampler, lambda _: CABOILPruner()
    ),
    "fidelity": Entry("CA-BOIL choosing the epochs", CABOILSampler, options=_EPOCHS),
    "alone": Entry("CA-BOIL alone", CABOILSampler),
    "median": Entry("CA-BOIL, MedianPruner", CABOILSampler, _median),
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
    **{
        f"kappa-{kappa:g}": Entry(
            f"Alone, kappa {kappa:g}", CABOILSampler, options={"kappa": kappa}
        )
        for kappa in (0, 0.5, 2)
    },
    "no-centre": Entry("Alone, three Sobol points", CABOILSampler, options={"n_startup_trials": 3}),
    "no-surprise": Entry(
        "Alone, plain EI throughout",
        CABOILSampler,
        patches={"models.acquisition.SETTLED_AFTER": 10**9},
    ),
    "no-compression": Entry(
        "Epochs, best so far for the sigmoid",
        CABOILSampler,
        options=_EPOCHS,
        patches={"policy.strategies.SigmoidCompression": _Uncompressed},
    ),
    "no-augmentation": Entry(
        "Epochs, no augmentation",
        CABOILSampler,
        options=_EPOCHS,
        patches={"models.summaries.MAX_ADDED": 0},
    ),
    "no-screening": _pruned_without(
        "Pruner, no screening", {"policy.strategies.StoppedRuns.start_role": FullRuns.start_role}
    ),
    "no-stopping": _pruned_without(
        "Pruner, screening only", {"policy.stopping.THRESHOLDS": (0, 0)}
    ),
    "no-margin": _pruned_without("Pruner, no margin", {"models.acquisition.MARGIN": 0}),
    "no-hedging": _pruned_without(
        "Pruner, no hedging", {"policy.strategies.hedge_is_due": lambda _: False}
    ),
}

_PEERS = ["random", "tpe", "tpe-median", "tpe-halving", "gp", "gp-halving", "asha"]
_COST_ABLATIONS = ["boil", "kappa-0", "kappa-0.5", "kappa-2", "no-centre", "no-surprise"]
RACES = {
    "live": ["pruned", "alone", *_PEERS],
    "recorded": ["pruned", "alone", *_PEERS],
    "lcbench": ["pruned", "pruned-no-max-steps", "fidelity", "alone", "median", *_PEERS],
    "xgboost": ["alone", "random", "tpe", "gp"],
    "late": ["pruned", "alone", *_PEERS],
    "fmnist": ["pruned", "fidelity", "alone", *_PEERS],
}
ABLATIONS = {
    "live": [],
    "recorded": [],
    "lcbench": [
        *_COST_ABLATIONS,
        "boil-fidelity",
        "no-compression",
        "no-augmentation",
        "no-screening",
        "no-stopping",
        "no-margin",
    ],
    "xgboost": _COST_ABLATIONS,
    "late": ["no-hedging"],
    "fmnist": ["boil"],
}
