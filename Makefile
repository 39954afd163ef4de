PYTHON ?= python3
VENV := .venv
export PATH := $(CURDIR)/$(VENV)/bin:$(PATH)
GO_MODULES = $(dir $(shell git ls-files '*go.mod'))
TYPESCRIPT := clients/typescript
NODE_MODULES := $(TYPESCRIPT)/node_modules/.package-lock.json
NPM_BIN := $(TYPESCRIPT)/node_modules/.bin
INSPECTOR := server/turnwire/transports/http/inspector
INSTALL := $(VENV)/bin/pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint generate test-slow test-go lint-clients bench bench-width check-bench go-tools typescript-tools

test: $(VENV)/.dev
	$(VENV)/bin/pytest --numprocesses auto --dist worksteal $(PYTEST_FLAGS)

demo: $(VENV)/.local
	@$(VENV)/bin/python examples/demo/run.py $(MODEL)

test-slow: $(VENV)/.dev $(VENV)/.local $(VENV)/.browser
	$(VENV)/bin/pytest -m slow $(PYTEST_FLAGS)

test-go:
	for module in $(GO_MODULES); do go -C $$module test -race ./... || exit; done

lint-clients: typescript-tools
	$(NPM_BIN)/biome ci --error-on-warnings --config-path tests/inspector/biome.json $(INSPECTOR)
	! gofmt -l $$(git ls-files '*.go') | grep .
	for module in $(GO_MODULES); do go -C $$module vet ./... || exit; done
	cd $(TYPESCRIPT) && node_modules/.bin/biome ci --error-on-warnings . ../../examples/clients

lint: $(VENV)/.dev $(VENV)/.local
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/buf lint
	$(VENV)/bin/buf format --diff --exit-code

generate: $(VENV)/.dev $(NODE_MODULES)
	$(VENV)/bin/buf generate $(BUF_FLAGS)

bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.run $(BENCH_FLAGS)

bench-width: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.width $(BENCH_FLAGS)

check-bench: $(VENV)/.dev
	$(VENV)/bin/python -m benchmarks.check

# The conformance drivers and the throughput programs. Tests and benchmarks ask for them.
go-tools:
	go -C clients/go build -o bin/ ./internal/...

typescript-tools: $(TYPESCRIPT)/build/driver.js

$(TYPESCRIPT)/build/driver.js: $(NODE_MODULES) $(shell find $(TYPESCRIPT)/src $(TYPESCRIPT)/tools -type f)
	$(NPM_BIN)/tsc --project $(TYPESCRIPT)
	$(NPM_BIN)/tsc --project $(TYPESCRIPT)/tools
	@touch $@

$(VENV)/bin/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp file for each extra that is installed.
$(VENV)/.%: pyproject.toml constraints.txt | $(VENV)/bin/pip
	$(INSTALL) '.[$*]'
	@touch $@

$(NODE_MODULES): $(TYPESCRIPT)/package-lock.json
	npm --prefix $(TYPESCRIPT) ci --silent
