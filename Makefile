PYTHON ?= python3
SCALE ?= reduced
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: run test lint bench gpu-check reproduce install

run: $(READY)  ## One model groks, at a learning rate that makes it quick.
	$(BIN)/python -m grokking.train op=add lr=3e-3 tail=200 compile=false

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# mypy and import-linter cannot follow the package's folder mapping, so they check a copy in the installed shape.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/types && mkdir -p build/types && cp -R grokking build/types/
	cp -R conf callbacks multirun build/types/grokking/ && cp -R benchmarks examples build/types/
	cd build/types && $(abspath $(BIN))/mypy --config-file ../../pyproject.toml --cache-dir ../mypy \
		grokking benchmarks examples
	cd build/types && $(abspath $(BIN))/lint-imports --no-cache --no-logo ../../pyproject.toml

bench: $(READY)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[bench]'
	for table in speed steps plain cold; do $(BIN)/python benchmarks/$$table.py || exit; done

gpu-check: $(READY)  ## Tests and times the GPU path in under ten minutes.
	$(BIN)/python benchmarks/gpu.py

reproduce: $(READY)
	$(BIN)/python -m grokking.reproduce --scale $(SCALE) $(if $(GRID),--grid $(GRID)) $(if $(MINUTES),--minutes $(MINUTES))

install: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
