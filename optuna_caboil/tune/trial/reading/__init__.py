"""The one reading of a run's scores, from what it prints and logs. `run_reading` tells how."""

from optuna_caboil.tune.trial.reading.decision import UnclearScoreError
from optuna_caboil.tune.trial.reading.run_reading import Reading, suggest_metric
from optuna_caboil.tune.trial.reading.steps import Step
from optuna_caboil.tune.trial.reading.wanted import Wanted, wanted

__all__ = ["Reading", "Step", "UnclearScoreError", "Wanted", "suggest_metric", "wanted"]
