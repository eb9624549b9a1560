PYTHON ?= python3
BIN := .venv/bin
# Tests start hundreds of processes, and each would compile evrun again.
unexport PYTHONDONTWRITEBYTECODE
FIRMWARE := $(shell find firmware -type f -not -name '*.pyc')
KERNEL_TESTS := $(shell find tests/ops -name 'test_kernel*.py' | sort)
C_SOURCES := $(filter %.c %.h,$(FIRMWARE)) $(wildcard bench/arm/*.c bench/arm/*.cpp)

.PHONY: demo test test-all docs bench loads soak parity digests promises lint format stubs firmware sanitize seeds fuzz races clean
.PHONY: arm arm-neon arm-neonfp16 arm32 instructions archive

demo: .venv/.evrun
	$(BIN)/python examples/demo.py

test: .venv/.evrun .venv/.test
	$(BIN)/python -m pytest -n 3 -m 'not slow' $(ARGS)

test-all: .venv/.evrun .venv/.test
	$(BIN)/python -m pytest -n 3 $(ARGS)

docs: .venv/.lint
	$(BIN)/mkdocs build

bench: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench $(ARGS)

loads: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench.loads $(ARGS)

soak: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench.soak $(ARGS)

# torch is no dependency of ours, so it gets an environment of its own.
TORCH ?= torch torchvision
parity: build/parity/.ready
	CHECKOUTS='$(CHECKOUTS)' build/parity/bin/python -m tests.parity $(ARGS)

# Writes each operation's digests.json from its NumPy model.
digests: .venv/.evrun .venv/.test
	$(BIN)/python -m tests.ops.digests

PROTO_RECORD := tests/promises/proto.binpb

# Puts additions to the public surface on record. It takes nothing off.
promises: .venv/.lint .venv/.test
	$(BIN)/buf breaking proto --against $(PROTO_RECORD)
	$(BIN)/buf build proto --exclude-source-info --output $(PROTO_RECORD)
	$(BIN)/python -m tests.promises.surface

lint: .venv/.lint .venv/.bench
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy firmware/fuzz
	$(BIN)/lint-imports
	$(BIN)/buf lint proto
	$(BIN)/buf breaking proto --against $(PROTO_RECORD)
	$(BIN)/buf breaking $(PROTO_RECORD) --against proto >/dev/null || { echo 'The gRPC API grew: run make promises'; false; }
	$(BIN)/clang-format --dry-run --Werror $(C_SOURCES)

format: .venv/.lint
	$(BIN)/clang-format -i $(C_SOURCES)
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

# Stubs from a newer generator do not import on the oldest protobuf and grpcio that we support.
STUBS ?= runtime
stubs: build/generator/.ready
	PATH="build/generator/bin:$$PATH" build/generator/bin/python -m grpc_tools.protoc -Iproto \
		--python_out=$(STUBS) --mypy_out=quiet:$(STUBS) proto/evrun/v1/*.proto
	build/generator/bin/python -m grpc_tools.protoc -Iproto \
		--grpc_python_out=$(STUBS) proto/evrun/v1/runtime.proto proto/evrun/v1/pipeline_service.proto

CMAKE := PATH="$(CURDIR)/$(BIN):$$PATH" cmake

firmware: .venv/.lint
	$(CMAKE) -S firmware -B build/firmware -DEVFW_WERROR=ON
	$(CMAKE) --build build/firmware --parallel

MEMORY_SANITIZERS := address,undefined,float-cast-overflow

sanitize: .venv/.test .venv/.lint
	$(CMAKE) -S firmware -B build/sanitize -DCMAKE_BUILD_TYPE=RelWithDebInfo -DEVFW_SANITIZE=$(MEMORY_SANITIZERS)
	$(CMAKE) --build build/sanitize --parallel
	EVRUN_FIRMWARE=build/sanitize/evrun-firmware $(BIN)/python -m pytest -n 2 $(KERNEL_TESTS) $(ARGS)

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

# These need what .ci/install-cross-tools installs. The argument names a file in firmware/toolchains.
define cross_compile
$(CMAKE) -S firmware -B build/$(1) -DCMAKE_TOOLCHAIN_FILE=toolchains/$(1).cmake -DEVFW_WERROR=ON
$(CMAKE) --build build/$(1) --parallel -- --silent
endef

build/aarch64/emulated: QEMU := qemu-aarch64
build/armhf/emulated: QEMU := qemu-arm
build/aarch64/emulated build/armhf/emulated: build/%/emulated: $(FIRMWARE) .venv/.lint
	$(call cross_compile,$*)
	printf '#!/bin/sh\nexec $(QEMU) "$${0%%/*}/evrun-firmware" "$$@"\n' >$@
	chmod +x $@

EMULATED_TESTS = EVRUN_FIRMWARE=$< $(BIN)/python -m pytest --timeout=600 $(KERNEL_TESTS) $(ARGS)

arm: arm-neonfp16 arm-neon

# QEMU has no Cortex-A65. The A76 has the same Armv8.2 with binary16, and the A53 has no binary16.
arm-neonfp16: build/aarch64/emulated .venv/.test
	QEMU_CPU=cortex-a76 KERNEL_TIERS=neonfp16 $(EMULATED_TESTS)

ARMV8_0_TIERS ?= scalar neon
arm-neon: build/aarch64/emulated .venv/.test
	QEMU_CPU=cortex-a53 KERNEL_TIERS="$(ARMV8_0_TIERS)" $(EMULATED_TESTS) $(OTHER_CPU_ARGS)

arm32: build/armhf/emulated .venv/.test
	KERNEL_TIERS=scalar $(EMULATED_TESTS) $(OTHER_CPU_ARGS)

ARM64 := build/arm64-libraries
ARM64_LIBS := $(ARM64)/usr/lib/aarch64-linux-gnu

$(ARM64)/.ready: bench/arm/fetch-libraries
	$< $(ARM64)
	@touch $@

$(ARM64)/driver: bench/arm/libraries.cpp $(ARM64)/.ready
	aarch64-linux-gnu-g++ -O2 -Wall -isystem $(ARM64)/usr/include/opencv4 -idirafter $(ARM64)/usr/include $< -o $@ \
		$(patsubst %,$(ARM64_LIBS)/lib%.so,opencv_imgproc opencv_core yuv) -Wl,--allow-shlib-undefined

instructions: build/aarch64/emulated $(ARM64)/driver .venv/.bench
	$(CC) -O2 -shared -fPIC bench/arm/count_instructions.c -o build/count_instructions.so
	QEMU_CPU=cortex-a76 QEMU_PLUGIN=$(CURDIR)/build/count_instructions.so EVRUN_FIRMWARE=$< \
		$(BIN)/python -m bench.instructions $(ARGS) --driver \
		'qemu-aarch64 -L $(ARM64) -E LD_LIBRARY_PATH=$(ARM64_LIBS)/blas:$(ARM64_LIBS)/lapack $(ARM64)/driver'

# docs/contributing/porting.md promises both.
ARCHIVE_NEEDS := __divdi3 __udivdi3 __umoddi3 memcpy memset
ARCHIVE_STACK_BYTES := 8192

# One object with one global name, so that none of ours can collide with the platform's.
archive: .venv/.lint
	$(call cross_compile,arc)
	arc-linux-gnu-ld --relocatable --whole-archive build/arc/libevfw.a -o build/arc/evrun.o
	arc-linux-gnu-objcopy --keep-global-symbol=evfw_run build/arc/evrun.o
	arc-linux-gnu-ar rcs build/arc/libevrun.a build/arc/evrun.o
	LC_ALL=C arc-linux-gnu-nm --undefined-only --just-symbols build/arc/evrun.o >build/arc/undefined
	printf '%s\n' $(ARCHIVE_NEEDS) | diff - build/arc/undefined
	$(BIN)/python firmware/toolchains/stack_use.py build/arc $(ARCHIVE_STACK_BYTES)
	sed -n '/^```c$$/,/^```$$/{/^```/!p}' docs/contributing/porting.md >build/arc/port.c
	arc-linux-gnu-gcc -std=c11 -pedantic -Wall -Wextra -Werror -ffreestanding -Ifirmware/include \
		-c build/arc/port.c -o build/arc/port.o

clean:
	rm -rf .venv build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("evrun needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; false; }

# An editable install keeps the firmware that it built, so a change to the C installs again.
# The extras are those of the demo, and of the command that it prints.
.venv/.evrun: pyproject.toml $(filter-out firmware/fuzz/%,$(FIRMWARE)) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[camera,web]'
	@touch $@

.venv/.test .venv/.bench .venv/.lint: .venv/.%: pyproject.toml | .venv/.evrun
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

# All three in one install. It names what they need, as naming evrun would build the firmware again.
.PHONY: extras
extras: | .venv/.evrun
	$(BIN)/python -c 'import tomllib; \
		extras = tomllib.load(open("pyproject.toml", "rb"))["project"]["optional-dependencies"]; \
		print(*(n for needs in extras.values() for n in needs if not n.startswith("evrun[")), sep="\n")' \
		>.venv/extras.txt
	$(BIN)/python -m pip install --quiet --requirement .venv/extras.txt
	@touch .venv/.test .venv/.bench .venv/.lint

build/parity/.ready: pyproject.toml $(wildcard tests/parity/*.txt) $(filter-out firmware/fuzz/%,$(FIRMWARE))
	$(PYTHON) -m venv build/parity
	build/parity/bin/python -m pip install --quiet --editable '.[camera]' $(foreach name,$(TORCH),'$(name)') --requirement tests/parity/requirements.txt
	build/parity/bin/python -m pip install --quiet --no-deps --no-build-isolation --requirement tests/parity/families.txt
	@touch $@

# `make bench` asks for this when it scores the tracker.
build/trackers/.ready: bench/tracking/requirements.txt
	$(PYTHON) -m venv build/trackers
	build/trackers/bin/python -m pip install --quiet --requirement $<
	@touch $@

build/generator/.ready:
	$(PYTHON) -m venv build/generator
	build/generator/bin/python -m pip install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.6.0
	@touch $@
