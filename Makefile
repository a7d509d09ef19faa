PYTHON ?= $(shell for python in python3 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info[:2] not in [(3, 11), (3, 12)])' 2>/dev/null \
	&& echo $$python && break; done)
DATA ?= ../shared/data
BIN := .venv/bin
# The tests start Oddwatch hundreds of times, and each would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo quick test lint faults dashboards bench bench-detection phua

demo: .venv/installed
	$(BIN)/oddwatch demo

quick: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m "not slow"

# The brokers live too briefly for Java's optimising compiler to pay.
test: lint
	JDK_JAVA_OPTIONS=-XX:TieredStopAtLevel=1 PUBLIC_DATA=$(DATA) \
		$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

faults: .venv/installed-dev
	$(BIN)/python -m tests.faults

dashboards: .venv/installed-dev
	$(BIN)/python -m grafana

bench: .venv/installed-dev .venv/installed-peers
	$(BIN)/python -m benchmarks $(DATA) $(ONLY)

bench-detection: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.detection $(DATA)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.learning $(DATA)
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.transactions $(DATA)

phua: .venv/installed-dev
	OPENBLAS_NUM_THREADS=1 $(BIN)/python -m benchmarks.phua $(DATA)

$(BIN)/pip:
	$(or $(PYTHON),$(error Oddwatch needs Python 3.11 or 3.12; name one with PYTHON=...)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[analysis]'
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed

.venv/installed-peers: benchmarks/peers/requirements.txt | $(BIN)/pip
	$(BIN)/python -m venv .venv/peers
	.venv/peers/bin/pip install --quiet --requirement $<
	touch $@
