# Needs Python 3.11 or later and a C++ compiler. Each target sets up what else it needs.
PYTHON ?= python3
PYTEST_FLAGS ?= -n auto --maxprocesses=8 --dist=worksteal

BIN := .venv/bin
PEERS_BIN := .venv-peers/bin
# nvcc from NVIDIA's wheels, where the machine has no CUDA 13.
NVCC := $(if $(shell nvcc --version 2>/dev/null | grep 'release 13\.'),,.venv-nvcc/.ready)
WITH_NVCC := $(if $(NVCC),PATH="$(CURDIR)/.venv-nvcc/nvidia/cu13/bin:$$PATH")
# MLIR's Python bindings are conda-forge's. The PyPI package of that name is a placeholder.
BINDINGS ?= $(if $(shell command -v micromamba),.venv-mlir/.ready)
# The GPU and NPU targets install nothing. They use the machine's own Python, which has its PyTorch.
ON_GPU := PYTHONPATH="$${PYTHONPATH:+$$PYTHONPATH:}$(CURDIR):$(CURDIR)/.venv-carried" $(PYTHON)

# The sweeps and the searches, which would take `make test` past six minutes.
SLOW := $(addprefix tests/,fuzz/test_generated.py performance/test_generated_reports.py runtime/test_tile_run_stages.py \
	test_patterns.py sim/ptx/test_hopper.py e2e/test_programs.py e2e/test_cuda_sass.py e2e/test_cuda_mutations.py \
	$(patsubst %,e2e/test_ascend_%.py,mutations cube vector vector_ops 3510 3510_flags))

GPU_SWEEPS := tests/linalg $(patsubst %,tests/e2e/test_%.py,cuda_gathers cuda_modes cuda_prefetch cuda_scalars \
	cuda_vectors effects element_types folds loops math_functions sort) $(patsubst %,tests/examples/test_%.py,alignment \
	by_hand every_atomic every_element_type fold_sweep fragment_parts full_f32_gemms llm_workloads math_routes \
	narrow_types_on_chips overlapped_gemms packed_arithmetic random_numbers sort_sweep threads warp_grids)

.PHONY: help demo test test-slow test-quick fuzz fuzz-python lint dialect-docs reference-docs test-peers test-waits test-examples test-package test-gpu test-gpu-sweeps test-npu bench bench-gpu carry

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 17

demo: .venv/.ready ## compile one GEMM for Hopper and for Ascend, and simulate both
	$(BIN)/python examples/demo.py

test: .venv/.ready $(NVCC) ## run the main suite, which needs no GPU and no other compiler's kernels
	$(WITH_NVCC) $(BIN)/python -m pytest -q $(PYTEST_FLAGS) $(addprefix --ignore=,$(SLOW))

test-slow: .venv/.ready $(NVCC) ## mutate the emitted code, count its instructions, and sweep programs over the targets
	$(WITH_NVCC) $(BIN)/python -m pytest -q $(PYTEST_FLAGS) $(SLOW)

test-quick: .venv/.ready ## in a minute: the passes, the interpreter, the front end and one kernel on each vendor
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS) tests/filecheck tests/interpreter tests/language \
		$(foreach chip,sm_90a dav-2201,'tests/e2e/test_kernels.py::test_kernel[gemm_relu-$(chip)-200x264x200]')

fuzz: .venv/.ready ## compare generated programs with the interpreter; try FUZZ_FLAGS=--help
	$(BIN)/python -m tests.fuzz $(FUZZ_FLAGS)

fuzz-python: .venv/.ready ## compare generated Python kernels with CPython; try FUZZ_FLAGS=--help
	$(BIN)/python -m tests.fuzz_python $(FUZZ_FLAGS)

lint: .venv/.ready ## check style, types and the direction of imports
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

dialect-docs: .venv/.ready ## write docs/dialects.md from the op definitions
	$(BIN)/python tools/dialect-reference.py

reference-docs: .venv/.ready ## write docs/reference.md from the docstrings of tilemlir.language
	$(BIN)/python tools/language-reference.py

test-peers: .venv-peers/.ready .venv-torch/.ready $(NVCC) $(BINDINGS) ## check against Triton, CUTLASS, MLIR, xdsl-opt, torch-mlir and AscendNPU IR
	$(WITH_NVCC) $(PEERS_BIN)/python -m pytest -q $(PYTEST_FLAGS) --dist=loadfile tests/peers
	.venv-torch/bin/python -m pytest -q tests/peers/exports
ifeq ($(BINDINGS),)
	@echo "SKIPPED: the tests with MLIR's Python bindings, since micromamba, which installs them, is not on the PATH"
