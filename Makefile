PYTHON ?= python3
TEST_WORKERS ?= 3
BIN := .venv/bin
INSTALLED := .venv/installed.stamp
# Tests start hundreds of processes, and each would compile every module anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup lock lint test test-outage test-install demo bench test-collector image validate-deploy simulate chaos

setup: $(INSTALLED)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock uv

$(INSTALLED): pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --requirements requirements.lock --group dev --editable .
	touch $@

# Keeps the versions that are already locked; `make lock ARGS=--upgrade` moves them.
lock: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 \
		--custom-compile-command "make lock" --output-file requirements.lock $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The workers share one Kafka and one PostgreSQL; see tests/conftest.py.
test: lint
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal $(ARGS)

# The mailer example's test, with its mail server down for two minutes in place of two seconds.
test-outage: setup
	MAIL_OUTAGE_SECONDS=120 $(BIN)/pytest tests/examples/test_mailer.py --timeout 600 -rP $(ARGS)

# From a wheel and from git, on Python 3.11 and 3.13 (or `ARGS="3.12 ..."`), and at the lower bounds.
test-install: setup
	tests/install/check.sh $(ARGS)

demo: setup
	$(BIN)/onceward demo $(ARGS)

bench: setup
	$(BIN)/python -m benchmarks $(ARGS)

# Outside `make test`, since the first run compiles the OpenTelemetry Collector.
test-collector: setup
	$(BIN)/python -m tests.collector
	$(BIN)/pytest tests/telemetry/through_collector.py $(ARGS)

image:
	deploy/build-image.sh $(ARGS)

validate-deploy: setup
	deploy/validate.sh $(ARGS)

# For example `make simulate ARGS="--seeds 100000"`, or `ARGS="--replay 17"`.
simulate: setup
	$(BIN)/python -m tests.simulation $(ARGS)

# A million commands through 200 faults. For less: make chaos ARGS="--commands 50000 --faults 10 --seed 2"
chaos: setup
	$(BIN)/python -m tests.chaos $(ARGS)
