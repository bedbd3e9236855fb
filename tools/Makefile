# make venv       the environment of the recipes; TORCH_INDEX=URL takes torch from another index
# make official   the official scorers and DESED's downloader, which need older numpy and pandas
# make test       lint, types and tests
# make bench      speed and memory; BENCH="models scoring" picks some

PYTHON ?= python3
BENCH ?= models detect scoring scaling
BIN := tools/venv/bin

.PHONY: venv official lint test bench

venv: venv/.installed
official: official/.installed

venv/.installed: ../pyproject.toml
	@echo "Building tools/venv; this takes a few minutes, once"
	$(PYTHON) -m venv venv
ifdef TORCH_INDEX
	venv/bin/python -m pip install --quiet --index-url "$(TORCH_INDEX)" torch torchaudio torchvision
endif
	venv/bin/python -m pip install --quiet --editable ..
	touch $@

venv/.test-tools: venv/.installed
	venv/bin/python -m pip install --quiet --editable "..[test]"
	touch $@

official/.installed: official.txt official-no-deps.txt
	@echo "Building tools/official"
	$(PYTHON) -m venv official
	official/bin/python -m pip install --quiet -r official.txt
	official/bin/python -m pip install --quiet --no-deps -r official-no-deps.txt
	touch $@

lint: venv/.test-tools
	cd .. && $(BIN)/ruff check && $(BIN)/ruff format --check && $(BIN)/mypy
	cd .. && $(BIN)/shellcheck -x .ci/run utils/*.sh egs/TEMPLATE/*.sh egs/*/*/run.sh egs/*/local/*.sh

test: lint official
	cd .. && OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

bench: venv/.test-tools official
	cd .. && for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py || exit 1; done
