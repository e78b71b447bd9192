# Each target installs what it needs, into .venv and ~/.cache/dgd-admission.
PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALLED := $(VENV)/.installed
ARGS ?=

export PATH := $(CURDIR)/$(BIN):$(PATH)
export UV_PYTHON_DOWNLOADS := never
# uv installs no bytecode, and compiling the dependencies at every start costs seconds.
unexport PYTHONDONTWRITEBYTECODE

.DEFAULT_GOAL := help
.NOTPARALLEL:
.PHONY: help demo down test lint format unit e2e generate pins dist
.PHONY: test-active-cap test-compare test-gpu-image test-vllm

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z0-9%-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

demo: $(INSTALLED) ## Watch real Dynamo pools shed overload; KEEP=1 leaves the cluster up
	@$(BIN)/python -m e2e.demo $(ARGS)

down: $(INSTALLED) ## Remove the clusters that KEEP=1 left up
	@$(BIN)/python -m e2e.cluster.providers

test: lint unit e2e ## Run all that CI runs

lint: $(INSTALLED) ## Check style, types, layers, the chart, scripts, workflows and generated files
	@$(BIN)/python -m hack.lint

format: $(INSTALLED) ## Mend what ruff can
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format

unit: $(INSTALLED) ## Run the tests that need no cluster; ARGS go to pytest
	$(BIN)/pytest $(ARGS)

e2e: $(INSTALLED) ## Run the tests on a real cluster; ARGS go to pytest
	$(BIN)/pytest -o testpaths=e2e --verbose --durations=10 $(ARGS)

test-compare: $(INSTALLED) ## Run `compare` with real aiperf; its report lands in .cluster/compare
	$(BIN)/pytest --capture=no --verbose e2e/opt_in/test_compare.py $(ARGS)

test-gpu-image: $(INSTALLED) ## Build the gpu engine image, check its vLLM, and delete it again
	$(BIN)/pytest -s e2e/opt_in/test_gpu_image.py $(ARGS)

test-vllm: $(INSTALLED) ## Compare the flag reader with real vLLM's parser; installs about 8 GB
	$(BIN)/pytest -s e2e/opt_in/test_vllm.py $(ARGS)

test-active-cap: $(INSTALLED) ## Show a policy's cap at work in real vLLM on the CPU; installs 6 GB
	$(BIN)/pytest -s e2e/opt_in/test_active_cap.py $(ARGS)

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
