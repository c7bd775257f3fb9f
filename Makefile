PYTHON ?= python3
BIN := .venv/bin
LOWEST ?= .venv/lowest
QUICK := tests/promises tests/data tests/deployment/test_server.py tests/problems/test_metrics.py

.PHONY: demo test test-lowest lint reference promises

# Train on the sample data and predict.
demo: .venv/installed
	$(BIN)/python train.py --conf model_zoo/text/ngram_bag.yaml --output runs/demo --force
	printf 'text\nplay some jazz by nina please\nwill it snow in oslo tomorrow\n' \
		| $(BIN)/python predict.py --model runs/demo --data -

test: lint
	$(BIN)/pytest -n 2

# The quick tests, on the lowest versions that pyproject.toml allows. It downloads several GB.
test-lowest:
	$(PYTHON) scripts/test_lowest.py $(LOWEST) $(QUICK)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python scripts/typecheck.py

# Write docs/keys.md and docs/layers.md from the code.
reference: .venv/installed
	$(BIN)/python -m scripts.write_reference

# Record new public names, flags, routes and keys, which must then stay.
promises: .venv/installed-dev
	$(BIN)/python -m scripts.write_promises

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
