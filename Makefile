PYTHON ?= python3
BIN := .venv/bin
FIRMWARE := $(shell find firmware -type f)

.PHONY: demo test bench lint format stubs firmware sanitize clean

demo: .venv/.evrun
	$(BIN)/python examples/demo.py

test: .venv/.evrun .venv/.test
	$(BIN)/python -m pytest -n 2 $(ARGS)

bench: .venv/.evrun .venv/.bench
	$(BIN)/python -m bench $(ARGS)

lint: .venv/.lint .venv/.bench
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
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

sanitize: .venv/.test .venv/.lint
	$(CMAKE) -S firmware -B build/sanitize -DEVFW_SANITIZE=address,undefined,float-cast-overflow
	$(CMAKE) --build build/sanitize --parallel
	EVRUN_FIRMWARE=build/sanitize/evrun-firmware $(BIN)/python -m pytest -n 2 tests/kernels $(ARGS)

clean:
	rm -rf .venv build dist

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("evrun needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; false; }

# An editable install keeps the firmware that it built, so a change to the C installs again.
.venv/.evrun: pyproject.toml $(FIRMWARE) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/.test .venv/.bench .venv/.lint: .venv/.%: pyproject.toml | .venv/.evrun
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@

build/generator/.ready:
	$(PYTHON) -m venv build/generator
	build/generator/bin/python -m pip install --quiet grpcio-tools==1.71.2 mypy-protobuf==3.6.0
	@touch $@
