"""Cost-aware Bayesian optimisation from learning curves, as Optuna samplers and a pruner."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna_caboil.adapters.budgets import CostBudget, StopWhenSettled
    from optuna_caboil.adapters.pruner import CABOILPruner
    from optuna_caboil.adapters.reporting import report, should_prune
    from optuna_caboil.adapters.samplers import BOILSampler, CABOILSampler
    from optuna_caboil.study.resumption import resumed_from

__all__ = [
    "BOILSampler",
    "CABOILPruner",
    "CABOILSampler",
    "CostBudget",
    "StopWhenSettled",
    "report",
    "resumed_from",
    "should_prune",
]

_HOMES = {
    "BOILSampler": "adapters.samplers",
    "CABOILPruner": "adapters.pruner",
    "CABOILSampler": "adapters.samplers",
    "CostBudget": "adapters.budgets",
    "StopWhenSettled": "adapters.budgets",
    "report": "adapters.reporting",
    "resumed_from": "study.resumption",
    "should_prune": "adapters.reporting",
}


def __getattr__(name: str) -> Any:
    # Torch takes seconds to import, which the report and `--help` should not pay.
    if name == "analysis":
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
