PYTHON_VERSION := $(shell cat .python-version)
BIN := .venv/bin
# The version is in the name, so a .venv that another Python created is replaced.
ENVIRONMENT := .venv/python-$(PYTHON_VERSION)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt

.PHONY: demo test test-quick coverage lint install scaper constraints

demo: .venv/installed
	$(BIN)/shotcaller run demo

test: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

test-quick: .venv/installed-dev
	$(BIN)/python -m pytest -m 'not slow and not browser'

coverage: .venv/installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --cov --cov-report term

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

scaper: .venv/installed
	$(INSTALL) --editable '.[scaper]'

# Pins the latest release of every library that the others allow.
constraints: $(ENVIRONMENT)
	$(BIN)/uv pip compile --quiet --python $(BIN)/python --all-extras --upgrade --no-header --no-annotate \
		--output-file constraints.txt pyproject.toml

$(ENVIRONMENT):
	@for python in $(PYTHON) python$(PYTHON_VERSION) python3 "$$(uv python find --system $(PYTHON_VERSION) 2>/dev/null)"; do \
		if "$$python" -V 2>/dev/null | grep -qF 'Python $(PYTHON_VERSION).'; then \
			exec "$$("$$python" -c 'import sys; print(sys._base_executable)')" -m venv --clear .venv; \
		fi; \
	done; \
	echo 'Shotcaller needs Python $(PYTHON_VERSION): install it from python.org, or with `uv python install $(PYTHON_VERSION)`.' >&2; \
	exit 1
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv
	touch $@

.venv/installed: pyproject.toml constraints.txt $(ENVIRONMENT)
	$(INSTALL) --editable .
	touch $@

.venv/installed-dev: .venv/installed
	$(INSTALL) --editable '.[dev]'
	touch $@
