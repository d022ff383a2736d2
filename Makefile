PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: lint

# mypy and import-linter cannot follow the mapping of flows/ and tasks/, so they see the package through links.
build/tree/tokenmill: FORCE
	@mkdir -p $@ && find $@ -maxdepth 1 -type l ! -exec test -e {} \; -delete
	@ln -sf $(addprefix ../../../,$(wildcard src/tokenmill/*) flows tasks) $@/

lint: build/tree/tokenmill
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	MYPYPATH=build/tree $(BIN)/mypy -p tokenmill
	PYTHONPATH=build/tree $(BIN)/lint-imports

FORCE:
