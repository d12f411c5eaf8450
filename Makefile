# Every target but gpu-check sets up .venv and builds the package first.
PYTHON ?= python3
OUT ?= build/gpu-check
DATA = benchmarks/data
# Commands run with the environment's tools first on the path.
IN_VENV = PATH="$(CURDIR)/.venv/bin:$$PATH"

NATIVE := $(shell find csrc cmake -type f -not -name '*.pyc') CMakeLists.txt pyproject.toml
FORMATTED = $(shell find csrc tests examples -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
INSTALL = $(IN_VENV) pip install --no-build-isolation --config-settings=build-dir=build/dev $(SETTINGS) -e

.PHONY: demo test lint format bench sweep fuzz portability gpu-check

demo: .venv/built
	$(IN_VENV) python examples/demo.py --output build/demo.png

test: .venv/has-test
	$(IN_VENV) python -m pytest -q -n auto --maxprocesses 4 -m "not slow" $(ARGS)

lint: .venv/has-lint .venv/has-test
	$(IN_VENV) ruff check .
	$(IN_VENV) ruff format --check .
	$(IN_VENV) clang-format --dry-run --Werror $(FORMATTED)
	$(IN_VENV) mypy

format: .venv/has-lint
	$(IN_VENV) ruff check --fix --exit-zero .
	$(IN_VENV) ruff format .
	$(IN_VENV) clang-format -i $(FORMATTED)

bench: .venv/has-bench
	$(IN_VENV) python -m benchmarks $(ARGS)

sweep: .venv/has-bench
	$(IN_VENV) python -m benchmarks.sweep $(ARGS)

fuzz: .venv/has-test
	$(IN_VENV) python -m tests.fuzz $(ARGS)

portability: .venv/has-test
	$(IN_VENV) .ci/portability

# Offline, with the torch that $(PYTHON) already has.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check "$(OUT)" --data "$(DATA)" $(ARGS)

.venv/tools:
	test -x .venv/bin/pip || $(PYTHON) -m venv .venv
	.venv/bin/pip install 'torch>=2.11' torchvision scikit-build-core cmake ninja
	touch $@

.venv/built: .venv/tools $(NATIVE)
	$(INSTALL) '.[demo]'
	touch $@

.PRECIOUS: .venv/has-%
.venv/has-%: pyproject.toml | .venv/built
	$(INSTALL) '.[$*]'
	touch $@
