PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-long lint kafka kafka-stop chaos year soak fuzz bench installs

demo: .venv/installed
	rm -rf .demo
	$(BIN)/jobtide ingest examples/slurm examples/workqueue --tz UTC --cluster lab --lake .demo
	$(BIN)/jobtide events --lake .demo --type job.state_changed,job.vanished,gres,node.state_changed,worker
	$(BIN)/jobtide sql --lake .demo "SELECT account, count(*) AS gpus, round(sum(gpu_hours), 3) AS gpu_hours FROM gpu_allocations GROUP BY 1 ORDER BY 1"
	@echo; echo "To see it in a browser: $(BIN)/jobtide serve --lake .demo, then open http://127.0.0.1:8750/"

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal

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
	$(BIN)/python -m tests.year

soak: .venv/installed-dev
	$(BIN)/python -m tests.soak

fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzz

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.run
	$(BIN)/python -m benchmarks.page

installs: .venv/installed-dev
	$(BIN)/python -m tests.installs $(PYTHONS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ .venv/installed
