PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-slow lint clean

demo: .venv/installed
	$(BIN)/recommender demo

# Many tests start a process, and some wait for one, so the code is compiled once and there is a worker to spare.
PYTEST := $(BIN)/python -m compileall -q recommender jobs migrations && $(BIN)/pytest --dist worksteal

test: .venv/installed-dev
	$(PYTEST) -n 3 -m 'not slow'

# These kill processes, stop databases, overload and fuzz servers, and run the demo. Each keeps a core busy.
test-slow: .venv/installed-dev
	$(PYTEST) -n 2 -m slow

# mypy and import-linter read the packages as they are installed, with jobs/ and migrations/ inside recommender.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -R recommender pyproject.toml build/lint && cp -R jobs migrations build/lint/recommender
	cd build/lint && ../../$(BIN)/mypy --cache-dir ../../.mypy_cache recommender
	cd build/lint && ../../$(BIN)/lint-imports --no-cache

clean:
	rm -rf .venv build dist *.egg-info

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
