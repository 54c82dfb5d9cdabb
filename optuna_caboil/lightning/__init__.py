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
from optuna_caboil.lightning._epoch_log import EpochLog
from optuna_caboil.lightning.distributed.ddp import optimize_ddp

__all__ = ["CABOILCallback", "EpochLog", "optimize_ddp"]
