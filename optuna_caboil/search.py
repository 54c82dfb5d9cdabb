"""Lets samplers and pruners that the first release pickled find their classes."""

import sys

from optuna_caboil.models import cost
from optuna_caboil.policy import runs

sys.modules[f"{__name__}.cost"] = cost
sys.modules[f"{__name__}.runs"] = runs
