PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
LAYERS := cli api deployments flows tasks dashboards warehouse engine probe

.PHONY: setup run quick-tests test slow-tests drills lint docs bench lock

setup: $(READY)

# uv doesn't read pip's settings, so pip's index is handed to it.
$(READY): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("nightlap needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint requirements.lock uv
	@index=$${UV_DEFAULT_INDEX:-$${PIP_INDEX_URL:-$$($(BIN)/python -m pip config get global.index-url 2>/dev/null)}}; \
	$(BIN)/uv pip install --quiet --python $(BIN)/python $${index:+--default-index "$$index"} \
		--compile-bytecode --requirements requirements.lock --editable .
	$(BIN)/python -m compileall -q *.py $(LAYERS)
	@touch $@

run: $(READY)
	$(BIN)/nightlap run

quick-tests: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m quick

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup

slow-tests: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup -m slow

# A drill spends half its time waiting for a heartbeat or a schedule.
drills: $(READY)
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m drill

# mypy and import-linter know a package by its folder's name, so they get a link called nightlap.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@link=$$(mktemp -d) && trap 'rm -r "$$link"' EXIT && ln -s "$(CURDIR)" "$$link/nightlap" && cd "$$link" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file nightlap/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		nightlap/*.py $(addprefix nightlap/,$(LAYERS)) && \
	"$(CURDIR)/$(BIN)/lint-imports" --config nightlap/pyproject.toml --no-cache

docs: $(READY)
	$(BIN)/python docs/tables.py

bench: $(READY)
	$(BIN)/python benchmarks/all.py

lock: $(READY)
	$(BIN)/uv pip compile --quiet pyproject.toml --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --output-file requirements.lock
