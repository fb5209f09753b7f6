PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.installed
TREE := $(VENV)/lint

.PHONY: install demo test test-live test-frameworks lint format bench

install: $(READY)

# Compiled bytecode halves the start-up time of opik and Prefect.
$(READY): .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear $(VENV)
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt -e '.[dev]'
	touch $@

demo: $(READY)
	@$(BIN)/opik-gate demo

test: $(READY)
	$(BIN)/python -m compileall -q opik_gate flows tasks deployments
	$(BIN)/pytest -n 3 --dist worksteal $(ARGS)

test-live: $(READY)
	OPIK_GATE_TEST_LIVE=1 $(BIN)/pytest -m contract $(ARGS)

# Each framework gets an environment of its own, since they cannot all be installed together.
test-frameworks: $(READY)
	OPIK_GATE_TEST_FRAMEWORKS=1 $(BIN)/pytest -n 2 -m frameworks $(ARGS)

# mypy and import-linter follow folders, so they get a copy that is laid out as it is installed.
lint: $(READY)
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	rm -rf $(TREE)/opik_gate && mkdir -p $(TREE)
	cp -Rp opik_gate pyproject.toml $(TREE) && cp -Rp flows tasks deployments $(TREE)/opik_gate
	cd $(TREE) && $(abspath $(BIN))/mypy && $(abspath $(BIN))/lint-imports

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: $(READY)
	$(BIN)/python -m compileall -q opik_gate flows tasks deployments
	$(BIN)/python -m benchmarks $(ARGS)
