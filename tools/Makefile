# make venv        the environment of the recipes
# make official    the official scorers and yt-dlp, in an environment with older numpy and pandas
# make test-tools  add pytest and the linters to the first
# make test        lint, types and tests
# make test-gpu    the tests that need a GPU; after `make test-tools` it needs no network
# make bench       speed and memory; BENCH="models scoring" picks some
#
# PYTHON=python3.12 chooses the Python of a new environment.
# TORCH_INDEX=URL takes torch from another index.

PYTHON ?= $(if $(wildcard venv/.installed),venv/bin/python,python3)
# The scorers' numpy and pandas have no wheels past Python 3.14, so an older one is preferred.
OFFICIAL_PYTHON ?= $(or $(shell for python in "$(PYTHON)" python3.14 python3.13 python3.12 python3.11; \
	do "$$python" -c 'import sys, ensurepip; assert (3, 11) <= sys.version_info < (3, 15)' \
	2>/dev/null && echo "$$python" && break; done),$(PYTHON))
BENCH ?= models detect commands scoring scaling many_classes intervals
BIN := tools/venv/bin

# What a failed installation left is cleared. A finished one is only brought up to date.
define create_environment
@[ -f $@ ] || "$(1)" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
	echo "error: $(1) is not Python 3.11 or later: name one that is, as in" \
		"make -C tools $(@D) PYTHON=python3.12" >&2; exit 1; }
@echo "Building tools/$(@D); this takes a few minutes, once"
[ -f $@ ] || "$(1)" -m venv --clear $(@D)
endef

.PHONY: venv official test-tools lint test test-gpu bench

venv: venv/.installed
official: official/.installed
test-tools: venv/.test-tools

venv/.installed: ../pyproject.toml
	$(call create_environment,$(PYTHON))
ifdef TORCH_INDEX
	venv/bin/python -m pip install --quiet --index-url "$(TORCH_INDEX)" "torch<2.15" torchaudio torchvision
endif
	venv/bin/python -m pip install --quiet --editable ..
	touch $@

venv/.test-tools: venv/.installed
	venv/bin/python -m pip install --quiet --editable "..[test]"
	touch $@

official/.installed: official.txt official-no-deps.txt
	$(call create_environment,$(OFFICIAL_PYTHON))
	official/bin/python -m pip install --quiet -r official.txt
	official/bin/python -m pip install --quiet --no-deps -r official-no-deps.txt
	touch $@

lint: test-tools
	cd .. && $(BIN)/ruff check && $(BIN)/ruff format --check && $(BIN)/mypy
	cd .. && $(BIN)/shellcheck -x .ci/run utils/*.sh egs/TEMPLATE/*.sh egs/*/*/run.sh \
		egs/*/local/*.sh $$(find tests -name '*.sh')

test: lint official
	cd .. && OMP_NUM_THREADS=1 $(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal

# An environment that exists is not brought up to date: GPU nodes are often offline.
test-gpu: $(if $(wildcard venv/.test-tools),,test-tools)
	cd .. && PATH="$$PWD/$(BIN):$$PATH" bash tests/gpu/run.sh

bench: test-tools official
	cd .. && for name in $(BENCH); do $(BIN)/python benchmarks/$$name.py || exit 1; done
