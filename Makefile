PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lock

demo: .venv/demo.ok
	$(BIN)/pipehark demo

test: .venv/dev.ok
	$(BIN)/pytest -n 2

# mypy and import-linter cannot follow setuptools' package-dir, so they read a tree of links with the installed layout.
lint: .venv/dev.ok
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/tree && mkdir -p build/tree
	cp -RL pipehark build/tree/ && cp -RL hardware edge export trainer build/tree/pipehark/
	cd build/tree && ../../$(BIN)/mypy --config-file ../../pyproject.toml --cache-dir ../mypy -p pipehark
	cd build/tree && ../../$(BIN)/lint-imports --config ../../pyproject.toml --no-cache

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/%.ok: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock --editable ".[$*]"
	touch $@
