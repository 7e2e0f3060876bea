PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test test-slow test-lowest lint gpu docs notebooks

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/python -m fvsvm.train

test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

# What starts other processes or takes seconds: ranks, kills, browsers, the pretend GPU, the docs'
# commands, the notebooks, and the demo from an installed wheel and from a git URL.
test-slow: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist loadfile -m slow

# The tests, with each library at its lower bound.
test-lowest:
	$(PYTHON) -m venv .venv-lowest
	grep -Eo '[a-z0-9-]+>=[0-9.]+' pyproject.toml | grep -v hatchling | sed 's/>=/==/' >.venv-lowest/pins.txt
	.venv-lowest/bin/python -m pip install --constraint .venv-lowest/pins.txt --editable ".[dev]"
	OMP_NUM_THREADS=1 .venv-lowest/bin/python -m pytest -n 2 --dist loadfile
	OMP_NUM_THREADS=1 .venv-lowest/bin/python -m pytest -n 2 --dist loadfile -m slow \
		--ignore tests/test_notebooks.py --ignore tests/test_packaging.py --ignore tests/test_tutorial.py \
		--ignore tests/gpu/test_benchmark.py

# Holds a GPU to the CPU's results, then prints its table. PHOTOS=<a folder of classes> adds a run.
gpu: install
	$(BIN)/python -c "from fvsvm.runtime.devices import find_device; find_device('cuda')"
	$(BIN)/python -m pytest -m "slow or not slow" -k "cuda or gpus"
	$(BIN)/python benchmarks/gpu.py $(PHOTOS)

# Writes docs/reference.md from the docstrings and from the comments of the config's keys.
docs: install
	$(BIN)/python docs/reference.py

# Runs the notebooks, and saves them with their outputs.
notebooks: install
	$(BIN)/python notebooks/refresh.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
