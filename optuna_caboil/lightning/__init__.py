"""Tuning PyTorch Lightning models: curves, costs and pruning, on one device or several."""

try:
    import cloudpickle as _cloudpickle  # noqa: F401
    import lightning.pytorch as _lightning  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"optuna_caboil.lightning needs {error.name}: pip install 'optuna-caboil[lightning]'",
        name=error.name,
    ) from error

from optuna_caboil.lightning._callback import CABOILCallback
from optuna_caboil.lightning._ddp import optimize_ddp
from optuna_caboil.lightning._epoch_log import EpochLog

__all__ = ["CABOILCallback", "EpochLog", "optimize_ddp"]
