# Each target sets up .venv first. ARGS goes to the command: make refresh ARGS=foundations/edge_attribution
PYTHON ?= python3
JOBS ?= 2
TORCH ?= auto
BIN := .venv/bin
READY := .venv/.installed
READABLE := .venv/.readable

.PHONY: book read install test refresh verify lint bench

book: $(READY)
	$(BIN)/circuitbook build --jobs $(JOBS) $(ARGS)

read: $(READABLE)
	$(BIN)/circuitbook build --stored $(ARGS)

install: $(READY)

# Here the notebooks must run without an error, on fewer prompts (tests/conftest.py); `make verify` compares their
# outputs. The slowest is left to a build. compileall spares each process that a test starts from compiling the library.
# A file stays in one process, which a notebook's cells need. The slow files come first, so that all end together.
test: $(READY)
	$(BIN)/python -m compileall -q lib
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses $(JOBS) --dist loadfile --no-loadscope-reorder \
		-p circuitbook.book.nbval_plugin --nbval-lax --nbval-current-env notebooks/foundations tests \
		--ignore notebooks/foundations/how_gpt2_does_ioi.ipynb $(ARGS)

refresh verify: $(READY)
	$(BIN)/circuitbook $@ --jobs $(JOBS) $(ARGS)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: $(READY)
	$(BIN)/python benchmarks/speed.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else "Circuitbook needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

$(READY): requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python install.py --torch $(TORCH) $(if $(CPU_INDEX),--cpu-index "$(CPU_INDEX)")
	touch $@ $(READABLE)

$(READABLE): requirements-read.txt requirements.txt pyproject.toml | $(BIN)/python
	$(BIN)/python install.py --read
	touch $@
