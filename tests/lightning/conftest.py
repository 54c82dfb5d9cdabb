import subprocess
from types import SimpleNamespace

import pytest

from optuna_caboil.processes import children
from tests.lightning.forked import ForkedPython


@pytest.fixture
def forked_ranks(monkeypatch):
    """``optimize_ddp`` runs as ever, but its ranks need not load Lightning."""
    stand_in = SimpleNamespace(**vars(subprocess) | {"Popen": ForkedPython})
    monkeypatch.setattr(children, "subprocess", stand_in)
