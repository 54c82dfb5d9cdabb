import pytest

from tests.core.generated import RandomStudy


@pytest.mark.parametrize("seed", range(30))
def test_every_proposal_lies_in_its_distribution_and_nothing_raises(seed, sqlite):
    study = RandomStudy(seed, sqlite if seed % 10 == 0 else None).run(16)
    assert len(study.trials) == 16
    for trial in study.trials:
        assert trial.params
        for name, allowed in trial.distributions.items():
            assert allowed._contains(allowed.to_internal_repr(trial.params[name]))
