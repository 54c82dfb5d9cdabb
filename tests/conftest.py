import gc

import pytest

# Nearly every test in these files runs whole searches, or is one of hundreds of a kind.
_SLOW_FILES = {
    "command": "edits files front no_harm stopping",
    "core": "conformance generated",
    "lightning": "ddp examples",
    "tune": "advice baseline confirm constraints crashes faults front projects resuming "
    "run_lengths running same_run searched_is_trained task_file terminal warm_start workers",
}


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "slow: needs PostgreSQL, Slurm or a browser, or takes many seeds, processes or commands. "
        "`make test-slow` runs these, and `make test` the others.",
    )


def pytest_itemcollected(item):
    path = item.path
    if path.stem.removeprefix("test_") in _SLOW_FILES.get(path.parent.name, "").split():
        item.add_marker(pytest.mark.slow)


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk the libraries' objects, for most of a second.
