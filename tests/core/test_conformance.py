import pytest
from optuna.testing import pytest_samplers

from optuna_caboil import BOILSampler, CABOILSampler


class TestOptunaConformance(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture(params=[BOILSampler, CABOILSampler])
    def sampler(self, request):
        return lambda: request.param(seed=0, n_startup_trials=1)
