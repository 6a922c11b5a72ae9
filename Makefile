PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-gpu test-lowest test-package snapshots peer benchmarks

demo: .venv/.core
	$(BIN)/tangentkit report --out demo \
		--recipe "learning_rate=1, steps=100, momentum=0.9, batch_size=32"

test: .venv/.dev docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

# Every page is read afresh, since a cached one does not repeat its warnings.
docs: .venv/.dev
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs

# Record additions to the public surface. Removals and changes still fail the tests.
snapshots: .venv/.dev
	PYTHONPATH=tests $(BIN)/python -m surface.snapshot

# What needs a CUDA device: its tests, and its benchmarks against neural-tangents on the same card.
test-gpu: .venv/.dev peer
	$(BIN)/python -c 'import sys, torch; sys.exit(not torch.cuda.is_available() and "There is no CUDA device.")'
	$(BIN)/pytest -m gpu
	.peer/bin/python -m pip install --quiet --requirement benchmarks/peer-requirements.txt 'jax[cuda12]'
	$(BIN)/python benchmarks/run.py --write gpu_speed

# The tests again, on the oldest release of each dependency that pyproject.toml allows.
test-lowest: .lowest/.ready
	OMP_NUM_THREADS=1 .lowest/bin/pytest $(ARGS)

# Install a wheel built from the source archive, away from this folder, and make a report with it.
test-package:
	PYTHON=$(PYTHON) .ci/package

benchmarks: .venv/.dev peer
	$(BIN)/python benchmarks/run.py --write $(ARGS)

# neural-tangents only imports beside old releases of JAX and NumPy, so it has its own environment.
peer: .peer/.ready

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tangentkit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.core

.peer/.ready: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .peer
	.peer/bin/python -m pip install --quiet --requirement $<
	touch $@

.lowest/.ready: pyproject.toml
	$(PYTHON) -m venv --clear .lowest
	.lowest/bin/python -m pip install --quiet uv
	.lowest/bin/uv pip compile --quiet --python .lowest/bin/python --resolution lowest-direct \
		--extra dask --extra parquet --output-file .lowest/pins.txt $<
	.lowest/bin/python -m pip install --quiet --constraint .lowest/pins.txt --editable '.[test]'
	touch $@
