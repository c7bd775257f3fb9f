PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
QUICK := -m "not slow and not shipping"

# pip fetches torch, since it can be set up to find a CPU build. uv adds the rest, ten times as fast.
UV := .venv/bin/uv
INSTALL := $(UV) pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable

# Nothing is compiled as it is installed, so each process would compile torch anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test quick test-gpu test-lowest test-shipping lint ruff mypy pytest reference

# Train on the sample data and predict.
demo: .venv/installed
	$(BIN)/python train.py --data model_zoo/samples/requests.tsv --target intent --output runs/demo --force
	printf 'text\nplay some jazz by nina\nwill it snow in oslo\n' \
		| $(BIN)/python predict.py --model runs/demo --data -

# mypy runs beside pytest, which leaves a core idle whenever a test waits.
test: ruff
	$(MAKE) --no-print-directory --jobs 2 mypy pytest

# For use while working: all but the tests that are marked as slow.
quick: ruff
	$(BIN)/pytest -n 2 --dist worksteal $(QUICK)

# Train and predict on CUDA, and compare with the CPU. It installs nothing, so that it can use the
# torch that a GPU machine comes with. Without a GPU it fails.
test-gpu:
	@$(PYTHON) -c 'import sys, torch; torch.cuda.is_available() or sys.exit("torch finds no GPU here.")'
	TEST_DEVICE=cuda $(PYTHON) -m pytest -n 4 --dist worksteal tests/gpu

# The quick tests, on the lowest versions that pyproject.toml allows. It downloads several GB.
test-lowest:
	$(PYTHON) scripts/test_lowest.py $(LOWEST) $(QUICK)

# Spark, Ray, MLflow's server, transformers.js, and the export of every template and option.
# It needs Java 17 and Node, and downloads about a GB.
test-shipping: .venv/installed-dev
	$(INSTALL) '.[spark,ray]'
	npm install --silent --ignore-scripts --prefix build/js @huggingface/transformers
	$(BIN)/pytest -m shipping

lint: ruff mypy

ruff: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .

mypy: .venv/installed-dev
	$(BIN)/python scripts/typecheck.py

pytest: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist worksteal

# Write signatures.json, and keys.md and layers.md in docs/reference, from the code.
reference: .venv/installed
	$(BIN)/python -m scripts.write_reference

$(UV): constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --no-deps --constraint constraints.txt torch uv
	touch $@

.venv/installed: pyproject.toml $(UV)
	$(INSTALL) .
	touch $@

.venv/installed-dev: pyproject.toml $(UV)
	$(INSTALL) '.[dev]'
	touch .venv/installed $@
