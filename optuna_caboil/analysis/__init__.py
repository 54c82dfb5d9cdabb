"""Tables, figures and a report from stored Optuna studies, whichever sampler made them.

A ``source`` is a results folder, an SQLite or journal file, a storage URL, a report's
``trials.csv``, a study, or several studies. The functions need the ``report`` extra.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from optuna_caboil.analysis._api import *  # noqa: F403

__all__ = [  # noqa: F405
    "compare_methods",
    "epoch_table",
    "load_studies",
    "parameter_table",
    "plot_best_against_cost",
    "plot_front",
    "plot_measures",
    "plot_study",
    "plot_trial",
    "trial_markdown",
    "trial_table",
    "write_report",
]


def __getattr__(name: str) -> Any:
    # Loaded on first use, since the dashboard's figures must work without the extra.
    if name == "dashboard":
        return import_module(f"{__name__}.{name}")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(_load_api(), name)


def __dir__() -> list[str]:
    return __all__


def _load_api() -> Any:
    try:
        return import_module(f"{__name__}._api")
    except ModuleNotFoundError as error:
        message = f"Reports need {error.name}: run pip install 'optuna-caboil[report]'."
        raise ImportError(message) from error
