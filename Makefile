PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
# Where Python may not cache bytecode, every process would otherwise compile torch again.
INSTALL := $(BIN)/uv pip install --system-certs --python .venv --constraint constraints.txt \
	$(if $(PYTHONDONTWRITEBYTECODE),--compile-bytecode)

# $(call check_python,INTERPRETER) is "ok" if the interpreter is PYTHON_VERSION or later.
check_python = $(shell "$(1)" -c \
	"import sys; print('ok' * (sys.version_info >= ($(subst .,$(COMMA),$(PYTHON_VERSION)))))" \
	2>/dev/null || true)
COMMA := ,

.PHONY: book test lint unit verify site gpu

book: .venv/installed
	$(BIN)/dgkit build

# lint uses one core, so it runs together with site.
test:
	$(MAKE) unit
	$(MAKE) verify
	$(MAKE) --jobs=2 --output-sync lint site

lint: .venv/installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

unit: .venv/installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2 --dist worksteal

verify: .venv/installed
	$(BIN)/dgkit verify

site: book
	$(BIN)/pytest -q -m site -n 2 --dist worksteal tests/companion

gpu: .venv/installed
	@echo "Installing the benchmarks extra. POT compiles from source, which is slow."
	$(INSTALL) --editable ".[benchmarks]"
	$(BIN)/python benchmarks/gpu.py

.venv/installed: pyproject.toml constraints.txt .python-version
ifneq ($(call check_python,$(BIN)/python),ok)
	$(if $(call check_python,$(PYTHON)),,$(error $(PYTHON) is not Python $(PYTHON_VERSION) \
		or later. Retry with PYTHON=/path/to/python$(PYTHON_VERSION)))
	@echo "Creating .venv."
	"$(PYTHON)" -m venv --clear .venv
endif
	@echo "Installing uv, then dgkit and its dependencies."
	@$(BIN)/python -m ensurepip >/dev/null
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable ".[dev]"
	$(if $(PYTHONDONTWRITEBYTECODE),$(BIN)/python -m compileall -q dgkit)
	@touch $@
