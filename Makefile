# Each target sets up .venv by itself. Choose benchmarks with, for instance: make bench ONLY="loader unique_ids"
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo lint test test-gpu test-oldest bench

demo: .venv/demo.installed
	$(BIN)/python examples/demo.py

lint: .venv/test.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: lint
	$(BIN)/pytest -q -n auto --dist worksteal

test-gpu: .venv/test.installed
	$(BIN)/python -c "import torch; assert torch.cuda.is_available(), 'torch finds no CUDA card'"
	$(BIN)/pytest -q -m gpu

# The tests that need no trainer or server, on the oldest versions that pyproject.toml admits.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install --quiet -c tests/oldest.txt -e ".[sparse,dask,delta,plot,demo]" torch==2.13.0 pytest pytest-xdist pandas polars duckdb fastparquet h5py
	.venv-oldest/bin/pytest -q -n auto --dist worksteal $(patsubst %,--ignore-glob='*/test_%.py',containers distributed docs examples install lightning parquet_remote trainers)

bench: .venv/bench.installed $(if $(ONLY),$(if $(filter buffer parquet_peers,$(ONLY)),.venv-petastorm/installed),.venv-petastorm/installed)
	$(BIN)/python -m benchmarks $(ONLY)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet -e ".[$*]"
	touch $@

# petastorm and torch ask for different versions of setuptools, which neither needs here.
.venv-petastorm/installed: benchmarks/petastorm.txt
	$(PYTHON) -m venv .venv-petastorm
	.venv-petastorm/bin/pip install --quiet -r $<
	.venv-petastorm/bin/pip install --quiet --no-warn-conflicts torch==2.13.0
	touch $@
