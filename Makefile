PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
TYPESCRIPT := clients/typescript
NODE_MODULES := $(TYPESCRIPT)/node_modules/.package-lock.json
INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint generate

test: $(VENV)/.dev
	$(VENV)/bin/pytest --numprocesses auto $(PYTEST_FLAGS)

demo: $(VENV)/.local
	@$(VENV)/bin/python examples/demo/run.py $(MODEL)

lint: $(VENV)/.dev $(VENV)/.local
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/buf lint
	$(VENV)/bin/buf format --diff --exit-code

generate: $(VENV)/.dev $(NODE_MODULES)
	$(VENV)/bin/buf generate

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp file for each extra that is installed.
$(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) '.[$*]'
	@touch $@

$(NODE_MODULES): $(TYPESCRIPT)/package-lock.json
	npm --prefix $(TYPESCRIPT) ci --silent
