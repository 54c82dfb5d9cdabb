PYTHON ?= python3
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
OLDEST = $(subst >=,==,$(shell grep -oE '"(optuna|lightning)>=[0-9.]+' pyproject.toml | tr -d '"'))
FETCH_DATA = from lightning_modules.fashion_mnist import FashionMNISTDataModule as D; D().prepare_data()
PYTEST = OMP_NUM_THREADS=1 .venv-dev/bin/pytest -n 2 --dist worksteal

.PHONY: demo data test test-slow test-oldest lint

demo: data
	.venv/bin/caboil-tune task=examples/demo.yaml budget=90s results_dir=results/demo
	@.venv/bin/caboil-report results/demo >/dev/null
	@echo "The same answer, with figures: results/demo/report/report.html"

data: .venv/installed
	@.venv/bin/python -c '$(FETCH_DATA)' 2>/dev/null || if command -v apt-get >/dev/null; then \
		echo "Fashion-MNIST could not be downloaded, so Debian's package is installed."; \
		$(SUDO) apt-get update -qq && $(SUDO) apt-get install -y dataset-fashion-mnist; \
	else .venv/bin/python -c '$(FETCH_DATA)'; fi

test: .venv-dev/installed
	$(PYTEST) -m 'not slow'

# Those that need PostgreSQL, Slurm or a browser, or that take many seeds, processes or commands.
test-slow: .venv-dev/installed
	$(PYTEST) -m slow

# The lowest Optuna and Lightning that pyproject.toml allows, ahead of the installed ones. That
# Optuna ships no conformance tests.
test-oldest: .venv-dev/installed
	rm -rf .venv-dev/oldest
	.venv-dev/bin/python -m pip install --quiet --no-deps --target .venv-dev/oldest $(OLDEST)
	PYTHONPATH=$(CURDIR)/.venv-dev/oldest $(PYTEST) --ignore tests/core/test_conformance.py \
		tests/core tests/lightning tests/tune/test_same_run.py

lint: .venv-dev/installed
	.venv-dev/bin/ruff check .
	.venv-dev/bin/ruff format --check .
	.venv-dev/bin/mypy

.venv/installed: EXTRA = all
.venv-dev/installed: EXTRA = dev
%/installed: pyproject.toml
	$(PYTHON) -m venv $*
	$*/bin/pip install --quiet -e '.[$(EXTRA)]'
	touch $@
