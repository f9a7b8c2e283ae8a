PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-fast test-long lint kafka kafka-stop chaos year soak fuzz bench installs compiled
.PHONY: kinds-htcondor kinds-gridengine kinds-slurm short-gpu-jobs lemons

demo: .venv/installed
	@rm -rf .demo && mkdir .demo
	@$(BIN)/jobtide ingest examples/slurm examples/workqueue examples/simulated-gpus examples/simulated-logs --tz UTC --cluster lab --lake .demo 2>.demo/ingest.log
	@sh examples/demo.sh $(BIN)/jobtide .demo

test: compiled
	$(BIN)/pytest --numprocesses 2 --dist worksteal

FAST := tests/model tests/alerts/test_engine.py tests/changes/test_jobs.py tests/connectors/test_tail.py \
	tests/core/test_checkpoints.py tests/lake/test_catalog.py tests/e2e/test_docs.py tests/schedulers

SLOW := hours_properties maui maqao recordings samples ordinary_files other_formats lsf htcondor_and_gridengine gridengine_kinds

test-fast: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(FAST) $(patsubst %,--ignore tests/schedulers/test_%.py,$(SLOW))

test-long: .venv/installed-dev
	$(BIN)/pytest -m long

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

kafka:
	$(PYTHON) scripts/kafka.py start

kafka-stop:
	$(PYTHON) scripts/kafka.py stop

chaos: .venv/installed-dev
	$(BIN)/python -m tests.chaos.campaign

year: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.year

soak: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.soak

kinds-htcondor: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.kinds_htcondor

kinds-gridengine: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.kinds_gridengine

kinds-slurm: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.kinds_slurm

short-gpu-jobs: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.short_gpu_jobs

lemons: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.lemons

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.fuzz

bench: compiled
	$(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.page
	$(BIN)/python -m benchmarks.gpus
	$(BIN)/python -m benchmarks.logs

installs: .venv/installed-dev
	$(BIN)/python -m tests.long_runs.installs $(PYTHONS)

# As pip does for users. Without it, each process would compile the source if PYTHONDONTWRITEBYTECODE is set.
compiled: .venv/installed-dev
	$(BIN)/python -m compileall -q pipeline connectors

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
