PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint reference promises

# Train on the sample data and predict.
demo: .venv/installed
	$(BIN)/python train.py --conf model_zoo/text/ngram_bag.yaml --output runs/demo --force
	printf 'text\nplay some jazz by nina please\nwill it snow in oslo tomorrow\n' \
		| $(BIN)/python predict.py --model runs/demo --data -

test: lint
	$(BIN)/pytest -n 2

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