else
	.venv-mlir/bin/python -m pytest -q tests/peers/bindings
endif

test-waits: .venv/.ready ## take out each wait of each sample kernel in turn, and check that it is missed
	$(BIN)/python -m pytest -q $(PYTEST_FLAGS) tests/waits

test-examples: .venv/.ready $(NVCC) ## simulate the examples on every target
	$(WITH_NVCC) $(BIN)/python -m pytest -q $(PYTEST_FLAGS) tests/examples

test-package: ## install from a wheel and from a git URL, and run both targets outside the checkout
	PYTHON=$(PYTHON) tools/check-package.sh

bench: .venv/.ready .venv-peers/.ready .venv-tilelang/.ready .venv-msopmodeling/.ready $(NVCC) ## tables beside Triton, TileLang and Huawei; try BENCH_FLAGS=--help
	$(WITH_NVCC) $(BIN)/python -m benchmarks.table $(BENCH_FLAGS)

test-gpu: ## run the kernels on this machine's GPU
	@$(ON_GPU) tools/require-gpu.py pytest
	$(ON_GPU) -m pytest -q tests/gpu

test-gpu-sweeps: ## run the emulator's tests of types, folds, atomics and hand-scheduled kernels on the GPU too
	@$(ON_GPU) tools/require-gpu.py pytest xdist
	$(ON_GPU) -m pytest -q -n auto --dist=worksteal -p tests.support.on_card $(GPU_SWEEPS)

test-npu: ## build and run the samples on this machine's Ascend NPU, and try our assumptions; try NPU_FLAGS=--help
	$(ON_GPU) -m tests.npu $(NPU_FLAGS)

bench-gpu: ## time the kernels on this machine's GPU, beside cuBLAS, Triton and PyTorch
	@$(ON_GPU) tools/require-gpu.py torch
	$(ON_GPU) -m benchmarks.gpu $(BENCH_FLAGS)

carry: ## fetch xDSL into .venv-carried, for a GPU machine that has no network
	$(PYTHON) -m pip install -q --upgrade --no-compile --only-binary=:all: --target .venv-carried \
		$$(grep -o 'xdsl==[0-9.]*' pyproject.toml)

define create_environment
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "tilemlir needs Python 3.11 or later; try make PYTHON=python3.11")'
	test -x $(@D)/bin/pip || $(PYTHON) -m venv $(@D)
endef

export PIP_DISABLE_PIP_VERSION_CHECK := 1
# Container images often set this, and then every process that a test starts compiles the package again.
unexport PYTHONDONTWRITEBYTECODE

.venv/.ready: pyproject.toml
	$(create_environment)
	$(BIN)/pip install -q -e '.[dev]'
	@touch $@

.venv-peers/.ready: pyproject.toml tests/peers/requirements.txt
	$(create_environment)
	$(PEERS_BIN)/pip install -q -e '.[cuda]' pytest pytest-xdist $$(grep -o 'nvidia-cuda-nvrtc==[0-9.]*' pyproject.toml)
	$(PEERS_BIN)/pip install -q --no-deps -r tests/peers/requirements.txt
	@touch $@

.venv-torch/.ready: pyproject.toml
	$(create_environment)
	$(@D)/bin/pip install -q -e '.[dev]'
	$(@D)/bin/pip install -q --no-compile torch==2.13.0
	$(@D)/bin/pip install -q --no-deps torch-mlir==20261001
	@touch $@

.venv-mlir/.ready: pyproject.toml
	test -x $(@D)/bin/pip || micromamba create -q -y -p "$(CURDIR)/$(@D)" --override-channels -c conda-forge \
		mlir-python-bindings=19.1.7 python=3.12 pip
	$(@D)/bin/python -m pip install -q --root-user-action=ignore -e . pytest
	@touch $@

.venv-tilelang/.ready:
	$(create_environment)
	$(@D)/bin/pip install -q torch==2.13.0
	$(@D)/bin/pip install -q tilelang==0.1.16
	@touch $@

# Only its tables of measured times are read.
.venv-msopmodeling/.ready: | .venv/.ready
	$(BIN)/pip install -q --upgrade --no-deps --no-compile --target $(@D) msopmodeling==1.0.9
	@touch $@

.venv-nvcc/.ready: tests/requirements-nvcc.txt | .venv/.ready
	$(BIN)/pip install -q --upgrade --no-deps --target $(@D) -r $<
	ln -sfn lib $(@D)/nvidia/cu13/lib64  # where nvcc looks when it links
	@touch $@
