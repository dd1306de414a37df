# Each target sets up .venv by itself. For a GPU, add EXTRAS=cuda13 or EXTRAS=cuda12.
PYTHON ?= $(shell for name in python3 python3.13 python3.12 python3.11 python3.14; do \
	$$name -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
installed = $(addprefix $(VENV)/installed-,$(1) $(EXTRAS))

.PHONY: run serve test lint bench plots
.NOTPARALLEL:
.PRECIOUS: $(VENV)/installed-%

run: $(call installed,service)
	$(BIN)/ketserve run examples/bell.json

serve: $(call installed,service)
	$(BIN)/ketserve serve $(ARGS)

test: $(call installed,dev)
	$(BIN)/python -m pytest $(ARGS)

lint: $(call installed,dev)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(call installed,bench)
	$(BIN)/python -m benchmarks $(ARGS)

# Needs a running service, as from `make serve`.
plots: $(call installed,dev)
	for name in vqe qaoa_landscape ising_quench; do \
		$(BIN)/python examples/$$name.py --plot docs/images/$$name.png || exit; done

$(BIN)/pip:
	$(or $(PYTHON),$(error Python 3.11 or later is needed. Name it with PYTHON=/path/to/python)) -m venv $(VENV)

# One stamp for each extra. "service" stands for none.
$(VENV)/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e '.$(filter-out [service],[$*])'
	@touch $@
