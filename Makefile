# Each target sets up what it needs in $(VENV), at the versions in constraints.txt.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: run test lint pin

# Options go in ARGS, as in: make run ARGS="--port 9000"
run: $(VENV)/.run
	$(BIN)/pgengine serve $(ARGS)

# Bytecode and kernels are compiled first, once, rather than by each of the hundreds of processes that tests start.
test: $(VENV)/.test
	$(BIN)/python -m compileall -q pgengine pgengine_server pgengine_client
	$(BIN)/python -c "import pgengine.trainer"
	$(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# Only this needs Node, for the dashboard's JavaScript.
lint: $(VENV)/.test node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# Record the versions now in $(VENV). Build tags such as +cpu differ between machines, so they are left out.
pin:
	$(BIN)/python -m pip list --format freeze --exclude-editable --exclude pip | sed 's/+.*//' > constraints.txt

$(BIN)/python:
	@$(PYTHON) -c "import sys; sys.exit(sys.version_info < (3, 11) and 'pgengine needs Python 3.11 or newer: set PYTHON')"
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) $$(grep '^torch==' constraints.txt)
	$(INSTALL) --editable '.[torch,text,render]'
	touch $@

# Box2D has no wheel for some platforms; there, its tests are skipped.
$(VENV)/.test: $(VENV)/.run
	$(INSTALL) --editable '.[dev,mujoco,multiagent]'
	-$(INSTALL) --only-binary :all: 'gymnasium[box2d]'
	touch $@

# Both tools are pinned in package.json, and they pin their own few parts, so there is no lock file.
node_modules: package.json
	npm install --no-package-lock --no-audit --no-fund --ignore-scripts
	touch $@
