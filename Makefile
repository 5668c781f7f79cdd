# Each target installs what it needs into .venv, unless PYTHON=... is given or the environment
# from environment.yml is active. docs/reproducing.md describes the targets.

BASE_PYTHON ?= python3
PINS := pyproject.toml constraints.txt

ifneq ($(origin PYTHON),command line)
  ifneq ($(shell ls -d "$${CONDA_PREFIX:-/none}"/lib/python3*/site-packages/cmdp_lib-* 2>/dev/null),)
    PYTHON := $(CONDA_PREFIX)/bin/python
  else
    PYTHON := .venv/bin/python
    needs = .venv/has-$(1)
  endif
endif

# The options reach the recipes through the environment, which keeps their quotes and spaces.
export ONLY :=
export PARAMS :=
export OUT :=
export JUPYTER_PREFER_ENV_PATH := 1
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help figures ledger check test lab book bench
.PRECIOUS: .venv/has-%
.NOTPARALLEL:

help:
	@echo 'make figures   run the stale notebooks  [ONLY=10 [PARAMS="seeds=10" OUT=build/trial]]'
	@echo 'make check     regenerate in build/check, and compare with the committed results'
	@echo 'make ledger    rebuild the tables of verdicts from the committed results'
	@echo 'make test      ruff, mypy and pytest, with every change that a notebook suggests'
	@echo 'make lab       open the notebooks in Jupyter'
	@echo 'make book      build the notebooks and the manual into build/book'
	@echo 'make bench     measure speed beside other tools  [ONLY=topic]'

figures ledger check: $(call needs,notebooks)
	@"$(PYTHON)" -m cmdp_lib.companion.runner $@

test: $(call needs,test)
	"$(PYTHON)" -m ruff check .
	"$(PYTHON)" -m ruff format --check .
	"$(PYTHON)" -m mypy
	"$(PYTHON)" -m pytest -q

lab: $(call needs,lab)
	@"$(PYTHON)" -m jupyter trust notebooks/*.ipynb >/dev/null  # lets the saved sliders move
	PYTHONPATH="$$PWD" JUPYTER_CONFIG_PATH="$$PWD/.jupyter" \
	  "$(PYTHON)" -m jupyterlab notebooks/00_start_here.ipynb --ServerApp.root_dir=.

book: $(call needs,book)
	rm -rf build/book
	"$(PYTHON)" -m sphinx -q -W -E -c docs -d build/doctrees . build/book
	@echo "Open build/book/index.html"

# Waiting BLAS threads spin, which would count as CPU time.
bench: build/bench/has-peers
	@for script in benchmarks/$${ONLY:-[a-z]*}.py; do \
	  echo "## $$script"; OMP_NUM_THREADS=1 build/bench/bin/python "$$script" || exit; \
	done

.venv/has-%: $(PINS)
	test -x .venv/bin/pip || "$(BASE_PYTHON)" -m venv .venv
	.venv/bin/python -m pip install -q -c constraints.txt -e ".[$*]"
	@touch $@

# The peers go in without their dependencies: rlberry's full install downloads game ROMs.
build/bench/has-peers: $(PINS) benchmarks/requirements.txt
	"$(BASE_PYTHON)" -m venv --clear build/bench
	build/bench/bin/python -m pip install -q -c constraints.txt -e ".[gymnasium,dask]"
	build/bench/bin/python -m pip install -q --no-deps -r benchmarks/requirements.txt
	@touch $@
