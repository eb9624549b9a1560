PYTHON ?= python3
BIN := .venv/bin
FIRMWARE := $(shell find firmware -type f -not -name '*.pyc')

.PHONY: demo test bench soak parity lint format stubs firmware sanitize seeds fuzz races clean

demo: .venv/.evrun
	$(BIN)/python examples/demo.py

test: .venv/.evrun .venv/.test
	$(BIN)/python -m pytest -n 2 $(ARGS)

bench: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench $(ARGS)

soak: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench.soak $(ARGS)

# torch is no dependency of ours, so it gets an environment of its own.
TORCH ?= torch
parity: build/parity/.ready
	HF_HUB_DISABLE_TELEMETRY=1 build/parity/bin/python -m parity.resnet

lint: .venv/.lint .venv/.bench
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy firmware/fuzz
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/clang-format --dry-run --Werror $(filter %.c %.h,$(FIRMWARE))

format: .venv/.lint
	$(BIN)/clang-format -i $(filter %.c %.h,$(FIRMWARE))
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Stubs from a newer generator do not import on the oldest protobuf and grpcio that we support.
STUBS ?= runtime
stubs: build/generator/.ready
	PATH="build/generator/bin:$$PATH" build/generator/bin/python -m grpc_tools.protoc -Iproto \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) proto/evrun/v1/*.proto
	build/generator/bin/python -m grpc_tools.protoc -Iproto \
		--grpc_python_out=$(STUBS) proto/evrun/v1/runtime.proto

CMAKE := PATH="$(CURDIR)/$(BIN):$$PATH" cmake

firmware: .venv/.lint
	$(CMAKE) -S firmware -B build/firmware -DEVFW_WERROR=ON
	$(CMAKE) --build build/firmware --parallel

MEMORY_SANITIZERS := address,undefined,float-cast-overflow

sanitize: .venv/.test .venv/.lint
	$(CMAKE) -S firmware -B build/sanitize -DEVFW_SANITIZE=$(MEMORY_SANITIZERS)
	$(CMAKE) --build build/sanitize --parallel
	EVRUN_FIRMWARE=build/sanitize/evrun-firmware $(BIN)/python -m pytest -n 2 tests/kernels $(ARGS)

CLANG ?= clang
FUZZ_SECONDS ?= 600
HARNESS := -DCMAKE_C_COMPILER=$(CLANG) -DCMAKE_BUILD_TYPE=RelWithDebInfo
# Before clang 18, sanitizers crash where the kernel randomises 32 bits of each address.
# A container may forbid turning that off.
NO_ASLR = $(shell setarch -R true 2>/dev/null && echo setarch -R)

seeds: .venv/.evrun
	rm -rf build/seeds
	$(BIN)/python firmware/fuzz/seeds.py build/seeds

FUZZER = $(NO_ASLR) build/fuzz/evfw-fuzz -artifact_prefix=build/fuzz/ -timeout=20 -verbosity=0 -print_funcs=0

fuzz: seeds .venv/.lint
	$(CMAKE) -S firmware -B build/fuzz $(HARNESS) -DEVFW_HARNESS=fuzz -DEVFW_SANITIZE=$(MEMORY_SANITIZERS)
	$(CMAKE) --build build/fuzz --parallel --target evfw-fuzz
	$(FUZZER) -runs=0 --check-seeds build/seeds
	mkdir -p build/fuzz/corpus
	$(FUZZER) -max_total_time=$(FUZZ_SECONDS) $(ARGS) build/fuzz/corpus build/seeds

races: seeds .venv/.lint
	$(CMAKE) -S firmware -B build/races $(HARNESS) -DEVFW_HARNESS=races -DEVFW_SANITIZE=thread
	$(CMAKE) --build build/races --parallel --target evfw-races
	for workers in 2 3 4; do \
		TSAN_OPTIONS=halt_on_error=1 timeout 120 $(NO_ASLR) build/races/evfw-races $$workers build/seeds/* || exit; \
	done

clean:
	rm -rf .venv build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("evrun needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; false; }

# An editable install keeps the firmware that it built, so a change to the C installs again.
.venv/.evrun: pyproject.toml $(filter-out firmware/fuzz/%,$(FIRMWARE)) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.test .venv/.bench .venv/.lint: .venv/.%: pyproject.toml | .venv/.evrun
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

build/parity/.ready: pyproject.toml $(filter-out firmware/fuzz/%,$(FIRMWARE))
	$(PYTHON) -m venv build/parity
	build/parity/bin/python -m pip install --quiet --editable '.[camera]' '$(TORCH)' 'transformers>=5.27' scikit-image
	@touch $@

build/generator/.ready:
	$(PYTHON) -m venv build/generator
	build/generator/bin/python -m pip install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.6.0
	@touch $@
