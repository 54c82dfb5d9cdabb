"""The search methods: which sampler and pruner each ``method=`` stands for."""

from dataclasses import dataclass
from typing import Any

from numpy.random import SeedSequence
from optuna.pruners import BasePruner, MedianPruner, NopPruner
from optuna.samplers import BaseSampler, GPSampler, RandomSampler, TPESampler

import optuna_caboil
from optuna_caboil.tune import values
from optuna_caboil.tune.conf_files import option_names, read_option
from optuna_caboil.tune.errors import BadKeyError
from optuna_caboil.tune.task import EPOCHS

_OPTUNA_SAMPLERS = {"tpe": TPESampler, "gp": GPSampler, "random": RandomSampler}


@dataclass(frozen=True)
class Method:
    name: str
    options: dict[str, Any]  # The sampler's arguments; None leaves one at its own default.
    label: str  # The name, and the options that differ from the method's defaults.

    @property
    def chooses_length(self) -> bool:
        return self.options.get("fidelity") is not None

    @property
    def prunes(self) -> bool:
        return self.name in ("caboil_pruned", "tpe")

    def sampler(self, seed: int, trials_so_far: int) -> BaseSampler:
        options = {key: value for key, value in self.options.items() if value is not None}
        if self.name in _OPTUNA_SAMPLERS:
            # Optuna's samplers would repeat their random points in each worker and each resumption.
            seed = derived_seed(seed, trials_so_far) if trials_so_far else seed
            return _OPTUNA_SAMPLERS[self.name](seed=seed, **options)
        if self.name == "boil":
            return optuna_caboil.BOILSampler(seed=seed, **options)
        return optuna_caboil.CABOILSampler(seed=seed, **options)

    def pruner(self, max_steps: int | None) -> BasePruner:
        if self.name == "caboil_pruned":
            return optuna_caboil.CABOILPruner(max_steps=max_steps)
        return MedianPruner() if self.name == "tpe" else NopPruner()


SINGLE_RUN = Method("random", {}, "single run")  # For a task that searches nothing.


def derived_seed(seed: int, index: int) -> int:
    return int(SeedSequence([seed, index]).generate_state(1)[0])


def read_method(node: Any) -> Method:
    name = values.mapping("method", node).get("name")
    name = values.choice("method.name", name, option_names("method"))
    defaults = read_option("method", name)
    options = defaults | values.mapping("method", node, defaults)
    del options["name"]
    if "kappa" in options:
        options["kappa"] = values.number("method.kappa", options["kappa"], minimum=0)
    if (count := options.get("n_startup_trials")) is not None:
        options["n_startup_trials"] = values.integer("method.n_startup_trials", count, minimum=0)
    if options.get("fidelity") not in (None, EPOCHS):
        raise BadKeyError("method.fidelity", f"is {EPOCHS} or null, got {options['fidelity']!r}.")
    changes = [f"{key}={_show(value)}" for key, value in options.items() if value != defaults[key]]
    return Method(name, options, " ".join([name, *changes]))


def _show(value: Any) -> str:
    return "null" if value is None else str(value).removesuffix(".0")
