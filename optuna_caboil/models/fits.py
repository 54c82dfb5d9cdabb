"""What the fitted models remember between suggestions."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

from optuna_caboil.models.compression import SigmoidCompression
from optuna_caboil.models.gp import Fitter
from optuna_caboil.models.kernel import Priors
from optuna_caboil.models.space import Space


class Fits:
    """Carries the models' parameters from one forecast to the next.

    Args:
        state: An earlier `state`, to go on exactly as that one would have.
    """

    def __init__(
        self, on_failure: Callable[[Exception], None], state: Mapping[str, Any], refit_growth: float
    ) -> None:
        self._on_failure, self._earlier, self._refit_growth = on_failure, state, refit_growth
        self.compression = SigmoidCompression()
        self.compression.added = dict(state)  # It drops the entries that are not its own.
        self._fitters: dict[str, Fitter] = {}

    def fitter(self, space: Space, priors: Priors, name: str, n_target_params: int = 0) -> Fitter:
        layout = zlib.crc32(ascii((space.names, space.feature_groups.tolist())).encode())
        key = f"{name} {layout}"
        if key not in self._fitters:
            self._fitters[key] = Fitter(
                space, priors, self._on_failure, n_target_params, self._refit_growth
            )
            if key in self._earlier:
                self._fitters[key].restore(self._earlier[key])
        return self._fitters[key]

    @property
    def state(self) -> dict[str, Any]:
        return self.compression.added | {key: fit.state for key, fit in self._fitters.items()}
