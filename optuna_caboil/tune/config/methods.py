"""The search methods: which sampler and pruner each ``method=`` stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from numpy.random import SeedSequence
from optuna.pruners import BasePruner, MedianPruner, NopPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler
from optuna.study import Study

import optuna_caboil
from optuna_caboil.tune.config.conf_files import option_names, read_conf
from optuna_caboil.tune.config.schema import Index, NotNegative, Schema, one_of, refuse_unknown
from optuna_caboil.tune.config.task import EPOCHS
from optuna_caboil.tune.errors import BadKeyError

_OPTUNA_SAMPLERS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


@dataclass(frozen=True)
class Method:
    name: str
    options: dict[str, Any]  # The sampler's arguments; None leaves one at its own default.
    label: str  # The name, and the options that differ from the method's defaults.
    for_front: bool = False  # Optuna's pruners judge one objective only.

    @property
    def chooses_length(self) -> bool:
        return self.options.get("fidelity") is not None

    @property
    def prunes(self) -> bool:
        return self.name == "caboil_pruned" or (self.name == "tpe" and not self.for_front)

    @property
    def is_ours(self) -> bool:
        """Whether its sampler can start from a guess and from earlier studies."""
        return self.name not in _OPTUNA_SAMPLERS

    def sampler(
        self,
        seed: int,
        trials_so_far: int,
        default_params: dict[str, Any] | None = None,
        warm_start: Sequence[Study] = (),
    ) -> BaseSampler:
        options = {key: value for key, value in self.options.items() if value is not None}
        if not self.is_ours:
            # Optuna's samplers would repeat their random points in each worker and each resumption.
            seed = derived_seed(seed, trials_so_far) if trials_so_far else seed
            return _OPTUNA_SAMPLERS[self.name](seed=seed, **options)
        known = {"default_params": default_params, "warm_start": list(warm_start)}
        options |= {key: value for key, value in known.items() if value}
        if self.name == "boil":
            return optuna_caboil.BOILSampler(seed=seed, **options)
        return optuna_caboil.CABOILSampler(seed=seed, **options)

    def pruner(self, max_steps: int | None, min_steps: int = 0, pauses: bool = False) -> BasePruner:
        if self.name == "caboil_pruned":
            min_steps = min(min_steps, max_steps or min_steps)
            return optuna_caboil.CABOILPruner(
                max_steps=max_steps, min_steps=min_steps, resumable=pauses
            )
        return MedianPruner(n_warmup_steps=min_steps) if self.prunes else NopPruner()


SINGLE_RUN = Method("random", {}, "single run")  # For a task that searches nothing.
RESEEDED_RUN = Method("random", {}, "reseeded run")  # Likewise, with seed= in place of its own.
CONFIRMING_RUN = Method("random", {}, "confirming")  # Its trials are all queued, and never stopped.


def derived_seed(seed: int, index: int) -> int:
    return int(SeedSequence([seed, index]).generate_state(1)[0])


class _MethodKeys(Schema):
    name: Annotated[str, one_of(option_names("method"))]
    kappa: NotNegative | None = None
    n_startup_trials: Index | None = None
    fidelity: Annotated[str, one_of([EPOCHS])] | None = None


def read_method(node: Any, *, for_front: bool = False) -> Method:
    name = _MethodKeys.read("method", node).name
    defaults = read_conf(f"method/{name}")
    refuse_unknown("method", node, defaults)
    given = _MethodKeys.read("method", defaults | node)
    options = {key: getattr(given, key) for key in defaults if key != "name"}
    changes = [f"{key}={_show(value)}" for key, value in options.items() if value != defaults[key]]
    method = Method(name, options, " ".join([name, *changes]), for_front)
    if for_front and method.chooses_length:
        problem = (
            f"{name} chooses each run's epochs by one metric, but the task has several. Use "
            "caboil_pruned, or train full runs with method.fidelity=null."
        )
        raise BadKeyError("method", problem)
    return method


def _show(value: Any) -> str:
    return "null" if value is None else str(value).removesuffix(".0")
