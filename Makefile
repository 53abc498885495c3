PYTHON ?= python$(shell cat .python-version)
BIN = .venv/bin

.PHONY: demo test test-board lint

demo: .venv/installed
	$(BIN)/godiff-edge demo --out demo --overwrite

test: lint
	$(BIN)/pytest

# Needs python3.10, or BOARD_PYTHON=/path/to/it.
test-board: .venv/installed
	tests/board_install.sh

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -e ".[cpu,train,generate,dev]"
	# The corruptions' reference. Its opencv-python would overwrite ours; `dev` has the rest of what it needs.
	$(BIN)/pip install --no-deps imagecorruptions-imaug==1.1.5
	touch $@
