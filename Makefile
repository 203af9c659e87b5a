# With PYTHON=... the targets use that environment and install nothing.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
INSTALLED := .venv/.installed
endif
PORT ?= 8000

.PHONY: run test lint

run: $(INSTALLED)
	$(PYTHON) -m examples.first_run
	$(PYTHON) -m warptune serve --port $(PORT)

test: $(INSTALLED)
	$(PYTHON) -m pytest $(PYTEST_FLAGS)

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command; lint_imports_command()"

.venv/.installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
