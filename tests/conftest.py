import gc


def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "slow: needs PostgreSQL, Slurm or a browser, or takes many seeds, processes or commands. "
        "`make test-slow` runs these, and `make test` the others.",
    )


def pytest_collection_finish():
    gc.freeze()  # Or every full collection would walk the libraries' objects, for most of a second.
