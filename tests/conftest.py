def pytest_configure(config):
    config.addinivalue_line(
        "markers",
        "slow: needs PostgreSQL, Slurm or a browser, or takes many seeds or processes. "
        "`make test-slow` runs these, and `make test` the others.",
    )
