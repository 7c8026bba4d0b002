PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet -c constraints.txt
# A worker for each core, and so one thread for each worker.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal
MESSAGE := My dad didn't recognise me this morning, and I snapped at him. I've been awake for twenty hours \
	and I feel like a terrible daughter. How do I keep doing this?

.PHONY: demo test lint test-fast

demo: .venv/.local
	@echo "> $(MESSAGE)"
	@$(BIN)/python -m graphs.ecn "$(MESSAGE)"

test: lint
	$(PYTEST)

test-fast: .venv/.dev
	$(PYTEST) -m "not models and not vllm and not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.local .venv/.dev: .venv/.%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(INSTALL) -e ".[$*]"
	@touch $@
