VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PYTHON_VERSION := $(strip $(shell cat .python-version))
NEXT_PYTHON_VERSION := 3.15
# Prints the interpreter's path if its version is PYTHON_VERSION.
PROBE := -c "import sys; sys.version.startswith('$(PYTHON_VERSION).') or sys.exit(1); print(sys.executable)" 2>/dev/null
PYTHON ?= $(shell python$(PYTHON_VERSION) $(PROBE) || python3 $(PROBE) || python $(PROBE) \
  || py -$(PYTHON_VERSION) $(PROBE) || uv run --no-project --python $(PYTHON_VERSION) python $(PROBE))
INSTALLED := $(VENV)/installed
# Each has a wheel for every locked package. macOS is 14, the oldest that is supported.
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 x86_64-pc-windows-msvc aarch64-apple-darwin
WORKERS ?= 2
SPLIT_OPTION := $(if $(SPLITS),--splits "$(SPLITS)")
# No shell expands a leading ~ inside quotes.
DATA_PATH := $(if $(filter ~/%,$(firstword $(DATA))),$(subst ~/,$(HOME)/,$(DATA)),$(DATA))

.PHONY: run install test lint reproduce bench lock check-lock

run: install
ifdef DATA
	$(BIN)/reidlens run "$(DATA_PATH)" -a cooccurrence -a cooccurrence-plus $(SPLIT_OPTION)
	$(BIN)/reidlens serve
else
	$(BIN)/reidlens demo
endif

install: $(INSTALLED)

# An environment of another Python version is cleared; any other directory is not.
$(INSTALLED): requirements.txt pyproject.toml .python-version
	@interpreter=$$("$(PYTHON)" $(PROBE)) || { \
	  echo "Python $(PYTHON_VERSION) is required: install it, or run 'pip install uv' so that make can download it." >&2; \
	  exit 1; }; \
	if [ -f $(VENV)/pyvenv.cfg ] && ! $(BIN)/python $(PROBE) >/dev/null; then clear=--clear; fi; \
	"$$interpreter" -m venv $$clear $(VENV)
	$(BIN)/python -m pip install --quiet --requirement requirements.txt
	$(BIN)/python -m pip install --quiet --no-deps --editable .
	echo done> $@

# The workers already occupy every core.
test: export OPENBLAS_NUM_THREADS = 1
test: install
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reproduce: install
	$(if $(DATA),,$(error DATA must be VIPeR's directory: make reproduce DATA=path/to/VIPeR))
	$(BIN)/python -m benchmarks.reproduce "$(DATA_PATH)" $(SPLIT_OPTION)

bench: install
	$(BIN)/python -m benchmarks $(PARTS) $(if $(DATA),--viper "$(DATA_PATH)")

lock: install
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --upgrade --python-version $(PYTHON_VERSION) \
	  --no-header --no-annotate --quiet --output-file requirements.txt

# Succeeds if every dependency has a wheel on every platform. Its argument is further options for uv.
resolve_wheels = (for platform in $(PLATFORMS); do \
  $(BIN)/uv pip compile pyproject.toml --all-extras --only-binary :all: --quiet --python-platform $$platform $(1) \
    >/dev/null || exit 1; done)

check-lock: export MACOSX_DEPLOYMENT_TARGET = 14.0
check-lock: install
	@$(call resolve_wheels,--python-version $(PYTHON_VERSION) --constraint requirements.txt)
	@echo "Every locked package has a wheel for Python $(PYTHON_VERSION) on every platform."
	@if $(call resolve_wheels,--python-version $(NEXT_PYTHON_VERSION) 2>/dev/null); \
	then echo "Python $(NEXT_PYTHON_VERSION) is now possible: update .python-version and pyproject.toml, then run make lock."; \
	else echo "Python $(NEXT_PYTHON_VERSION) is not possible yet: some dependencies have no wheel for it."; fi
