# Each target installs what it needs, into .venv and ~/.cache/dgd-admission.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
E2E := $(BIN)/pytest --verbose --durations=10
ARGS ?=
# How many processes share the unit tests. With 0, pytest runs the tests in its own process.
JOBS ?= auto
UNIT := $(BIN)/pytest --numprocesses=$(JOBS) --maxprocesses=8 --dist=worksteal

# The tests with nodes mostly wait, so `make test` shares them between two clusters. These go to the
# second, and are chosen to take about as long as the rest.
SECOND_CLUSTER := $(patsubst %,e2e/nodes/test_%.py,classes dialects fleet in_force main_path rollouts turns)
NODE_LANES := $(if $(filter existing,$(CLUSTER)),e2e-nodes,e2e-nodes-1 e2e-nodes-2)

export PATH := $(CURDIR)/$(BIN):$(PATH)
export UV_PYTHON_DOWNLOADS := never
# uv installs no bytecode, and compiling the dependencies at every start costs seconds.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo down test test-invariants lint format unit sweeps generate pins dist
.PHONY: e2e e2e-api e2e-api-1 e2e-api-2 e2e-nodes e2e-nodes-1 e2e-nodes-2

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9%-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(INSTALLED) ## Watch real Dynamo pools shed overload; KEEP=1 leaves the cluster up
	@$(BIN)/python -m e2e.demo $(ARGS)

down: $(INSTALLED) ## Remove the clusters that KEEP=1 left up
	@$(BIN)/python -m e2e.cluster.providers

# The unit tests get one process here, which leaves the other cores to the e2e tests.
test: $(INSTALLED) ## Run all that CI runs, in lanes
	@JOBS=0 $(BIN)/python -m hack.lanes $(NODE_LANES) e2e-api-1 e2e-api-2 lint,unit,sweeps

lint: $(INSTALLED) ## Check style, types, layers, the chart, scripts, workflows and generated files
	@$(BIN)/python -m hack.lint

format: $(INSTALLED) ## Format the code, and fix what ruff can
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

unit: $(INSTALLED) ## Run the tests that need no cluster, without the sweeps; ARGS go to pytest
	$(UNIT) -m "not sweep" $(ARGS)

sweeps: $(INSTALLED) ## Run the further seeds of the long random tests
	$(UNIT) -m sweep $(ARGS)

e2e: $(INSTALLED) ## Run the e2e tests one after another, or those that ARGS name
	$(E2E) -o testpaths=e2e $(ARGS)

e2e-api: $(INSTALLED) ## Run the e2e tests that need only an API server
	$(E2E) -o testpaths=e2e/api $(ARGS)

e2e-api-1: $(INSTALLED)
	$(E2E) -o testpaths=e2e/api --ignore=e2e/api/companion $(ARGS)

e2e-api-2: $(INSTALLED)
	$(E2E) e2e/api/companion $(ARGS)

e2e-nodes: $(INSTALLED) ## Run the e2e tests that need a cluster with nodes
	$(E2E) -o testpaths=e2e/nodes $(ARGS)

e2e-nodes-1: $(INSTALLED)
	$(E2E) -o testpaths=e2e/nodes $(addprefix --ignore=,$(SECOND_CLUSTER)) $(ARGS)

e2e-nodes-2: $(INSTALLED)
	E2E_CLUSTER_NAME=e2e-2 $(E2E) $(SECOND_CLUSTER) $(ARGS)

test-invariants: $(INSTALLED) ## Check the invariants over 100,000 random steps on a fake cluster
	@$(BIN)/python -m tests.support.invariants $(ARGS)

test-%: $(INSTALLED) ## Run e2e/opt_in/test_%.py, which CI leaves out; see CONTRIBUTING.md
	$(E2E) --capture=no e2e/opt_in/test_$(subst -,_,$*).py $(ARGS)

bench-%: $(INSTALLED) ## Run e2e/bench/%.py; its last line is its figures as JSON
	@$(BIN)/python -m e2e.bench.$(subst -,_,$*) $(ARGS)

generate: $(INSTALLED) ## Write the CRDs, the plain manifests and the reference pages
	$(BIN)/python -m hack.generate

dist: $(INSTALLED) ## Build the wheel, the chart and the plain manifests into dist/
	@$(BIN)/python -m hack.dist $(ARGS)

pins: $(INSTALLED) ## Bring requirements/ in line with pyproject.toml; ARGS=--upgrade renews them
	$(BIN)/python -m hack.pins $(ARGS)

$(INSTALLED): pyproject.toml requirements/dev.txt
	@PYTHON="$(PYTHON)" hack/bootstrap.sh $(VENV)
	@touch $@
