PYTHON ?= python3
BIN := .venv/bin
READY := .venv/installed

.PHONY: help install demo test unit differential chaos simulation fuzz lint generate bench-packing bench

help: ## List these targets
	@grep -E '^[a-z-]+:.*## ' Makefile | sed -E 's/:.*## /\t/' | expand -t 14

install: $(READY) ## Make .venv, with Heddle and the pinned tools in it

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: $(READY) ## Play the main job on a throwaway cluster
	@$(BIN)/python examples/demo.py

test: lint ## Run every check and test
	$(BIN)/pytest

unit: $(READY) ## Run the tests that need no cluster
	$(BIN)/pytest tests/unit

differential: $(READY) ## Compare 10,000 random cases with kube-scheduler
	DIFFERENTIAL_CASES=10000 $(BIN)/pytest tests/differential

chaos: $(READY) ## Run a mixed workload through 200 seeded faults
	CHAOS_FAULTS=200 $(BIN)/pytest tests/e2e/test_chaos.py

simulation: $(READY) ## Play random clusters on the simulator for an hour
	$(BIN)/python -m tests.simulation 3600 100

fuzz: $(READY) ## Feed the constraint parser mangled text for ten minutes
	$(BIN)/python -m tests.fuzz 600

lint: $(READY) ## Check style, types, layers and generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m scripts.generate --check
	@test ! -e operator/__init__.py || { echo 'operator/ must not be a package: it would hide the standard module'; exit 1; }

generate: $(READY) ## Rewrite crds/, deploy/manifests and the generated docs
	$(BIN)/python -m scripts.generate

bench-packing: $(READY) ## Count the GPUs that each scheduler strands; ARGS=--help for the options
	$(BIN)/python -m benchmarks.packing $(ARGS)

bench: $(READY) ## Race Heddle against kube-scheduler; ARGS=--help for the options
	$(BIN)/python -m benchmarks $(ARGS)
