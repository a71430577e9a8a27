# Each target sets up what it needs in .venv, given Python 3.11+, make and a C++ compiler.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL ?= $(BIN)/pip install -q
CORE := $(shell find tfkit/_core tfkit/_native tfkit/codegen tfkit/_ops/bundled -type f \
	-not -name '*.so' -not -name '*.pyc')

export PATH := $(abspath $(BIN)):$(PATH)
export TF_CPP_MIN_LOG_LEVEL ?= 3

.PHONY: demo test test-quick zoo test-all lint docs bench lab fuzz sanitize matrix clean

demo: $(VENV)/.built
	$(BIN)/tfkit demo

test: $(VENV)/.dev $(VENV)/.built
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow" $(ARGS)

test-quick: $(VENV)/.dev $(VENV)/.built
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile -m "not slow" --quick $(ARGS)

test-all: $(VENV)/.dev $(VENV)/.built
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/cython-lint $(wildcard $(addprefix tfkit/_core/*/*.,pyx pxd pxi))
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev $(VENV)/.built
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning docs build/docs
	@echo "Open build/docs/index.html"

bench: $(VENV)/.dev $(VENV)/.built
	$(BIN)/python benchmarks/run.py $(ARGS)

zoo: $(VENV)/.dev $(VENV)/.built
	$(BIN)/python scripts/zoo.py $(ARGS)

lab: $(VENV)/.notebook $(VENV)/.built
	$(BIN)/jupyter lab notebooks

fuzz: $(VENV)/.dev $(VENV)/.built
	$(BIN)/pip install -q atheris
	$(BIN)/python fuzz/run.py $(ARGS)

sanitize: $(VENV)/.dev
	scripts/sanitize.sh $(VENV) $(ARGS)

matrix: $(VENV)/.dev $(VENV)/.built
	$(BIN)/python scripts/matrix.py $(ARGS)

clean:
	rm -rf build dist *.egg-info tfkit/_core/*/*.so tfkit/_core/prebuilt $(VENV)/.built

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# Requirements go in apart from the package, so that the core is compiled only once.
$(VENV)/.base $(VENV)/.notebook $(VENV)/.dev: $(VENV)/.%: pyproject.toml | $(BIN)/python
	@echo "Installing the $* requirements in $(VENV); TensorFlow is large, so this takes minutes ..."
	$(BIN)/python scripts/requirements.py $* > $(VENV)/$*.txt
	$(INSTALL) -r $(VENV)/$*.txt
	touch $@

$(VENV)/.built: $(VENV)/.base setup.py $(CORE)
	@echo "Compiling the core and the bundled kernels; this takes a few minutes ..."
	$(INSTALL) --no-deps -e .
	touch $@
