PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs install-test lower-bounds-test

demo: .venv/.installed
	$(BIN)/shiftgraph demo

test: .venv/.installed-dev
	$(BIN)/pytest

lint: .venv/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

docs: .venv/.installed-dev
	$(BIN)/mkdocs build

# The wheel without extras, in a clean environment: with the newest dependencies, then the oldest.
install-test: build/lower-bounds.txt
	rm -rf build/wheel
	$(PYTHON) -m venv --clear build/venv
	build/venv/bin/pip wheel --quiet --no-deps --wheel-dir build/wheel .
	build/venv/bin/pip install --quiet build/wheel/*.whl
	build/venv/bin/python .ci/check_install.py
	$(PYTHON) -m venv --clear build/venv
	build/venv/bin/pip install --quiet --constraint $< build/wheel/*.whl
	build/venv/bin/python .ci/check_install.py --oldest

# Every test, with the oldest allowed version of every dependency, extras included.
lower-bounds-test: build/lower-bounds.txt
	$(PYTHON) -m venv --clear build/venv
	build/venv/bin/pip install --quiet --constraint $< '.[dev]'
	build/venv/bin/pytest

build/lower-bounds.txt: pyproject.toml
	mkdir -p build
	$(PYTHON) .ci/list_lower_bounds.py > $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[dev]'
	touch $@ .venv/.installed
