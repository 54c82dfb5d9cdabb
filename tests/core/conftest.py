import warnings

import optuna
import pytest


@pytest.fixture(autouse=True)
def no_silent_fallback():
    """The tuner survives its own faults with a warning, which no test may overlook."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", message="optuna-caboil")
        warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)
        yield
    optuna.logging.set_verbosity(verbosity)


@pytest.fixture
def sqlite(tmp_path):
    return f"sqlite:///{tmp_path}/study.db"
