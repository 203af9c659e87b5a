# With PYTHON=... the targets use that environment and install nothing.
ifeq ($(origin PYTHON),undefined)
PYTHON := .venv/bin/python
INSTALLED := .venv/.installed
endif
PORT ?= 8000
PYTEST_FLAGS ?= --numprocesses logical --dist worksteal

.PHONY: run test test-slow test-lowest test-tritons lint

run: $(INSTALLED)
	$(PYTHON) -m examples.first_run
	$(PYTHON) -m warptune serve --port $(PORT)

test: $(INSTALLED)
	$(PYTHON) -m pytest -m "not slow" $(PYTEST_FLAGS)

test-slow: $(INSTALLED)
	$(PYTHON) -m pytest -m slow $(PYTEST_FLAGS)

# One use of each library, at the lowest version that pyproject.toml allows.
LOWEST_TESTS := tests/cli/test_cli.py tests/kernels/cuda/test_cuda.py tests/tuner/backends \
	tests/tuner/search/test_replay.py tests/service/store tests/service/history \
	tests/service/http/test_routes.py tests/service/http/test_bodies.py tests/service/dashboard/test_pages.py \
	tests/service/dashboard/test_signing.py tests/runtime/test_arrays.py tests/service/lookup/test_model.py

test-lowest: $(INSTALLED) build/lowest/.installed
	PYTHONPATH=$(CURDIR)/build/lowest PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 \
		$(PYTHON) -m pytest -p xdist -p timeout -m "not slow" -k "not postgresql" \
		$(LOWEST_TESTS) $(PYTEST_FLAGS)

# The drop-in on the oldest and the newest Triton. The oldest one's interpreter needs an older NumPy.
test-tritons: $(INSTALLED) build/triton-oldest build/triton-newest
	for folder in $(filter build/triton-%,$^); do \
		PYTHONPATH=$(CURDIR)/$$folder $(PYTHON) -m pytest tests/dropin -k "not running and not libraries" \
			$(PYTEST_FLAGS) || exit; \
	done

lint: $(INSTALLED)
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	$(PYTHON) -m mypy
	$(PYTHON) -c "from importlinter.cli import lint_imports_command; lint_imports_command()"

.venv/.installed: pyproject.toml constraints.txt
	python3 -m venv .venv
	.venv/bin/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

build/triton-oldest: | $(INSTALLED)
	$(PYTHON) -m pip install --quiet --no-deps --target $@ "triton==3.6.*" "numpy<2.4"

build/triton-newest: | $(INSTALLED)
	$(PYTHON) -m pip install --quiet --no-deps --target $@ triton

build/lowest/.installed: pyproject.toml | $(INSTALLED)
	rm -rf $(@D)
	$(PYTHON) -m pip install --quiet --no-warn-conflicts --target $(@D) $$($(PYTHON) -m tests.lowest)
	touch $@
