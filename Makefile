# Needs Python 3.11 or newer, and make. Everything is installed under .venv/ and build/.

PORT ?= 8000
VENV ?= .venv
BIN := $(VENV)/bin
CLIENTS := build/clients
RELEASED_CLIENTS := $(patsubst openapi/published/%.json,$(CLIENTS)/python-%/generated,$(wildcard openapi/published/*.json))

IS_RECENT := -c 'import sys; sys.exit(sys.version_info < (3, 11))'
PYTHON ?= $(shell for name in python3 python3.14 python3.13 python3.12 python3.11 python; do \
	$$name $(IS_RECENT) 2>/dev/null && echo $$name && exit; done; echo python3)
INSTALL := -m pip install --quiet --disable-pip-version-check

.PHONY: help demo run test lint lint-dashboard openapi publish-api clients integrations bench provider axe
.DELETE_ON_ERROR:

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(VENV)/installed ## Book work on an example fleet, and keep serving (PORT=8000)
	@exec $(BIN)/python -m examples.demo --port $(PORT)

run: $(VENV)/installed ## Serve the ledger in berth.db, empty at first (PORT=8000)
	@exec $(BIN)/berth serve --port $(PORT)

test: $(VENV)/installed-dev ## Run the tests (TEST_LONG=1 adds their long forms)
	@$(BIN)/python -c 'from app.graph import planner; planner.warm_up()' # or each worker would compile it
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist worksteal

lint: $(VENV)/installed-dev ## Check style, types, imports and the OpenAPI document
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m openapi.export --check
	$(BIN)/python -m openapi.compatibility

lint-dashboard: ## Check the dashboard's scripts and styles (needs npm)
	npx --yes eslint@9.39.5 --max-warnings 0 app/dashboard
	npx --yes prettier@3.10.3 --print-width 110 --check app/dashboard eslint.config.mjs

openapi: $(VENV)/installed ## Write openapi/openapi.json and the package's reply types from the code
	$(BIN)/python -m openapi.export

publish-api: openapi ## Make the document a promise: CI then fails on a change that breaks it
	$(BIN)/python -m openapi.compatibility --publish

clients: $(CLIENTS)/python/generated $(RELEASED_CLIENTS) $(CLIENTS)/typescript/generated ## Generate clients in build/clients (needs npm)

integrations: $(foreach tool,airflow snakemake slurm-tools,build/integrations/$(tool)/installed) ## Install Airflow, Snakemake and clients of Slurm, for their tests

provider: build/provider/installed ## Install the OpenID provider that the sign-on tests run (needs npm)

axe: build/axe/installed ## Install axe-core, which the dashboard's tests run (needs npm)

bench: $(if $(DATA),$(VENV)/installed-bench) ## Run the benchmarks on the data sets in a folder (DATA=...)
	@test -n "$(DATA)" || { echo 'Name the folder of data sets: make bench DATA=path' >&2; exit 2; }
	$(BIN)/python -m benchmarks --data "$(DATA)"

define new-venv
	@$(PYTHON) $(IS_RECENT) 2>/dev/null || { \
		echo "Berth needs Python 3.11 or newer, and '$(PYTHON)' is not that. Name one: make PYTHON=path" >&2; \
		exit 2; }
	@$(PYTHON) -m venv $(1) || { rm -f $(1)/pyvenv.cfg; exit 2; }
endef

$(VENV)/pyvenv.cfg:
	$(call new-venv,$(VENV))

$(VENV)/installed: pyproject.toml requirements.txt $(VENV)/pyvenv.cfg
	@echo 'Installing Berth into $(VENV); this takes a minute or two, once.'
	@$(BIN)/python $(INSTALL) --requirement requirements.txt
	@$(BIN)/python $(INSTALL) --no-deps --editable .
	@touch $@

$(VENV)/installed-%: requirements-%.txt $(VENV)/installed
	@echo 'Installing $< into $(VENV).'
	@$(BIN)/python $(INSTALL) --requirement $<
	@touch $@

build/integrations/slurm-tools/installed: tests/integrations/slurm-tools.txt
	$(call new-venv,$(@D))
	@$(@D)/bin/python $(INSTALL) --no-compile --requirement $<
	@touch $@

build/integrations/%/installed: tests/integrations/%.txt sdk/pyproject.toml $(shell find sdk -name '*.py')
	$(call new-venv,$(@D))
	@$(@D)/bin/python $(INSTALL) --no-compile --constraint $< './sdk[$*]'
	@touch $@

$(CLIENTS)/venv/installed: requirements-clients.txt
	$(call new-venv,$(@D))
	@$(@D)/bin/python $(INSTALL) --requirement $<
	@touch $@

define generate-client
	PATH="$(abspath $(CLIENTS))/venv/bin:$$PATH" openapi-python-client generate --fail-on-warning \
		--path $< --config openapi/python-client.yaml --meta setup --output-path $(@D) --overwrite
endef

$(CLIENTS)/python/generated: openapi/openapi.json openapi/python-client.yaml $(CLIENTS)/venv/installed
	$(generate-client)
	@$(CLIENTS)/venv/bin/python $(INSTALL) --editable $(@D)
	@touch $@

$(CLIENTS)/python-%/generated: openapi/published/%.json openapi/python-client.yaml $(CLIENTS)/venv/installed
	$(generate-client)
	@touch $@

$(CLIENTS)/typescript/generated: openapi/openapi.json $(wildcard examples/typescript/*.json examples/typescript/*.ts)
	@mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --silent --no-audit --no-fund && npm run --silent build
	@touch $@

build/provider/installed: tests/sign_on/package.json tests/sign_on/package-lock.json
	@mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --silent --no-audit --no-fund
	@touch $@

build/axe/installed: tests/dashboard/package.json tests/dashboard/package-lock.json
	@mkdir -p $(@D) && cp $^ $(@D)
	cd $(@D) && npm ci --silent --no-audit --no-fund
	@touch $@
