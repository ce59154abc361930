# Every target sets up what it needs in $(VENV).
PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
# The release that the tests and the figures in the docs are made with.
TORCH ?= torch==2.13.0
BIN := $(VENV)/bin
# Many tests start a process, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

FOR_TESTS := .[dev,docs]
QUICK := $(patsubst %,tests/test_%.py,cli hashing maps metrics plot point_files problem_files saving storage swarm)
LOWEST = $(shell sed -n '/^dependencies/,/^]/s/^ *"\(.*\)>=\(.*\)",/\1==\2/p' pyproject.toml)
NEWEST_PYTHON ?= python3.15

.PHONY: test pytest lint docs examples demo bench bounds newest clean

# Two processes of one thread each get far more done than one process of two.
test: export OMP_NUM_THREADS = 1
test: export OPENBLAS_NUM_THREADS = 1
# On a virtual machine page faults are dear, and huge pages spare most of them.
test: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1
test: $(VENV)/.dev
	$(MAKE) -j 2 pytest lint docs examples

pytest: $(VENV)/.dev
	$(BIN)/python -m pytest -q -n 2 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/sphinx-build -q -W --keep-going -b html docs docs/_build/html

examples: $(VENV)/.dev
	$(BIN)/sphinx-build -q -W --keep-going -b doctest -D suppress_warnings=toc \
		-D extensions=myst_parser,sphinx.ext.autodoc,sphinx.ext.doctest \
		-D exclude_patterns=_build,api,gallery docs docs/_build/doctest

demo: $(VENV)/.package
	$(BIN)/tdcfm solve gmm --out runs/demo --overwrite

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data "$(DATA)")

bounds:
	$(PYTHON) -m venv --clear build/bounds
	build/bounds/bin/python -m pip install -q $(LOWEST) pytest hypothesis -e .
	build/bounds/bin/python -m pytest -q $(QUICK)

newest:
	$(NEWEST_PYTHON) -m venv --clear build/newest
	build/newest/bin/python -m pip install -q pytest hypothesis -e .
	build/newest/bin/python -m pytest -q $(QUICK)

clean:
	rm -rf build dist docs/_build docs/gallery

# pip compiles on one core. Some libraries ship files that are not meant to compile.
define install
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install -q --no-compile "$(TORCH)" -e "$(1)"
	-$(BIN)/python -W ignore -m compileall -qq -j 0 -x '/tests?/' $(VENV)/lib
endef

$(VENV)/.package: pyproject.toml
	$(call install,.)
	touch $@

$(VENV)/.dev: pyproject.toml
	$(call install,$(FOR_TESTS))
	touch $@ $(VENV)/.package

$(VENV)/.bench: pyproject.toml
	$(call install,.[bench])
	$(BIN)/python -m pip install -q --no-deps torchcfm==1.0.7
	touch $@
